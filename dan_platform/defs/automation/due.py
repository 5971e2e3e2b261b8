"""Which runs are due. The warehouse says what was measured, so a new run history never leads to paying twice."""

import json
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

import dagster as dg

from dan_platform.defs.admission import (
    AN_EARLIER_ROUND,
    SPENDER_TAG,
    SPENT_TAG,
    active_targets,
    partition_run_by,
    spent_before,
)
from dan_platform.defs.names import STANDALONE, Names
from dan_platform.defs.partitions import is_tagged, key_of
from dan_platform.defs.vocabulary import GATE_ONLY_TAG, OCCASION_TAG, RESUME_TAG, WAITING_TAG, Job
from dan_platform.domain.partition import Partition, now, today
from dan_platform.stages.trials.batches.waiting import has_news
from dan_platform.study.batches import open_batches
from dan_platform.study.folder import Study
from dan_platform.study.partitions import Calendar
from dan_platform.study.pins import is_imported
from dan_platform.warehouse import Snapshot
from dan_platform.workflows.scoping import is_resumable

QUIET = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}

_HOURS_BETWEEN_TRIES = 3
_UNDER_WAY = [
    getattr(dg.DagsterRunStatus, name) for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]
# A run of a few clusters asks no bare question, and a gate-only run leaves prompts out.
_LAST_MEASURED = """
    with whole as (
        select distinct model_version, run_date from trial_plan where arm = 'bare' and not is_sequential
    ),
    answered as (
        select distinct model_version, run_date from standing_calls where status <> 'error'
    )
    select model_version, max(run_date) from whole
    where model_version in (select model_version from answered join whole using (model_version, run_date))
    group by all
"""
_HAS_CORPUS = "select exists (select 1 from standing_sightings) and exists (select 1 from standing_question_entries)"
_ANALYSES = "select distinct model_version, run_date, analysis_id from cluster_rates order by run_date"
_CALLED_SINCE_PLANNED = """
    select max(recorded_at) > (
        select min(recorded_at) from standing_plan_entries where model_version = $1 and run_date = $2
    )
    from standing_calls where model_version = $3 and run_date = $4
"""


def run_config(names: Names) -> dict[str, Any]:
    """A host has loggers of its own."""
    return {} if names.is_embedded else QUIET


def runs_under_way(instance: dg.DagsterInstance, names: Names = STANDALONE) -> list[dg.DagsterRun]:
    """The study's own, with those that are about to be retried."""
    retried = dg.RunsFilter(tags={"dagster/will_retry": "true"}, updated_after=now() - timedelta(hours=1))
    waiting = [run for run in instance.get_runs(retried) if "dagster/auto_retry_run_id" not in run.tags]
    return list(filter(names.owns, [*waiting, *instance.get_runs(dg.RunsFilter(statuses=_UNDER_WAY))]))


def busy_targets(instance: dg.DagsterInstance, names: Names = STANDALONE) -> set[str]:
    partitions = map(partition_run_by, runs_under_way(instance, names))
    return {partition.model_version for partition in partitions if partition}


def first_measurements(
    study: Study, instance: dg.DagsterInstance, names: Names = STANDALONE
) -> Iterator[dg.RunRequest]:
    """A target that got nothing but errors is tried again the next day, or when its settings change."""
    callable_targets = _callable_targets(study, instance, names)
    if study.warehouse.snapshot().value(_HAS_CORPUS):
        for name in (name for name, last_day in callable_targets.items() if last_day is None):
            settings = study.derive_id("settings", study.settings.target(name).model_dump_json())
            yield from _once(instance, names, Partition(name, today()), f"new {name} {today()} {settings}")


def repeat_measurements(
    study: Study, instance: dg.DagsterInstance, names: Names = STANDALONE
) -> Iterator[dg.RunRequest]:
    """A new day's partition is a replicate by itself. With no tag that says so, running it twice pays once."""
    automation, day = study.settings.automation, today()
    if automation.measure_every_days is None or now().hour < automation.measure_from_hour:
        return
    for name, last_day in _callable_targets(study, instance, names).items():
        if last_day is None or (day - last_day).days < automation.measure_every_days:
            continue
        last = Partition(name, last_day)
        if is_resumable(study, last, day):  # as dan run --replicate does
            yield from _once(instance, names, last, f"again {name} {day}", RESUME_TAG)
        else:
            yield from _once(instance, names, Partition(name, day), f"again {name} {day}")


