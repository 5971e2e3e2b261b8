"""What each sensor and schedule does when it ticks.

The warehouse says what was measured, so a new run history never leads to paying twice.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, TypeAlias

import dagster as dg

from dan_platform.defs.admission import BUDGET_TAG, OCCASION_TAG, active_targets, budget_of
from dan_platform.defs.automation.drop_folder import dropped_files, make_drop_folder, ready_files
from dan_platform.defs.automation.webhook import send_notices
from dan_platform.defs.liveness import LAUNCHED, end_abandoned_runs
from dan_platform.defs.names import Job, Names
from dan_platform.defs.partitions import PARTITION_TAG, key_of, partition_run_by
from dan_platform.defs.resource import metadata_of, step_failures
from dan_platform.domain.enums import Decision
from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import Partition, now, today
from dan_platform.domain.reporting import counted
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.partitions import Calendar, analysable_partitions
from dan_platform.evidence.pins import is_imported
from dan_platform.stages.measuring import is_resumable
from dan_platform.stages.trials.batches.client import has_news
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

Requests: TypeAlias = Iterable[dg.RunRequest] | dg.SkipReason

QUIET = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}

_HOURS_BETWEEN_TRIES = 3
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
    """The config of an automatic run. A host has loggers of its own."""
    return {} if names.is_embedded else QUIET


def runs_under_way(instance: dg.DagsterInstance, names: Names) -> list[dg.DagsterRun]:
    """The study's unfinished runs, with those that are about to be retried."""
    retried = dg.RunsFilter(tags={"dagster/will_retry": "true"}, updated_after=now() - timedelta(hours=1))
    waiting = [run for run in instance.get_runs(retried) if "dagster/auto_retry_run_id" not in run.tags]
    unfinished = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED, *LAUNCHED]))
    return list(filter(names.owns, [*waiting, *unfinished]))


