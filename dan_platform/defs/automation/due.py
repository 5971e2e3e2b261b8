"""Which runs are due. The warehouse says what was measured, so a new run history never leads to paying twice."""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Any

import dagster as dg

from dan_platform.defs.admission import BUDGET_TAG, OCCASION_TAG, active_targets, budget_of
from dan_platform.defs.names import Job, Names
from dan_platform.defs.partitions import PARTITION_TAG, key_of, partition_run_by
from dan_platform.domain.enums import Decision
from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import Partition, now, today
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.partitions import Calendar, analysable_partitions
from dan_platform.evidence.pins import is_imported
from dan_platform.stages.measuring import is_resumable
from dan_platform.stages.trials.batches.client import has_news
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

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
_DECISIONS = "select model_version, run_date, decision, decision_id from release_gate order by run_date"
_BUDGET_OF_BATCH = "select budget_id from facts.spending where spender_id = ?"
_CALLED_SINCE_PLANNED = """
    select max(recorded_at) > (
        select min(recorded_at) from standing_plan_entries where model_version = $1 and run_date = $2
    )
    from standing_calls where model_version = $3 and run_date = $4
"""
_OUTRUN = """
    with began as (
        select model_version, run_date, min(recorded_at) as began_at from standing_plan_entries group by all
    ),
    called as (select model_version, run_date, max(recorded_at) as called_at from facts.calls group by all)
    select began.model_version, began.run_date, decision_id from release_gate join began using (model_version, run_date)
    semi join called on called.model_version <> began.model_version and called.run_date <= began.run_date
        and called_at > began_at
    where decision = 'inconclusive' and regexp_matches(reason_codes, 'not_followed_up|out_of_date|rewordings_untried')
    order by began.run_date
"""


def run_config(names: Names) -> dict[str, Any]:
    """A host has loggers of its own."""
    return {} if names.is_embedded else QUIET


def runs_under_way(instance: dg.DagsterInstance, names: Names) -> list[dg.DagsterRun]:
    """The study's own, with those that are about to be retried."""
    retried = dg.RunsFilter(tags={"dagster/will_retry": "true"}, updated_after=now() - timedelta(hours=1))
    waiting = [run for run in instance.get_runs(retried) if "dagster/auto_retry_run_id" not in run.tags]
    return list(filter(names.owns, [*waiting, *instance.get_runs(dg.RunsFilter(statuses=_UNDER_WAY))]))


def busy_targets(instance: dg.DagsterInstance, names: Names) -> set[str]:
    partitions = map(partition_run_by, runs_under_way(instance, names))
    return {partition.model_version for partition in partitions if partition}


def first_measurements(study: Study, instance: dg.DagsterInstance, names: Names) -> Iterator[dg.RunRequest]:
    """A target that got nothing but errors is tried again the next day, or when its settings change.

    Until then the tick fails, if it has nothing else to ask for.
    """
    requests: list[dg.RunRequest] = []
    failures: list[str] = []
    callable_targets = _callable_targets(study, instance, names)
    if study.warehouse.snapshot().value(_HAS_CORPUS):
        for name in (name for name, last_day in callable_targets.items() if last_day is None):
            settings = study.derive_id("settings", study.versions.target(name).model_dump_json())
            occasion = f"new {name} {today()} {settings}"
            requests += _once(instance, names, Partition(name, today()), occasion)
            tried = dg.RunsFilter(tags={OCCASION_TAG: _own(names, occasion)}, statuses=[dg.DagsterRunStatus.FAILURE])
            failures += [f"{name} ({_cause(instance, run)})" for run in instance.get_runs(tried, limit=1)]
    if failures and not requests:
        remedy = "Re-execute it, or it is tried again tomorrow or when its settings change"
        raise StoppedError(f"the first run failed for {' and '.join(failures)}", remedy)
    yield from requests


def follow_ups(study: Study, instance: dg.DagsterInstance, names: Names) -> Iterator[dg.RunRequest]:
    """What works on one target adds to what the others must be asked, so the first to end may have ended too soon.

    Its run goes on with what is left of its budget, and the verdicts then do not depend on who ended first.
    """
    if busy_targets(instance, names):
        return
    snapshot = study.warehouse.snapshot()
    lacking = {Partition(version, day): decision_id for version, day, decision_id in snapshot.query(_OUTRUN).rows()}
    for partition in _latest_of(study, lacking):
        own = dg.RunsFilter(job_name=names.of(Job.MEASURE), tags={PARTITION_TAG: key_of(partition)})
        for run in instance.get_runs(own, limit=1):
            if OCCASION_TAG in run.tags and names.of("gate") in run.tags:  # it was automatic, and nothing stopped it
                budget = {BUDGET_TAG: budget_of(study, instance, run)}
                yield from _once(instance, names, partition, f"follow {lacking[partition]}", budget)


