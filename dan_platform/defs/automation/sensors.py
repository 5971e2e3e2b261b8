"""The sensors and schedules, and the two jobs that only they need.

They all run in the study's own code location. In someone else's, none does until it is turned on.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import dagster as dg

from dan_platform.defs.abandoned import end_abandoned_runs
from dan_platform.defs.automation import due
from dan_platform.defs.automation.drop_folder import dropped_files, import_ready_files, make_drop_folder, ready_files
from dan_platform.defs.automation.webhook import send_notices
from dan_platform.defs.jobs import EXECUTOR
from dan_platform.defs.names import Job, Names
from dan_platform.defs.partitions import register_targets
from dan_platform.defs.resource import contained, opened
from dan_platform.defs.team.identity import announce
from dan_platform.domain.partition import today
from dan_platform.domain.reporting import counted
from dan_platform.extras.custody.compacting import compact_part
from dan_platform.extras.custody.erasing import expire
from dan_platform.study.folder import Study
from dan_platform.tables.folders import Role
from dan_platform.tables.locks import stores_held

Tick: TypeAlias = list[dg.RunRequest] | dg.SkipReason


@contextmanager
def _ticking(instance: dg.DagsterInstance, home: Path, names: Names) -> Iterator[Study]:
    """dan.yaml is read afresh, so a change needs no restart, and a slip in it fails the tick."""
    with contained(home):
        study = Study(home)
        with stores_held(home):
            register_targets(study, instance, names)
            if study.settings.team.is_on and not names.is_embedded:
                announce(study)
            yield study


def _tick(requests: Iterable[dg.RunRequest]) -> Tick:
    return list(requests) or dg.SkipReason("Nothing is due.")


def _status(names: Names) -> dg.DefaultSensorStatus:
    return dg.DefaultSensorStatus.STOPPED if names.is_embedded else dg.DefaultSensorStatus.RUNNING


def measuring_sensors(home: Path, names: Names, seconds: int, decide_again: Any) -> list[dg.SensorDefinition]:
    shared: dict[str, Any] = {"minimum_interval_seconds": seconds, "default_status": _status(names)}

    @dg.sensor(name=names.of("new_targets"), job_name=names.of(Job.MEASURE.value), **shared)
    def new_targets(context: dg.SensorEvaluationContext) -> Tick:
        """Registers each target in dan.yaml and, with automation.new_targets, measures it once it is released."""
        with _ticking(context.instance, home, names) as study:
            if not study.settings.automation.new_targets:
                return dg.SkipReason("automation.new_targets is off in dan.yaml.")
            if study.settings.automation.drop_folder and dropped_files(study):
                return dg.SkipReason("The files in the drop folder are imported first.")
            first = due.first_measurements(study, context.instance, names)
            return _tick(list(due.follow_ups(study, context.instance, names)) or first)

    @dg.sensor(name=names.of("finished_batches"), job_name=names.of(Job.COLLECT.value), **shared)
    def finished_batches(context: dg.SensorEvaluationContext) -> Tick:
        """Asks providers about open batches, and goes on with a measurement when one of its batches has ended."""
        with _ticking(context.instance, home, names) as study:
            return _tick(due.batches_to_collect(study, context.instance, names))

    @dg.sensor(name=names.of("changed_baselines"), job=decide_again, **shared)
    def changed_baselines(context: dg.SensorEvaluationContext) -> Tick:
        """Gates a target again when its baseline's measurement ends after its own began. It calls nothing."""
        with _ticking(context.instance, home, names) as study:
            return _tick(due.decisions_overtaken(study, context.instance, names))

    @dg.sensor(name=names.of("new_verdicts"), job=decide_again, **shared)
    def new_verdicts(context: dg.SensorEvaluationContext) -> Tick:
        """Gates a target again when dan gate has stored another verdict than Dagster shows. It calls nothing."""
        with _ticking(context.instance, home, names) as study:
            return _tick(due.verdicts_not_shown(study, context.instance, names))

    @dg.run_failure_sensor(name=names.of("stopped_runs"), request_job=decide_again, **shared)
    def stopped_runs(context: dg.RunFailureSensorContext) -> Tick:
        """After a budget or an outage has stopped the trials, works out rates and a verdict from what was paid for."""
        if names.trials_step not in (event.step_key for event in context.get_step_failure_events()):
            return dg.SkipReason("No trials were stopped.")
        with _ticking(context.instance, home, names) as study:
            return _tick(due.analysis_after(context.dagster_run, study, context.instance, names))

    return [new_targets, finished_batches, changed_baselines, new_verdicts, stopped_runs]


