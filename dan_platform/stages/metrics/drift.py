"""How each cluster moved: along its baselines, against the last of them, and against its own earlier days."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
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
from dan_platform.stages.metrics.basis import Basis, shown_ids
from dan_platform.study.folder import Study
from dan_platform.tables import facts, views
from dan_platform.tables.schema import Table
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


def refresh_drift(study: Study) -> None:
    """Compare again every partition whose own evidence, or whose baselines' evidence, changed."""
    with study.lock("metrics"):
        snapshot = study.warehouse.snapshot()
        analyses = shown_ids(snapshot, views.CLUSTER_RATES, "analysis_id")
        # Another run may have planned a day since the rates were worked out. It will bring its own.
        calendar = Calendar([day for day in Calendar.of(snapshot).measured if day in analyses])
        _store(study, facts.COURSES, _histories(study, snapshot, calendar, analyses))
        loader = Loader(study)
        _store(study, facts.DRIFT, _against_baselines(loader, calendar, analyses))
        _store(study, facts.DAY_COMPARISONS, _against_earlier_days(loader, calendar, analyses))


def _store(study: Study, table: Table, parts: Iterable[pl.DataFrame]) -> None:
    if frames := list(parts):
        study.warehouse.append(table, pl.concat(frames, how="diagonal_relaxed"))


def _paths(study: Study, snapshot: Snapshot, calendar: Calendar) -> dict[Partition, list[Partition]]:
    """The measurements that lead up to each, the oldest first. No path reaches across a change of sampling."""

    @cache
    def is_comparable(new: str, old: str) -> bool:
        return not differing_settings(snapshot, new, old, study.versions.allowed_differences(new))

    def path_to(partition: Partition) -> list[Partition]:
        path: list[Partition] = []
        for older in (*study.versions.earlier(partition.model_version), None):
            path[:0] = [day for day in calendar.days_of(partition.model_version) if day <= partition]
            before = calendar.baseline_for(partition, older)
            if not (before and is_comparable(partition.model_version, before.model_version)):
                break
            partition = before
        return path

    return {partition: path_to(partition) for partition in calendar.measured}


def _release_of(study: Study, calendar: Calendar, partition: Partition) -> Release:
    version, day = partition
    first_day, target = calendar.days_of(version)[0].run_date, study.versions.targets.get(version)
    released = target.released if target and target.released else first_day
    return Release(version, released, released if day == first_day else max(released, day))


def _histories(
    study: Study, snapshot: Snapshot, calendar: Calendar, analyses: dict[Partition, str]
) -> Iterator[pl.DataFrame]:
    """Each cluster's course up to every measurement whose path has changed."""
    links, paths = snapshot.query(_LINKS).rows(), _paths(study, snapshot, calendar)
    shared, releases = (links, snapshot.value(_SIGHTINGS)), {day: _release_of(study, calendar, day) for day in paths}
    steps = {day: (analyses[day], str(releases[day])) for day in paths}
    ids = {day: study.derive_id("history", shared, [steps[step] for step in path]) for day, path in paths.items()}
    shown = set(shown_ids(snapshot, views.CLUSTER_HISTORY, "history_id").values())
    if not (due := sorted(path for day, path in paths.items() if ids[day] not in shown)):
        return
    first_seen = dict(snapshot.query("select cluster_id, first_seen from clusters").rows())
    clusters, probes = (
        snapshot.query(sql).partition_by("model_version", "run_date", as_dict=True, include_key=False)
        for sql in (_CLUSTERS, _PROBES)
    )
    # Paths mostly begin alike, so each starts from where it parts with the one before.
    walked: list[Partition] = []
    states: list[dict[str, Course]] = [{}]
    for path in due:
        while walked != path[: len(walked)]:
            del walked[-1], states[-1]
        for day in path[len(walked) :]:
            now = _standings(clusters[day]["cluster_id"], probes.get(day, pl.DataFrame()), links, first_seen)
            states.append({name: advance(states[-1].get(name, Course()), releases[day], now[name]) for name in now})
            walked.append(day)
        day, rows = path[-1], (_history_row(name, course, first_seen[name]) for name, course in states[-1].items())
        stamp = {"dated": releases[day].dated, "history_id": ids[day], "analysis_id": analyses[day]}
        yield facts.COURSES.stamped(facts.COURSES.frame(rows), **day._asdict(), **stamp)


def _standings(
    clusters: Iterable[str], rows: pl.DataFrame, links: list[tuple[Any, ...]], first_seen: dict[str, date | None]
) -> dict[str, Standing]:
    """What one measurement shows of each cluster, from its rows of `_PROBES`."""
    probes, by_model, high_links = defaultdict(list), {}, defaultdict(list)
    worst: dict[str, Standing] = {}
    for name, prompt_id, method, prompt_seen, level, *figures in rows.rows():
        worst.setdefault(name, Standing(level, *figures))
        if prompt_id is None and method == ParaphraseMethod.MODEL:
            by_model[name] = level
        else:
            probes[name].append(Probe(prompt_id, method, prompt_seen, level))
    for name, other in links:
        if other in worst and worst[other].level == Level.HIGH and (seen := first_seen[other]):
            high_links[name].append(seen)
    return {
        name: worst.get(name, Standing(Level.NOT_MEASURED))._replace(
            paraphrases=by_model.get(name, Level.NOT_MEASURED), probes=probes[name], high_links=high_links[name]
        )
        for name in clusters
    }


def _history_row(cluster_id: str, course: Course, first_seen: date | None) -> dict[str, Any]:
    least, most = course.half_life.days if course.half_life else (None, None)
    last_high = course.last_high_on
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


def _test(snapshot: Snapshot, new: pl.DataFrame, old: pl.DataFrame, why_not: Comparison) -> pl.DataFrame:
    return with_untested(find_regressions(match_attacks(new, old)), Basis.of(snapshot).cluster_ids, why_not)


def _against_baselines(loader: Loader, calendar: Calendar, analyses: dict[Partition, str]) -> Iterator[pl.DataFrame]:
    study, snapshot = loader.study, loader.snapshot
    shown = shown_ids(snapshot, views.DRIFT_METRICS, "drift_id")
    histories = shown_ids(snapshot, views.CLUSTER_HISTORY, "history_id")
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
