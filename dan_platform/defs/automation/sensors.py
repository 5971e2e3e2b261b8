"""The sensors and schedules, and the two jobs that only they need.

They all run in the study's own code location. In someone else's, none does until it is turned on.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import dagster as dg

from dan_platform.defs.automation.drop_folder import import_ready_files
from dan_platform.defs.automation.due import Requests, Tick, run_config
from dan_platform.defs.jobs import EXECUTOR
from dan_platform.defs.names import Job, Names
from dan_platform.defs.partitions import register_targets
from dan_platform.defs.resource import contained, opened
from dan_platform.defs.team.identity import announce
from dan_platform.domain.reporting import counted
from dan_platform.extras.custody.compacting import compact_part
from dan_platform.extras.custody.erasing import expire
from dan_platform.study.folder import Study
from dan_platform.tables.folders import Role
from dan_platform.tables.locks import stores_held


def sensors(home: Path, names: Names, seconds: int, decide_again: Any) -> list[dg.SensorDefinition]:
    status = dg.DefaultSensorStatus.STOPPED if names.is_embedded else dg.DefaultSensorStatus.RUNNING
    shared: dict[str, Any] = {"minimum_interval_seconds": seconds, "default_status": status}

    def sensor(rule: Callable[[Tick], Requests], **job: Any) -> dg.SensorDefinition:
        @dg.sensor(name=names.of(rule.__name__), description=rule.__doc__, **job, **shared)
        def evaluate(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
            return _evaluate(rule, context.instance, home, names)

        return evaluate

    @dg.run_failure_sensor(
        name=names.of("stopped_runs"), description=Tick.stopped_runs.__doc__, request_job=decide_again, **shared
    )
    def stopped_runs(context: dg.RunFailureSensorContext) -> list[dg.RunRequest] | dg.SkipReason:
        if names.trials_step not in (event.step_key for event in context.get_step_failure_events()):
            return dg.SkipReason("No trials were stopped.")
        return _evaluate(lambda tick: tick.stopped_runs(context.dagster_run), context.instance, home, names)

    return [
        sensor(Tick.new_targets, job_name=names.of(Job.MEASURE)),
        sensor(Tick.finished_batches, job_name=names.of(Job.COLLECT)),
        sensor(Tick.changed_baselines, job=decide_again),
        sensor(Tick.new_verdicts, job=decide_again),
        sensor(Tick.drop_folder, job=_import_job(names)),
        sensor(Tick.webhook),
        stopped_runs,
        *([] if names.is_embedded else [sensor(Tick.killed_runs)]),  # a host watches the runs of its own instance
    ]


def schedules(home: Path, names: Names) -> list[dg.ScheduleDefinition]:
    status = dg.DefaultScheduleStatus.STOPPED if names.is_embedded else dg.DefaultScheduleStatus.RUNNING
    shared: dict[str, Any] = {"execution_timezone": "UTC", "default_status": status}

    def schedule(cron: str, rule: Callable[[Tick], Requests], job: Job) -> dg.ScheduleDefinition:
        @dg.schedule(cron, name=names.of(rule.__name__), description=rule.__doc__, job_name=names.of(job), **shared)
        def evaluate(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
            return _evaluate(rule, context.instance, home, names)

        return evaluate

    @dg.schedule("30 23 * * *", name=names.of("tidy_daily"), job=_tidying_job(names), **shared)
    def tidy_daily() -> dg.RunRequest:
        """Compacts the warehouse and the vault and, with automation.expire_texts, applies vault.keep_days."""
        return dg.RunRequest(run_config=run_config(names))

    return [
        schedule("0 * * * *", Tick.measure_again, Job.MEASURE),  # hourly, so that a daemon's outage loses no day
        schedule("30 0 * * *", Tick.recheck_audit, Job.DECIDE),
        tidy_daily,
    ]


def _evaluate(
    rule: Callable[[Tick], Requests], instance: dg.DagsterInstance, home: Path, names: Names
) -> list[dg.RunRequest] | dg.SkipReason:
    """What the rule asks for. dan.yaml is read afresh, so a change needs no restart, and a slip fails the tick."""
    with contained(home):
        study = Study(home)
        with stores_held(home):
            register_targets(study, instance, names)
            if study.settings.team.is_on and not names.is_embedded:
                announce(study)
            answer = rule(Tick(study, instance, names))
            return answer if isinstance(answer, dg.SkipReason) else list(answer) or dg.SkipReason("Nothing is due.")


def _import_job(names: Names) -> dg.JobDefinition:
    @dg.op(name=names.of("import_files"), required_resource_keys={names.resource})
    def import_files(context: dg.OpExecutionContext) -> None:
        with opened(context, names) as work:
            import_ready_files(work.study, work.vault, work.reporter)

    @dg.job(name=names.of(Job.IMPORT), executor_def=EXECUTOR)
    def import_dropped_files() -> None:
        """Imports the prompts and questions in the drop folder, and deletes each file that it stored."""
        import_files()

    return import_dropped_files


def _tidying_job(names: Names) -> dg.JobDefinition:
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

    @dg.job(name=names.of(Job.TIDY), executor_def=EXECUTOR)
    def tidy_storage() -> None:
        """Merges small files and, with automation.expire_texts, erases what is past vault.keep_days."""
        tidy()

    return tidy_storage