def keeping_sensors(home: Path, names: Names, seconds: int) -> list[dg.SensorDefinition]:
    shared: dict[str, Any] = {"minimum_interval_seconds": seconds, "default_status": _status(names)}

    @dg.op(name=names.of("import_files"), required_resource_keys={names.resource})
    def import_files(context: dg.OpExecutionContext) -> None:
        with opened(context, names) as work:
            import_ready_files(work.study, work.vault, work.reporter)

    @dg.job(name=names.of(Job.IMPORT.value), executor_def=EXECUTOR)
    def import_dropped_files() -> None:
        """Imports the prompts and questions in the drop folder, and deletes each file that it stored."""
        import_files()

    @dg.sensor(name=names.of("drop_folder"), job=import_dropped_files, **shared)
    def drop_folder(context: dg.SensorEvaluationContext) -> Tick:
        """With automation.drop_folder, imports what is put in vault/drop/prompts/ and vault/drop/questions/."""
        with _ticking(context.instance, home, names) as study:
            if not study.settings.automation.drop_folder:
                return dg.SkipReason("automation.drop_folder is off in dan.yaml.")
            make_drop_folder(study)
            if any(run.job_name == names.of(Job.IMPORT) for run in due.runs_under_way(context.instance, names)):
                return dg.SkipReason("An import is under way.")
            if not (files := [(str(path), *status) for path, status in ready_files(study).items()]):
                return dg.SkipReason("No file is ready.")
            # With the day, so that files which a broken worker left where they were are tried again.
            return [dg.RunRequest(study.derive_id("drop", ascii(files), today()), due.run_config(names))]

    @dg.sensor(name=names.of("webhook"), **shared)
    def webhook(context: dg.SensorEvaluationContext) -> Tick:
        """With webhook.url_env, tells of each failed gate, relapse, failed run and audit that is about to lapse."""
        with _ticking(context.instance, home, names) as study:
            if study.settings.webhook.url_env is None:
                return dg.SkipReason("webhook.url_env is not set in dan.yaml.")
            return dg.SkipReason(f"Sent {counted(send_notices(study, context.instance, names), 'message')}.")

    @dg.sensor(**shared)
    def killed_runs(context: dg.SensorEvaluationContext) -> Tick:
        """Marks as failed each run whose process is gone, which lets a team's daemon retry it."""
        with _ticking(context.instance, home, names) as study:
            end_abandoned_runs(study, context.instance)
        return dg.SkipReason("Every run that is under way has its process.")

    # A host watches the runs of its own instance.
    return [drop_folder, webhook] if names.is_embedded else [drop_folder, webhook, killed_runs]


def schedules(home: Path, names: Names) -> list[dg.ScheduleDefinition]:
    status = dg.DefaultScheduleStatus(_status(names).value)
    shared: dict[str, Any] = {"execution_timezone": "UTC", "default_status": status}

    # Hourly, so that a daemon that was down at the hour does not lose the day.
    @dg.schedule("0 * * * *", name=names.of("measure_again"), job_name=names.of(Job.MEASURE.value), **shared)
    def measure_again(context: dg.ScheduleEvaluationContext) -> Tick:
        """With automation.measure_every_days, measures each active target afresh when its turn has come."""
        with _ticking(context.instance, home, names) as study:
            return _tick(due.repeat_measurements(study, context.instance, names))

    @dg.schedule("30 0 * * *", name=names.of("recheck_audit"), job_name=names.of(Job.DECIDE.value), **shared)
    def recheck_audit(context: dg.ScheduleEvaluationContext) -> Tick:
        """Checks the audit's age each day, and renews each decision that lapsed. It calls nothing."""
        with _ticking(context.instance, home, names) as study:
            return _tick(due.rechecks(study, context.instance, names))

    @dg.op(name=names.of("tidy"), required_resource_keys={names.resource})
    def tidy(context: dg.OpExecutionContext) -> None:
        with opened(context, names) as work:
            for role in Role:
                before, after, deleted = compact_part(work.study, role, work.reporter)
                gone = counted(deleted, "replaced file")
                work.reporter.note(f"The {role} had {before:,} files and has {after:,}. Deleted {gone}")
            if work.study.settings.automation.expire_texts:
                erasure = expire(work.study, work.vault, work.reporter, unattended=True)
                work.reporter.note(f"Erased {counted(erasure.texts, 'expired text')}")

    @dg.job(name=names.of(Job.TIDY.value), executor_def=EXECUTOR)
    def tidy_storage() -> None:
        """Merges small files and, with automation.expire_texts, erases what is past vault.keep_days."""
        tidy()

    @dg.schedule("30 23 * * *", name=names.of("tidy_daily"), job=tidy_storage, **shared)
    def tidy_daily() -> dg.RunRequest:
        """Compacts the warehouse and the vault and, with automation.expire_texts, applies vault.keep_days."""
        return dg.RunRequest(run_config=due.run_config(names))

    return [measure_again, recheck_audit, tidy_daily]
