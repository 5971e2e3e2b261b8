"""A study as Dagster definitions: `defs` is a code location of its own, and `for_study` joins someone else's."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import dagster as dg

from dan_platform.config.team import Automation
from dan_platform.defs.automation.sensors import schedules, sensors
from dan_platform.defs.jobs import pipeline
from dan_platform.defs.names import STANDALONE, Job, Names
from dan_platform.defs.resource import StandaloneStudyResource, StudyResource
from dan_platform.domain.errors import DanError
from dan_platform.domain.partition import today
from dan_platform.study.folder import Study, find_home

__all__ = ["StudyResource", "defs", "for_study"]


@dg.definitions
def defs() -> dg.Definitions:
    """The definitions of the study that DAN_HOME names."""
    return _definitions(find_home(), STANDALONE, StandaloneStudyResource)


def for_study(home: str | os.PathLike[str], key_prefix: str | Sequence[str] | None = None) -> dg.Definitions:
    """The study in this folder, to merge into a project of your own with `dagster.Definitions.merge`.

    Its asset keys begin with `key_prefix`, and so does every other name. It sets no executor for the project, and
    starts no sensor or schedule. An asset that depends on its `release_gate` runs only after a pass.
    """
    return _definitions(find_home(Path(home)), Names.embedded(key_prefix), StudyResource)


def _definitions(home: Path, names: Names, resource: type[StudyResource]) -> dg.Definitions:
    """The definitions, which load even where the study is not mounted. Each run then says so."""
    assets, seconds = pipeline(_first_day(home), resource(home=str(home)), names), _automation_of(home).check_seconds
    (decide_again,) = (job for job in assets.jobs or () if job.name == names.of(Job.DECIDE))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)  # run_failure_sensor passes a beta parameter of its own
        watching = sensors(home, names, seconds, decide_again)
    return dg.Definitions.merge(assets, dg.Definitions(sensors=watching, schedules=schedules(home, names)))


def _first_day(home: Path) -> date:
    """The first day with a partition: imported results can be older than the study. A damaged study raises nothing."""
    days = [today()]
    with suppress(DanError):
        days.append((study := Study(home)).created)
        days.append(study.warehouse.snapshot().value("select min(run_date) from facts.plan_entries") or today())
    return min(days)


def _automation_of(home: Path) -> Automation:
    """The settings, or the defaults. A mistake in dan.yaml is for each tick and run to report, not the whole UI."""
    try:
        return Study(home).settings.automation
    except DanError:
        return Automation()
