"""What the daemon does by itself. dan.yaml says what each sensor and schedule may do."""

from pathlib import Path

import dagster as dg

from dan_platform.defs.automation.jobs import build_jobs
from dan_platform.defs.automation.schedules import build_schedules
from dan_platform.defs.automation.sensors import build_sensors
from dan_platform.defs.names import Names


def build_automation(home: Path, names: Names, check_seconds: int) -> dg.Definitions:
    """They all run in the study's own code location. In someone else's, none does until it is turned on."""
    return dg.Definitions(
        jobs=build_jobs(names),
        sensors=build_sensors(home, names, check_seconds),
        schedules=build_schedules(home, names),
    )
