"""Ends, in Dagster's history, the runs whose process was killed.

On one machine, a run's process holds a file lock, and tags the run once it does. The system frees a dead process's
locks, so a tagged run whose lock is free is over, whatever the clocks or process ids say. In a team, it keeps a
heartbeat in Redis instead.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from dan_platform.config.servers import require_redis
from dan_platform.defs.heartbeats import beating, silent_runs
from dan_platform.study.folder import Study

LOCKED_TAG = "dan/locked"

_ACTIVE = [getattr(dg.DagsterRunStatus, name) for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_until_exit = ExitStack()


@contextmanager
def holding(study: Study, run_id: str) -> Iterator[dict[str, str]]:
    """For a run that this process is about to start. Yields the tags to give it."""
    with _sign_of_life(study, run_id):
        # A team's daemon can neither stop a command nor start it again.
        yield {LOCKED_TAG: run_id, "dagster/max_runtime": "0", "dagster/max_retries": "0"}


def adopt(study: Study, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """For a run that Dagster launched, in a process of its own. The lock lasts as long as that process."""
    stored = instance.get_run_by_id(run.run_id)
    if stored and not _is_locked_run(stored):
        _until_exit.enter_context(_sign_of_life(study, run.run_id))
        instance.add_run_tags(run.run_id, {LOCKED_TAG: run.run_id})


def end_abandoned_runs(study: Study, instance: dg.DagsterInstance) -> None:
    team, runs = study.settings.team, instance.get_runs(dg.RunsFilter(statuses=_ACTIVE))
    for run_id in silent_runs(team, [run.run_id for run in runs]) if team.is_on else _unlocked(study, runs):
        latest = instance.get_run_by_id(run_id)  # it may have ended properly since the query
        if latest and not latest.is_finished:
            instance.report_run_failed(latest, "Its process ended abruptly. Run it again to resume.")
    for path in (study.home / "locks").glob("run-*.lock"):
        # An unknown run may be one that another process is about to create.
        if (known := instance.get_run_by_id(path.stem.removeprefix("run-"))) and known.is_finished:
            with suppress(OSError):
                path.unlink()


def file_of_run(home: Path, run_id: str) -> Path:
    """It is deleted once the run has ended."""
    return home / "locks" / f"run-{run_id}.lock"


def _sign_of_life(study: Study, run_id: str) -> AbstractContextManager[object]:
    if not (team := study.settings.team).is_on:
        return FileLock(file_of_run(study.home, run_id), thread_local=False)
    require_redis(team)  # or the daemon would take the run for dead
    return beating(team, run_id)


def _unlocked(study: Study, runs: Sequence[dg.DagsterRun]) -> Iterator[str]:
    for run in filter(_is_locked_run, runs):
        if (path := file_of_run(study.home, run.run_id)).exists():
            with suppress(Timeout, PermissionError), FileLock(path).acquire(blocking=False):
                yield run.run_id


def _is_locked_run(run: dg.DagsterRun) -> bool:
    """The tag holds the run's id, because a re-execution inherits its parent's tags."""
    return run.tags.get(LOCKED_TAG) == run.run_id