def _cause(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """What a failed run's step said, which has passed the text boundary."""
    for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
        failure = entry.dagster_event and entry.dagster_event.step_failure_data.user_failure_data
        if failure and (cause := failure.metadata.get("cause")):
            return f"{cause.value}, in run {run.run_id}"
    return f"see run {run.run_id}"


def repeat_measurements(study: Study, instance: dg.DagsterInstance, names: Names) -> Iterator[dg.RunRequest]:
    """A new day's partition is a replicate by itself. With no tag that says so, running it twice pays once."""
    automation, day = study.settings.automation, today()
    if automation.measure_every_days is None or now().hour < automation.measure_from_hour:
        return
    for name, last_day in _callable_targets(study, instance, names).items():
        if last_day is None or (day - last_day).days < automation.measure_every_days:
            continue
        last = Partition(name, last_day)
        partition = last if is_resumable(study, last, day) else Partition(name, day)  # as dan run --replicate does
        yield from _once(instance, names, partition, f"again {name} {day}")


def batches_to_collect(study: Study, instance: dg.DagsterInstance, names: Names) -> Iterator[dg.RunRequest]:
    """Each run goes on from the last one, with what is left of its budget."""
    if not open_batches(study.warehouse.snapshot()):
        return
    busy = busy_targets(instance, names)
    waiting = open_batches(study.warehouse.snapshot())
    for name in study.versions.targets.keys() - busy:
        batches = [batch for batch in waiting if batch.partition.model_version == name]
        if not (batches and has_news(study, batches)):
            continue
        partition = batches[0].partition
        # With the time, so that a run which failed is tried again, but not at every tick.
        state = [(batch.batch_id, batch.state) for batch in batches], today(), now().hour // _HOURS_BETWEEN_TRIES
        budget = study.warehouse.snapshot().value(_BUDGET_OF_BATCH, [batches[0].batch_id])
        occasion = f"collect {name} {study.derive_id('at', state)}"
        yield from _once(instance, names, partition, occasion, {BUDGET_TAG: budget or ""})


def analysis_after(
    stopped: dg.DagsterRun, study: Study, instance: dg.DagsterInstance, names: Names
) -> Iterator[dg.RunRequest]:
    """With batches open, or a retry to come, the measurement goes on by itself."""
    snapshot, partition = study.warehouse.snapshot(), partition_run_by(stopped)
    if partition and partition in analysable_partitions(snapshot):
        version = partition.model_version
        if not (version in busy_targets(instance, names) or open_batches(snapshot, version)):
            yield from _once(instance, names, partition, f"after {stopped.run_id}")


def verdicts_not_shown(study: Study, instance: dg.DagsterInstance, names: Names) -> Iterator[dg.RunRequest]:
    """dan gate needs no run history, so it stores its decisions in the warehouse alone."""
    snapshot, busy, tag = study.warehouse.snapshot(), busy_targets(instance, names), names.of("gate")
    decided = {Partition(version, day): rest for version, day, *rest in snapshot.query(_DECISIONS).rows()}
    for partition in _latest_of(study, decided):
        gated = dg.RunsFilter(tags={PARTITION_TAG: key_of(partition), tag: [each.value for each in Decision]})
        shown, (verdict, decision_id) = [run.tags[tag] for run in instance.get_runs(gated, limit=1)], decided[partition]
        if shown != [verdict] and partition.model_version not in busy:
            yield from _once(instance, names, partition, f"show {decision_id}")


def decisions_overtaken(study: Study, instance: dg.DagsterInstance, names: Names) -> Iterator[dg.RunRequest]:
    """A target that was measured beside its baseline may have been gated on half of that baseline."""
    if not any(map(study.versions.baseline_of, active_targets(study))):
        return
    busy = busy_targets(instance, names)
    snapshot = study.warehouse.snapshot()
    analyses, calendar = _analyses(snapshot), Calendar.of(snapshot)
    for partition in _latest_of(study, analyses):
        baseline = calendar.baseline_for(partition, study.versions.baseline_of(partition.model_version))
        if baseline is None or busy & {partition.model_version, baseline.model_version}:
            continue
        if snapshot.value(_CALLED_SINCE_PLANNED, [*partition, *baseline]):
            yield from _once(instance, names, partition, f"baseline {partition} {analyses.get(baseline)}")


def rechecks(study: Study, instance: dg.DagsterInstance, names: Names) -> Iterator[dg.RunRequest]:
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


def _latest_of(study: Study, partitions: Iterable[Partition]) -> list[Partition]:
    """Imported results can be older than the study, and Dagster has no partition for such a day."""
    latest = {partition.model_version: partition for partition in partitions}
    found = (latest.get(name) for name in active_targets(study))
    return [partition for partition in found if partition and partition.run_date >= study.created]


def _once(
    instance: dg.DagsterInstance, names: Names, partition: Partition, occasion: str, tags: dict[str, str] | None = None
) -> Iterator[dg.RunRequest]:
    """A schedule's run key holds for one tick only, so the history is asked too."""
    occasion = _own(names, occasion)
    if not instance.get_run_ids(dg.RunsFilter(tags={OCCASION_TAG: occasion}), limit=1):
        tags = {OCCASION_TAG: occasion, **(tags or {})}
        yield dg.RunRequest(occasion, run_config(names), tags, partition_key=key_of(partition))


def _own(names: Names, occasion: str) -> str:
    """Studies may share a history."""
    return f"{names.resource} {occasion}" if names.is_embedded else occasion
