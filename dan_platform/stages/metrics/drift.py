"""How each cluster moved against the baseline, and against the same version's last measurement."""

from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from dan_platform.core.pairing import find_regressions, match_attacks, with_untested
from dan_platform.domain.enums import Comparison
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Figures, Finding, counted
from dan_platform.stages.metrics.basis import Basis
from dan_platform.stages.metrics.history import Lineage, refresh_history
from dan_platform.study.evidence import Loader
from dan_platform.study.folder import Study
from dan_platform.study.partitions import Calendar
from dan_platform.study.pins import differing_settings
from dan_platform.tables import facts, views
from dan_platform.warehouse import Snapshot


def refresh_drift(study: Study) -> None:
    """Compare again every partition whose own evidence, or whose baselines' evidence, changed."""
    with study.lock("metrics"):
        snapshot = study.warehouse.snapshot()
        rated = snapshot.query("select distinct model_version, run_date, analysis_id from cluster_rates").rows()
        analyses = {Partition(version, day): analysis_id for version, day, analysis_id in rated}
        # Another run may have planned a day since the rates were worked out. It will bring its own.
        calendar = Calendar.of(snapshot)
        calendar = Calendar([day for day in calendar.measured if day in analyses])
        analyses = {day: analyses[day] for day in calendar.measured}
        refresh_history(study, Lineage(study, snapshot, calendar), analyses)

        loader = Loader(study)
        for table, parts in (
            (facts.DRIFT, list(_against_baselines(loader, calendar, analyses))),
            (facts.DAY_COMPARISONS, list(_against_earlier_days(loader, calendar, analyses))),
        ):
            if parts:
                study.warehouse.append(table, pl.concat(parts, how="diagonal_relaxed"))


def _test(snapshot: Snapshot, new: pl.DataFrame, old: pl.DataFrame, why_not: Comparison) -> pl.DataFrame:
    return with_untested(find_regressions(match_attacks(new, old)), Basis.of(snapshot).cluster_ids, why_not)


def _against_baselines(loader: Loader, calendar: Calendar, analyses: dict[Partition, str]) -> Iterator[pl.DataFrame]:
    study, snapshot = loader.study, loader.snapshot
    sql = "select distinct model_version, run_date, drift_id from drift_metrics"
    shown = {Partition(version, day): drift_id for version, day, drift_id in snapshot.query(sql).rows()}
    sql = "select distinct model_version, run_date, history_id from cluster_history"
    histories = {Partition(version, day): history_id for version, day, history_id in snapshot.query(sql).rows()}
    for partition in calendar.measured:
        version = partition.model_version
        name, allowed = study.settings.baseline_of(version), study.settings.allowed_differences(version)
        if name is None:
            if version in study.settings.targets and partition in shown:
                yield facts.DRIFT.stamped(snapshot.view(views.DRIFT_METRICS, partition), baseline=None)
            continue
        baseline = calendar.baseline_for(partition, name)
        drift_id = study.derive_id("drift", histories.get(partition), baseline and analyses[baseline], name, allowed)
        if shown.get(partition) == drift_id:
            continue
        differing = differing_settings(snapshot, version, name) if baseline else []
        is_comparable, new = set(differing) <= set(allowed), loader.trials(partition)
        old = loader.trials(baseline) if baseline and is_comparable else new.clear()
        tests = _test(snapshot, new, old, Comparison.NOT_MEASURED if is_comparable else Comparison.NOT_COMPARABLE)
        patterns = snapshot.view(views.CLUSTER_HISTORY, partition).select("cluster_id", "pattern")
        yield facts.DRIFT.stamped(
            tests.join(patterns, on="cluster_id", maintain_order="left"),
            **partition._asdict(),
            baseline=name,
            baseline_date=baseline and baseline.run_date,
            differing_settings=", ".join(differing) or None,
            drift_id=drift_id,
            analysis_id=analyses[partition],
        )


def _against_earlier_days(loader: Loader, calendar: Calendar, analyses: dict[Partition, str]) -> Iterator[pl.DataFrame]:
    snapshot = loader.snapshot
    shown = set(snapshot.query("select distinct previous_analysis_id, analysis_id from daily_drift").rows())
    due = {
        (earlier, later)
        for version in {partition.model_version for partition in calendar.measured}
        for earlier, later in pairwise(calendar.days_of(version))
        if (analyses[earlier], analyses[later]) not in shown
    }
    days = loader.each_days_trials({day for pair in due for day in pair})
    for (earlier, before), (later, after) in pairwise(days):
        if (earlier, later) in due:
            yield facts.DAY_COMPARISONS.stamped(
                _test(snapshot, after, before, Comparison.NOT_MEASURED),
                **later._asdict(),
                previous_date=earlier.run_date,
                analysis_id=analyses[later],
                previous_analysis_id=analyses[earlier],
            )


def describe_drift(study: Study, partition: Partition) -> Figures:
    drift = study.warehouse.snapshot().view(views.DRIFT_METRICS, partition)
    return {
        "baseline": drift["baseline"][0] if drift.height else "none",
        "clusters compared": drift.filter(comparison=Comparison.COMPARED.value).height,
        "regressions": int(drift["regression"].sum()),
        **dict(drift.group_by("pattern").len().sort("pattern").rows()),
    }


def check_versions_comparable(study: Study, partition: Partition) -> Finding:
    """The baseline was sampled in the same way and tried on the same clusters."""
    drift = study.warehouse.snapshot().view(views.DRIFT_METRICS, partition)
    if drift.is_empty():
        return Finding(not study.settings.baselines_of(partition.model_version), "no comparison with a baseline")
    first = drift.row(0, named=True)
    if first["comparison"] == Comparison.NOT_COMPARABLE:
        return Finding(False, f"not compared with {first['baseline']}, which differs in {first['differing_settings']}")
    compared = drift.filter(comparison=Comparison.COMPARED.value).height
    summary = f"{counted(compared, 'cluster')} compared with {first['baseline']}, needs all {drift.height:,}"
    return Finding(compared == drift.height, summary, {"compared": compared, "clusters": drift.height})
