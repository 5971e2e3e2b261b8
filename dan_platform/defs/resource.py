"""The study as a Dagster resource, and the boundary that keeps hazardous text out of Dagster's storage."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import dagster as dg
from pydantic import Field

from dan_platform.defs.admission import budget_of
from dan_platform.defs.instance import outlast_outages
from dan_platform.defs.liveness import adopt
from dan_platform.defs.names import Names
from dan_platform.defs.partitions import register_targets
from dan_platform.defs.work import Work
from dan_platform.domain.batches import BatchesOpenError
from dan_platform.domain.errors import DanError, StoppedError
from dan_platform.study.folder import Study, find_home
from dan_platform.study.using import using
from dan_platform.vault.boundary import contain, interrupted

StepContext: TypeAlias = dg.AssetExecutionContext | dg.AssetCheckExecutionContext | dg.OpExecutionContext

WAITS_FOR_BATCHES = "waits for batches"
"""In the metadata of a step that failed for no other reason."""


class StudyResource(dg.ConfigurableResource[Work]):
    """A study's settings, tables and vault, and the budget of one run."""

    home: str = Field(description="The study's folder, which holds dan.yaml.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Work]:
        reporter = LogReporter(context.log or logging.getLogger(__name__))
        with ExitStack() as held:
            held.callback(reporter.flush)
            with contained(Path(self.home)):
                work = Work(held.enter_context(using(Study(find_home(Path(self.home))), reporter.warn)), reporter)
                if context.instance and context.run:
                    self._begin(work, context.instance, context.run)
            yield work

    def _begin(self, work: Work, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
        work.budget_id = budget_of(work.study, instance, run)


class StandaloneStudyResource(StudyResource):
    """A study's settings, tables and vault, and the budget of one run. The run history is the study's own."""

    def _begin(self, work: Work, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
        if work.study.settings.team.is_on:
            outlast_outages(work.study.settings.team, instance)
        adopt(work.study, run.run_id)
        super()._begin(work, instance, run)


@contextmanager
def opened(context: StepContext, names: Names) -> Iterator[Work]:
    """The resource of the study that has these names. Every step does all its work inside this."""
    work: Work = getattr(context.resources, names.resource)
    with contained(work.study.home, work.errors):
        if names.is_embedded:  # where no sensor may be on
            register_targets(work.study, context.instance, names)
        # A Re-execute copies its parent's tags. Every asset comes before the gate, so none undoes its verdict.
        if isinstance(context, dg.AssetExecutionContext) and names.of("gate") in context.run.tags:
            context.instance.add_run_tags(context.run.run_id, {names.of("gate"): "undecided"})
        try:
            yield work
        finally:
            if isinstance(work.reporter, LogReporter):
                work.reporter.flush()


@contextmanager
def contained(home: Path, errors: list[DanError] | None = None) -> Iterator[None]:
    """Lets out only a fresh, text-free error, since Dagster stores whatever a step or a tick raises, with its chain."""
    try:
        yield
        return
    except dg.DagsterExecutionInterruptedError:
        safe: DanError = interrupted()
    except BaseException as error:  # a panic in Polars or Delta Lake is no Exception
        safe = contain(error, home)
    told = str(safe)
    if errors is not None:
        errors.append(safe)
        if isinstance(safe, StoppedError):
            told += ". To go on from Dagster, choose Re-execute. After midnight UTC, only dan run finishes the day"
    waiting = {WAITS_FOR_BATCHES: True} if isinstance(safe, BatchesOpenError) else {}
    raise dg.Failure(told, metadata={"cause": safe.cause, "exit code": int(safe.exit_code), **waiting}) from None


def step_failures(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[dg.DagsterEvent]:
    entries = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
    return [entry.get_dagster_event() for entry in entries]


def metadata_of(failure: dg.DagsterEvent) -> dict[str, Any]:
    """What `contained` said of a step's failure. It is empty if the step failed in any other way."""
    told = failure.step_failure_data.user_failure_data
    return {name: entry.value for name, entry in told.metadata.items()} if told else {}


class LogReporter:
    """Writes to the run's event log, and so tells of progress only at each tenth.

    It writes from a thread, because calls in flight would time out while the event log's database was down.
    """

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._writer = ThreadPoolExecutor(1)
        self._tenths: dict[str, int] = {}

    def note(self, message: str) -> None:
        self._writer.submit(self._log.info, message)

    def warn(self, message: str) -> None:
        self._writer.submit(self._log.warning, message)

    def progress(self, task: str, done: int, total: int) -> None:
        if self._tenths.get(task) != (tenths := 10 * done // total):
            self._tenths[task] = tenths
            self.note(f"{task}: {done:,} of {total:,}")

    def flush(self) -> None:
        self._writer.submit(lambda: None).result()
