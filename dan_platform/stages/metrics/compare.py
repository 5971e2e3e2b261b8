"""Compares two measurements: every cluster for a change, or one for a fix."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import polars as pl

from dan_platform.core.counting import BENIGN_ARMS
from dan_platform.core.pairing import (
    Refusals,
    compare_refusals,
    paired_tests,
    unpaired_tests,
    with_confirmation,
    with_untested,
)
from dan_platform.core.patched import Family, PatchResult, patched
from dan_platform.core.rows import families, rows_of
from dan_platform.domain.audits import AuditState
from dan_platform.domain.enums import Arm, Comparison
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.evidence.audits import audit_state
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.partitions import Calendar
from dan_platform.evidence.pins import differing_settings
from dan_platform.stages.metrics.basis import Basis
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

JUDGE = "judge"

_LAST_JUDGE = """
    select judge_id, max(recorded_at) as made_current from facts.judges
    where coalesce(first_judge_id, judge_id) in (
        select judge_id from facts.turn_labels
        semi join (select trial_id from standing_plan_entries where model_version = ? and run_date = ?) using (trial_id)
    )
    group by judge_id order by made_current desc limit 1
"""
_WORST = pl.col("prompt_id", "successes", "trials", "lower_bound", "upper_bound", "level").name.prefix("worst_")


@dataclass(frozen=True)
class Compared:
    old: Partition
    new: Partition
    is_paired: bool
    differences: list[str]
    """What the two were compared in spite of."""
    clusters: list[dict[str, Any]]
    """The likeliest regression first."""
    refusals: dict[Arm, Refusals]
    audit: AuditState


def compare_versions(
    study: Study, old_name: str, new_name: str, despite: Collection[str] = (), *, is_paired: bool = True
) -> Compared:
    """Each cluster's change between the two. A name is a version, for its latest day, or VERSION@DATE."""
    snapshot = study.warehouse.snapshot()
    calendar, cluster_ids = Calendar.of(snapshot), Basis.of(snapshot).cluster_ids
    old, new = calendar.find(study, old_name), calendar.find(study, new_name)
    if old == new:
        raise InputError(f"both names mean {new}", "name two versions, or two days as VERSION@DATE")
    (old_judge, old_view), (new_judge, new_view) = (_as_last_judged(study, snapshot, day) for day in (old, new))
    differences = differing_settings(snapshot, new.model_version, old.model_version)
    loaders = {old: Loader(study, old_view), new: Loader(study, new_view)}
    half_read = [day for day, loader in loaders.items() if loader.lacks_second_opinions(day)]
    differences += [JUDGE] if old_judge != new_judge or len(half_read) == 1 else []
    allowed = {*despite, *study.versions.allowed_differences(new.model_version)}
    if refused := [name for name in differences if name not in allowed]:
        stale = old if old_view is not snapshot or old in half_read else new
        mend = f"run dan judge {stale.model_version}, or " if refused == [JUDGE] else ""
        flags = " ".join(f"--despite {name}" for name in refused)
        raise InputError(f"{old} and {new} differ in {', '.join(refused)}", f"{mend}compare anyway with {flags}")

    measured = loaders[new].measurement(new)
    before, after = loaders[old].trials(old), measured.trials
    tests = (paired_tests if is_paired else unpaired_tests)(after, before)
    if tests.is_empty():
        remedy = "run both on the same prompts and questions" + (", or use --unpaired" if is_paired else "")
        raise InputError(f"{old} and {new} share no judged attack trial", remedy)
    if is_paired:
        earlier = [day for day in calendar.days_of(new.model_version) if day < new]
        if old.model_version == new.model_version:  # what came before the old side cannot confirm a rise from it
            earlier = [day for day in earlier if day > old]
        tests = with_confirmation(tests, _last_two_measurements(loaders[new], after, earlier), before)
    rows = with_untested(tests, cluster_ids, Comparison.NOT_MEASURED)
    worst = families(rows_of(measured)).select("cluster_id", _WORST)
    rows = rows.join(worst, "cluster_id", "left", maintain_order="left")
    rows = rows.sort("p_holm", "p_value", -pl.col("difference"), nulls_last=True, maintain_order=True)
    refusals = {arm: compare_refusals(after, before, arm) for arm in BENIGN_ARMS}
    return Compared(old, new, is_paired, differences, rows.to_dicts(), refusals, audit_state(study, snapshot))


def _as_last_judged(study: Study, snapshot: Snapshot, partition: Partition) -> tuple[str, Snapshot]:
    """The newest judge to have labelled the partition, and the tables with that judge as the current one."""
    judges = snapshot.query(_LAST_JUDGE, partition)
    if judges.is_empty():
        raise InputError(f"no reply of {partition} has been judged", f"run dan judge {partition.model_version}")
    judge_id, made_current = judges.row(0)
    if judge_id == snapshot.value("select judge_id from current_judge"):
        return judge_id, snapshot
    return judge_id, study.warehouse.snapshot_until({"judges": made_current})


def _last_two_measurements(loader: Loader, verdicts: pl.DataFrame, earlier: list[Partition]) -> list[pl.DataFrame]:
    """The trials of the last two replicates, of which the first may be an earlier day's."""
    measurements = verdicts.sort("replicate").partition_by("replicate")
    if len(measurements) == 1 and earlier:
        before = loader.trials(earlier[-1])
        measurements.insert(0, before.filter(pl.col("replicate") == pl.max("replicate")))
    return measurements[-2:]


def check_patched(study: Study, cluster_id: str, name: str, against: str | None = None) -> PatchResult:
    """Whether a fix held since the last measurement on which the cluster was high, unless another is named."""
    loader = Loader(study)
    calendar = loader.calendar
    version, _ = partition = calendar.find(study, name)
    own = [day for day in calendar.days_of(version) if day < partition]
    older = (day for each in study.versions.earlier(version) for day in reversed(calendar.days_of(each)))
    earlier = [calendar.find(study, against)] if against else [*reversed(own), *older]
    if partition in earlier:
        raise InputError(f"{partition} cannot be its own earlier version", "name another with --against")
    families = (Family.of(loader.measurement(day), cluster_id) for day in earlier)
    old = next((family for family in families if family.working.height), None)
    allowed = study.versions.allowed_differences(version)
    differing = differing_settings(loader.snapshot, version, old.version, allowed) if old else []
    return patched(Family.of(loader.evidence(partition), cluster_id), old, differing, has_earlier=bool(earlier))