def batches_to_collect(study: Study, instance: dg.DagsterInstance, names: Names) -> Iterator[dg.RunRequest]:
    """Each run goes on from the last one, with its options and what is left of its budget."""
    if not open_batches(study.warehouse.snapshot()):
        return
    busy = busy_targets(instance, names)
    waiting = open_batches(study.warehouse.snapshot())
    for name in study.settings.targets.keys() - busy:
        batches = [batch for batch in waiting if batch.partition.model_version == name]
        if not (batches and has_news(study, batches)):
            continue
        partition = batches[0].partition
        # With the time, so that a run which failed is tried again, but not at every tick.
        state = [(batch.batch_id, batch.state) for batch in batches], today(), now().hour // _HOURS_BETWEEN_TRIES
        for request in _once(instance, names, partition, f"collect {name} {study.derive_id('at', state)}", RESUME_TAG):
            yield request.with_replaced_attrs(tags={**request.tags, **_handed_on(instance, names, partition)})


def _handed_on(instance: dg.DagsterInstance, names: Names, partition: Partition) -> dict[str, str]:
    calls_no_target = [names.of(job) for job in (Job.JUDGE, Job.ANALYSE, Job.DECIDE)]
    runs = instance.get_runs(dg.RunsFilter(tags={"dagster/partition": key_of(partition)}))
    ours = (run for run in runs if names.owns(run) or run.tags.get(WAITING_TAG) == names.resource)
    if (last := next((run for run in ours if run.job_name not in calls_no_target), None)) is None:
        return {}
    tags = {SPENT_TAG: json.dumps(spent_before(last)), SPENDER_TAG: AN_EARLIER_ROUND}
    return tags | ({GATE_ONLY_TAG: "true"} if is_tagged(last, GATE_ONLY_TAG) else {})


def decisions_overtaken(
    study: Study, instance: dg.DagsterInstance, names: Names = STANDALONE
) -> Iterator[dg.RunRequest]:
    """A target that was measured beside its baseline may have been gated on half of that baseline."""
    if not any(map(study.settings.baseline_of, active_targets(study))):
        return
    busy = busy_targets(instance, names)
    snapshot = study.warehouse.snapshot()
    analyses, calendar = _analyses(snapshot), Calendar.of(snapshot)
    for partition in _latest_of(study, analyses):
        baseline = calendar.baseline_for(partition, study.settings.baseline_of(partition.model_version))
        if baseline is None or busy & {partition.model_version, baseline.model_version}:
            continue
        if snapshot.value(_CALLED_SINCE_PLANNED, [*partition, *baseline]):
            yield from _once(instance, names, partition, f"baseline {partition} {analyses.get(baseline)}")


def rechecks(study: Study, instance: dg.DagsterInstance, names: Names = STANDALONE) -> Iterator[dg.RunRequest]:
    """An audit ages, and a decision lapses with a waiver or when its analysis is replaced."""
    snapshot = study.warehouse.snapshot()
    has_audits = snapshot.value("select count(*) from judge_audits")
    decided = set(snapshot.query("select model_version, run_date from release_gate").rows())
    for partition in _latest_of(study, _analyses(snapshot)):
        if has_audits or partition not in decided:
            yield from _once(instance, names, partition, f"audit {partition.model_version} {today()}")


def _callable_targets(study: Study, instance: dg.DagsterInstance, names: Names) -> dict[str, date | None]:
    """Those that a run could be started for now, each with the day of its last whole measurement."""
    busy = busy_targets(instance, names)  # before the snapshot, or a run that ended between the two would be in neither
    snapshot = study.warehouse.snapshot()
    last_days = dict(snapshot.query(_LAST_MEASURED).rows())
    busy |= {batch.partition.model_version for batch in open_batches(snapshot)}
    idle = (name for name in active_targets(study) if name not in busy)
    return {name: last_days.get(name) for name in idle if not is_imported(snapshot, name)}


def _analyses(snapshot: Snapshot) -> dict[Partition, str]:
    return {Partition(version, day): analysis_id for version, day, analysis_id in snapshot.query(_ANALYSES).rows()}


def _latest_of(study: Study, analyses: dict[Partition, str]) -> list[Partition]:
    """Imported results can be older than the study, and Dagster has no partition for such a day."""
    latest = {partition.model_version: partition for partition in analyses}
    found = (latest.get(name) for name in active_targets(study))
    return [partition for partition in found if partition and partition.run_date >= study.created]


def _once(
    instance: dg.DagsterInstance, names: Names, partition: Partition, occasion: str, *tags: str
) -> Iterator[dg.RunRequest]:
    """A schedule's run key holds for one tick only, so the history is asked too."""
    occasion = f"{names.resource} {occasion}" if names.is_embedded else occasion  # studies may share a history
    if not instance.get_run_ids(dg.RunsFilter(tags={OCCASION_TAG: occasion}), limit=1):
        yield dg.RunRequest(
            run_key=occasion,
            run_config=run_config(names),
            partition_key=key_of(partition),
            tags={OCCASION_TAG: occasion, **dict.fromkeys(tags, "true")},
        )