@dataclass
class Tick:
    """One look at a study. A public method is the sensor or schedule of its name, and the UI shows its docstring."""

    study: Study
    instance: dg.DagsterInstance
    names: Names

    def new_targets(self) -> Requests:
        """Registers each target in dan.yaml and, with automation.new_targets, measures it once it is released."""
        if not self.study.settings.automation.new_targets:
            return dg.SkipReason("automation.new_targets is off in dan.yaml.")
        if self.study.settings.automation.drop_folder and dropped_files(self.study):
            return dg.SkipReason("The files in the drop folder are imported first.")
        return list(self._follow_ups()) or self._first_measurements()

    def measure_again(self) -> Iterator[dg.RunRequest]:
        """With automation.measure_every_days, measures each active target afresh when its turn has come."""
        automation, day = self.study.settings.automation, today()
        if automation.measure_every_days is None or now().hour < automation.measure_from_hour:
            return
        for name, last_day in self._callable_targets().items():
            if last_day and (day - last_day).days >= automation.measure_every_days:
                resumes = is_resumable(self.study, Partition(name, last_day), day)  # as dan run --replicate does
                # A new day's partition is a replicate by itself. With no tag that says so, running it twice pays once.
                yield from self._once(Partition(name, last_day if resumes else day), f"again {name} {day}")

    def finished_batches(self) -> Iterator[dg.RunRequest]:
        """Asks providers about open batches, and goes on with a measurement when one of its batches has ended."""
        study = self.study
        if not open_batches(study.warehouse.snapshot()):
            return
        busy = self._busy_targets()
        waiting = open_batches(study.warehouse.snapshot())
        for name in study.versions.targets.keys() - busy:
            batches = [batch for batch in waiting if batch.partition.model_version == name]
            if not (batches and has_news(study, batches)):
                continue
            # With the time, so that a run which failed is tried again, but not at every tick.
            state = [(batch.batch_id, batch.state) for batch in batches], today(), now().hour // _HOURS_BETWEEN_TRIES
            budget = study.warehouse.snapshot().value(_BUDGET_OF_BATCH, [batches[0].batch_id])
            occasion = f"collect {name} {study.derive_id('at', state)}"
            yield from self._once(batches[0].partition, occasion, {BUDGET_TAG: budget or ""})

    def stopped_runs(self, stopped: dg.DagsterRun) -> Iterator[dg.RunRequest]:
        """After a budget or an outage has stopped the trials, works out rates and a verdict from what was paid for."""
        snapshot, partition = self.study.warehouse.snapshot(), partition_run_by(stopped)
        if partition and partition in analysable_partitions(snapshot):
            version = partition.model_version
            # With batches open, or a retry to come, the measurement goes on by itself.
            if not (version in self._busy_targets() or open_batches(snapshot, version)):
                yield from self._once(partition, f"after {stopped.run_id}")

    def new_verdicts(self) -> Iterator[dg.RunRequest]:
        """Gates a target again when dan gate has stored another verdict than Dagster shows. It calls nothing."""
        snapshot, busy, tag = self.study.warehouse.snapshot(), self._busy_targets(), self.names.of("gate")
        decided = {Partition(version, day): rest for version, day, *rest in snapshot.query(_DECISIONS).rows()}
        for partition in self._latest_of(decided):
            verdict, decision_id = decided[partition]
            gated = dg.RunsFilter(tags={PARTITION_TAG: key_of(partition), tag: [each.value for each in Decision]})
            shown = [run.tags[tag] for run in self.instance.get_runs(gated, limit=1)]
            if shown != [verdict] and partition.model_version not in busy:
                yield from self._once(partition, f"show {decision_id}")

    def changed_baselines(self) -> Iterator[dg.RunRequest]:
        """Gates a target again when its baseline's measurement ends after its own began. It calls nothing."""
        versions = self.study.versions
        if not any(map(versions.baseline_of, active_targets(self.study))):
            return
        busy = self._busy_targets()
        snapshot = self.study.warehouse.snapshot()
        analyses, calendar = _by_partition(snapshot, _ANALYSES), Calendar.of(snapshot)
        for partition in self._latest_of(analyses):
            baseline = calendar.baseline_for(partition, versions.baseline_of(partition.model_version))
            if baseline is None or busy & {partition.model_version, baseline.model_version}:
                continue
            if snapshot.value(_CALLED_SINCE_PLANNED, [*partition, *baseline]):
                yield from self._once(partition, f"baseline {partition} {analyses.get(baseline)}")

    def recheck_audit(self) -> Iterator[dg.RunRequest]:
        """Checks the audit's age each day, and renews each decision that lapsed. It calls nothing."""
        snapshot = self.study.warehouse.snapshot()
        has_audits = snapshot.value("select count(*) from judge_audits")
        decided = set(snapshot.query("select model_version, run_date from release_gate").rows())
        for partition in self._latest_of(_by_partition(snapshot, _ANALYSES)):
            if has_audits or partition not in decided:
                yield from self._once(partition, f"audit {partition.model_version} {today()}")

    def drop_folder(self) -> Requests:
        """With automation.drop_folder, imports what is put in vault/drop/prompts/ and vault/drop/questions/."""
        if not self.study.settings.automation.drop_folder:
            return dg.SkipReason("automation.drop_folder is off in dan.yaml.")
        make_drop_folder(self.study)
        if any(run.job_name == self.names.of(Job.IMPORT) for run in runs_under_way(self.instance, self.names)):
            return dg.SkipReason("An import is under way.")
        if not (files := [(str(path), *status) for path, status in ready_files(self.study).items()]):
            return dg.SkipReason("No file is ready.")
        # With the day, so that files which a broken worker left where they were are tried again.
        return [dg.RunRequest(self.study.derive_id("drop", ascii(files), today()), run_config(self.names))]

    def webhook(self) -> Requests:
        """With webhook.url_env, sends notices of failed gates and runs, relapses, and audits that soon lapse."""
        if self.study.settings.webhook.url_env is None:
            return dg.SkipReason("webhook.url_env is not set in dan.yaml.")
        return dg.SkipReason(f"Sent {counted(send_notices(self.study, self.instance, self.names), 'message')}.")

    def killed_runs(self) -> Requests:
        """Marks as failed each run whose process is gone, which lets a team's daemon retry it."""
        end_abandoned_runs(self.study, self.instance)
        return dg.SkipReason("Every run that is under way has its process.")

    def _first_measurements(self) -> list[dg.RunRequest]:
        """The first run of each new target.

        One that got nothing but errors is tried again the next day, or when its settings change. Until then the tick
        fails, if it has nothing else to ask for.
        """
        study = self.study
        requests: list[dg.RunRequest] = []
        failures: list[str] = []
        new = [name for name, last_day in self._callable_targets().items() if last_day is None]
        for name in new if study.warehouse.snapshot().value(_HAS_CORPUS) else ():
            settings = study.derive_id("settings", study.versions.target(name).model_dump_json())
            occasion = f"new {name} {today()} {settings}"
            requests += self._once(Partition(name, today()), occasion)
            tried = dg.RunsFilter(tags={OCCASION_TAG: self._own(occasion)}, statuses=[dg.DagsterRunStatus.FAILURE])
            failures += [f"{name} ({self._cause(run)})" for run in self.instance.get_runs(tried, limit=1)]
        if failures and not requests:
            remedy = "Re-execute it, or it is tried again tomorrow or when its settings change"
            raise StoppedError(f"the first run failed for {' and '.join(failures)}", remedy)
        return requests

    def _follow_ups(self) -> Iterator[dg.RunRequest]:
        """A run for each target that ended before another showed what more it must be asked.

        It goes on with what is left of its budget, and the verdicts then do not depend on who ended first.
        """
        if self._busy_targets():
            return
        lacking = _by_partition(self.study.warehouse.snapshot(), _OUTRUN)
        for partition in self._latest_of(lacking):
            own = dg.RunsFilter(job_name=self.names.of(Job.MEASURE), tags={PARTITION_TAG: key_of(partition)})
            for run in self.instance.get_runs(own, limit=1):
                if OCCASION_TAG in run.tags and self.names.of("gate") in run.tags:  # automatic, and never stopped
                    budget = {BUDGET_TAG: budget_of(self.study, self.instance, run)}
                    yield from self._once(partition, f"follow {lacking[partition]}", budget)

    def _busy_targets(self) -> set[str]:
        partitions = map(partition_run_by, runs_under_way(self.instance, self.names))
        return {partition.model_version for partition in partitions if partition}

    def _callable_targets(self) -> dict[str, date | None]:
        """The targets that a run could be started for now, each with the day of its last whole measurement."""
        busy = self._busy_targets()  # before the snapshot, or a run that ended between the two would be in neither
        snapshot = self.study.warehouse.snapshot()
        last_days = dict(snapshot.query(_LAST_MEASURED).rows())
        busy |= {batch.partition.model_version for batch in open_batches(snapshot)}
        idle = (name for name in active_targets(self.study) if name not in busy)
        return {name: last_days.get(name) for name in idle if not is_imported(snapshot, name)}

    def _latest_of(self, partitions: Iterable[Partition]) -> list[Partition]:
        """Each active target's last partition. Imported results can be older than the study, and those are left out."""
        latest = {partition.model_version: partition for partition in partitions}
        found = (latest.get(name) for name in active_targets(self.study))
        return [partition for partition in found if partition and partition.run_date >= self.study.created]

    def _cause(self, run: dg.DagsterRun) -> str:
        """What a failed run's step said, which has passed the text boundary."""
        for failure in step_failures(self.instance, run):
            if cause := metadata_of(failure).get("cause"):
                return f"{cause}, in run {run.run_id}"
        return f"see run {run.run_id}"

    def _once(self, partition: Partition, occasion: str, tags: dict[str, str] | None = None) -> Iterator[dg.RunRequest]:
        """A request, unless the history has a run for this occasion. A schedule's run key holds for one tick only."""
        occasion = self._own(occasion)
        if not self.instance.get_run_ids(dg.RunsFilter(tags={OCCASION_TAG: occasion}), limit=1):
            tags = {OCCASION_TAG: occasion, **(tags or {})}
            yield dg.RunRequest(occasion, run_config(self.names), tags, partition_key=key_of(partition))

    def _own(self, occasion: str) -> str:
        """The occasion under the study's name, since studies may share a history."""
        return f"{self.names.resource} {occasion}" if self.names.is_embedded else occasion


def _by_partition(snapshot: Snapshot, query: str) -> dict[Partition, str]:
    return {Partition(version, day): value for version, day, value in snapshot.query(query).rows()}
