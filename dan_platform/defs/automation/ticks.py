"""The boundary round a sensor's or a schedule's body, because Dagster stores whatever one raises."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import dagster as dg

from dan_platform.defs.names import Names
from dan_platform.defs.partitions import register_targets
from dan_platform.study.folder import Study
from dan_platform.vault.boundary import contain
from dan_platform.warehouse import Warehouse

Body: TypeAlias = Callable[[Study, dg.DagsterInstance, Names], Iterable[dg.RunRequest] | str]
"""Returns the runs that are due, or why there are none."""

# Opening a table in a bucket takes many requests. Sensors tick side by side, so each has a warehouse of its own.
_warehouses: dict[tuple[Body, Path], Warehouse] = {}


def evaluate(
    body: Body, context: dg.SensorEvaluationContext | dg.ScheduleEvaluationContext, home: Path, names: Names
) -> Iterator[dg.RunRequest | dg.SkipReason]:
    """dan.yaml is read afresh, so a change needs no restart. A half-saved one skips the tick."""
    try:
        study = _study_for(body, home)
        register_targets(study, context.instance, names)
        found = body(study, context.instance, names)
        due = found if isinstance(found, str) else list(found) or "Nothing is due."
    except (KeyboardInterrupt, SystemExit, dg.DagsterExecutionInterruptedError):
        raise
    except BaseException as error:  # a panic in Polars or Delta Lake is no Exception
        due = str(contain(error, home))
        context.log.warning(due)
    yield from [dg.SkipReason(due)] if isinstance(due, str) else due


def _study_for(body: Body, home: Path) -> Study:
    study = Study(home)
    study.warehouse = _warehouses.setdefault((body, home), study.warehouse)
    return study
