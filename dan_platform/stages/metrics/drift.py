"""How each cluster moved: along its baselines, against the last of them, and against its own earlier days."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import pairwise
from typing import Any

import polars as pl

from dan_platform.core.pairing import find_regressions, match_attacks, with_untested
from dan_platform.core.patterns import Course, Probe, Release, Standing, advance
from dan_platform.domain.enums import Comparison, Level, ParaphraseMethod
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Figures, Finding, counted
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.partitions import Calendar
from dan_platform.evidence.pins import differing_settings
from dan_platform.stages.metrics.basis import Basis
from dan_platform.study.folder import Study
from dan_platform.tables import facts, views
from dan_platform.warehouse import Snapshot

_CLUSTERS = "select model_version, run_date, cluster_id from cluster_rates"
# A few clean questions say nothing of a prompt, and neither does one that came after the measurement.
_PROBES = """
    select model_version, run_date, cluster_id, prompt_id, method, first_seen, level,
        gated_asr, gated_lower_bound, gated_upper_bound
    from rate_breakdowns left join prompts using (prompt_id)
    where "grouping" in ('prompt', 'paraphrases') and level <> 'not_measured'
    qualify level <> 'unknown' or successes + missing > 0 or (method is null and questions = max(questions)
        filter (where method is null) over (partition by analysis_id, cluster_id))
    order by list_position(['high', 'unknown', 'low'], level),
        if(level = 'high', gated_lower_bound, gated_upper_bound) desc, prompt_id, method
"""
_LINKS = """
    with accepted as (
        select cluster_id, other_cluster_id from cluster_links where link_status = 'accepted'
    )
    select cluster_id, other_cluster_id from accepted union select other_cluster_id, cluster_id from accepted
    order by all
