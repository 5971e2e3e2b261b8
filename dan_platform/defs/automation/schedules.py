"""What the daemon does by the clock."""

from pathlib import Path
from typing import Any

import dagster as dg

from dan_platform.defs.automation import due
from dan_platform.defs.automation.ticks import evaluate
from dan_platform.defs.names import Names
from dan_platform.defs.vocabulary import Job


def build_schedules(home: Path, names: Names) -> list[dg.ScheduleDefinition]:
    def schedule(name: str, description: str, job: Job, cron: str, **how: Any) -> dg.ScheduleDefinition:
        return dg.ScheduleDefinition(
            name=names.of(name),
            description=description,
            job_name=names.of(job.value),
            cron_schedule=cron,
            execution_timezone="UTC",
            default_status=dg.DefaultScheduleStatus.STOPPED if names.is_embedded else dg.DefaultScheduleStatus.RUNNING,
            **how,
        )

    return [
        schedule(
            "measure_again",
            "With automation.measure_every_days, measures each active target afresh when its turn has come.",
            Job.MEASURE,
            "0 * * * *",  # hourly, so that a daemon that was down at the hour does not lose the day
            execution_fn=lambda context: evaluate(due.repeat_measurements, context, home, names),
        ),
        schedule(
            "recheck_audit",
            "Checks the audit's age each day, and renews each decision that lapsed. It calls nothing.",
            Job.DECIDE,
            "30 0 * * *",
            execution_fn=lambda context: evaluate(due.rechecks, context, home, names),
        ),
        schedule(
            "tidy_daily",
            "Compacts the warehouse and the vault and, with automation.expire_texts, applies vault.keep_days.",
            Job.TIDY,
            "30 23 * * *",
            run_config=due.run_config(names),
        ),
    ]