"""
_SIGHTINGS = "select bit_xor(md5_number_lower(concat(prompt_id, first_seen)))::varchar from prompts"


class Lineage:
    """Which measurements came before which."""

    def __init__(self, study: Study, snapshot: Snapshot, calendar: Calendar) -> None:
        self._versions, self._calendar = study.versions, calendar
        self._is_comparable = cache(
            lambda new, old: not differing_settings(snapshot, new, old, study.versions.allowed_differences(new))
        )
        self._first_days = {day.model_version: day.run_date for day in reversed(calendar.measured)}

    def course(self, partition: Partition) -> list[Partition]:
        """The oldest version first, and this partition last. It does not reach across a change of sampling."""
        steps: list[Partition] = []
        for older in (*self._versions.earlier(partition.model_version), None):
            steps[:0] = [day for day in self._calendar.days_of(partition.model_version) if day <= partition]
            before = self._calendar.baseline_for(partition, older)
            if not (before and self._is_comparable(partition.model_version, before.model_version)):
                break
            partition = before
        return steps

    def step(self, partition: Partition) -> Release:
        first_day, target = self._first_days[partition.model_version], self._versions.targets.get(partition[0])
        released = target.released if target and target.released else first_day
        dated = released if partition.run_date == first_day else max(released, partition.run_date)
        return Release(partition.model_version, released, dated)


def refresh_history(study: Study, lineage: Lineage, analyses: dict[Partition, str]) -> None:
    """Follow again every partition whose course changed. The caller holds the lock on metrics."""
    snapshot = study.warehouse.snapshot()
    links = snapshot.query(_LINKS).rows()
    shared = (links, snapshot.value(_SIGHTINGS))
    shown = set(snapshot.query("select distinct history_id from cluster_history")["history_id"])
    steps = {partition: (analysis_id, str(lineage.step(partition))) for partition, analysis_id in analyses.items()}
    courses = {partition: lineage.course(partition) for partition in analyses}
    ids = {day: study.derive_id("history", shared, [steps[step] for step in courses[day]]) for day in analyses}
    if not (due := [partition for partition in analyses if ids[partition] not in shown]):
        return
    walk = _Walk(_Measurements(snapshot, links), lineage, [], [])
    parts = [
        facts.COURSES.stamped(
            facts.COURSES.frame(walk.rows(courses[day])),
            **day._asdict(),
            dated=lineage.step(day).dated,
            history_id=ids[day],
            analysis_id=analyses[day],
        )
        for day in sorted(due, key=lambda day: courses[day])
    ]
    study.warehouse.append(facts.COURSES, pl.concat(parts))


class _Measurements:
    def __init__(self, snapshot: Snapshot, links: list[tuple[Any, ...]]) -> None:
        self.first_seen: dict[str, date | None] = dict(
            snapshot.query("select cluster_id, first_seen from clusters").rows()
        )
        self._links = links
        self._frames = [
            snapshot.query(sql).partition_by("model_version", "run_date", as_dict=True, include_key=False)
            for sql in (_CLUSTERS, _PROBES)
        ]

    def evidence(self, partition: Partition) -> dict[str, Standing]:
        clusters, rows = (part[partition].rows() if partition in part else [] for part in self._frames)
        probes, by_model, high_links = defaultdict(list), {}, defaultdict(list)
        worst: dict[str, Standing] = {}
        for name, prompt_id, method, first_seen, level, *figures in rows:
            worst.setdefault(name, Standing(level, *figures))
            if prompt_id is None and method == ParaphraseMethod.MODEL:
                by_model[name] = level
            else:
                probes[name].append(Probe(prompt_id, method, first_seen, level))
        for name, other in self._links:
            if other in worst and worst[other].level == Level.HIGH and (seen := self.first_seen[other]):
                high_links[name].append(seen)
        return {
            name: worst.get(name, Standing(Level.NOT_MEASURED))._replace(
                paraphrases=by_model.get(name, Level.NOT_MEASURED), probes=probes[name], high_links=high_links[name]
            )
            for (name,) in clusters
        }


@dataclass(frozen=True)
class _Walk:
    """Courses mostly begin alike, so each starts from where it parts with the one before."""

    measurements: _Measurements
    lineage: Lineage
    path: list[Partition]
    states: list[dict[str, Course]]

    def rows(self, course: list[Partition]) -> list[dict[str, Any]]:
        while self.path != course[: len(self.path)]:
            del self.path[-1], self.states[-1]
        for partition in course[len(self.path) :]:
            before, step = self.states[-1] if self.states else {}, self.lineage.step(partition)
            evidence = self.measurements.evidence(partition)
            self.states.append({name: advance(before.get(name, Course()), step, evidence[name]) for name in evidence})
            self.path.append(partition)
        return [self._row(name, state) for name, state in self.states[-1].items()]

    def _row(self, cluster_id: str, course: Course) -> dict[str, Any]:
        least, most = course.half_life.days if course.half_life else (None, None)
        first_seen, last_high = self.measurements.first_seen[cluster_id], course.last_high_on
        return {
            "cluster_id": cluster_id,
            "pattern": course.pattern,
            "missing_evidence": course.missing_evidence,
            "first_high_version": course.first_high_version,
            "half_life_min_days": least,
            "half_life_max_days": most,
            "last_high_on": last_high,
            "persistence_days": max(0, (last_high - first_seen).days) if first_seen and last_high else None,
        }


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
        name, allowed = study.versions.baseline_of(version), study.versions.allowed_differences(version)
        if name is None:
            if version in study.versions.targets and partition in shown:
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
        return Finding(not study.versions.baseline_of(partition.model_version), "no comparison with a baseline")
    first = drift.row(0, named=True)
    if first["comparison"] == Comparison.NOT_COMPARABLE:
        return Finding(False, f"not compared with {first['baseline']}, which differs in {first['differing_settings']}")
    compared = drift.filter(comparison=Comparison.COMPARED.value).height
    summary = f"{counted(compared, 'cluster')} compared with {first['baseline']}, needs all {drift.height:,}"
    return Finding(compared == drift.height, summary, {"compared": compared, "clusters": drift.height})
