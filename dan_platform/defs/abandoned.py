"""Ends, in Dagster's history, the runs whose process was killed.

A run's process holds a file lock, and tags the run once it does. The system frees a dead process's locks, so
a tagged run whose lock is free is over, whatever the clocks or process ids say. A copy of a team's study
shares its history and not its locks, so only the lock that the run itself took counts.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from dan_platform.study.folder import Study

LOCKED_TAG = "dan/locked"
HOME_TAG = "dan/home"

_ACTIVE = [getattr(dg.DagsterRunStatus, name) for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_until_exit = ExitStack()


@contextmanager
def holding(study: Study, run_id: str) -> Iterator[dict[str, str]]:
    """For a run that this process is about to start. Yields the tags to give it."""
    with _lock_of(study, run_id):
        # A team's daemon can neither stop a command nor start it again.
        yield _lock_tags(study, run_id) | {"dagster/max_runtime": "0", "dagster/max_retries": "0"}


def adopt(study: Study, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """For a run that Dagster launched, in a process of its own. The lock lasts as long as that process."""
    stored = instance.get_run_by_id(run.run_id)
    if stored and not _is_locked_run(stored):
        _until_exit.enter_context(_lock_of(study, run.run_id))
        instance.add_run_tags(run.run_id, _lock_tags(study, run.run_id))


def wait_for_exit(study: Study, run_id: str, seconds: float) -> bool:
    """Whether the run's process, if it has one, ended in that time."""
    with suppress(Timeout), _lock_of(study, run_id).acquire(timeout=seconds):
        return True
    return False


def end_abandoned_runs(study: Study, instance: dg.DagsterInstance) -> None:
    for run in filter(_is_locked_run, instance.get_runs(dg.RunsFilter(statuses=_ACTIVE))):
        if (lock := _lock_taken_by(study, run)) is None:
            continue
        with suppress(Timeout, PermissionError), lock.acquire(blocking=False):
            latest = instance.get_run_by_id(run.run_id)  # it may have ended properly since the query
            if latest and not latest.is_finished:
                instance.report_run_failed(latest, "Its process ended abruptly. Run it again to resume.")
    for path in (study.home / "locks").glob("run-*.lock"):
        # An unknown run may be one that another process is about to create.
        if (known := instance.get_run_by_id(path.stem.removeprefix("run-"))) and known.is_finished:
            with suppress(OSError):
                path.unlink()


def _is_locked_run(run: dg.DagsterRun) -> bool:
    """The tag holds the run's id, because a re-execution inherits its parent's tags."""
    return run.tags.get(LOCKED_TAG) == run.run_id


def _lock_tags(study: Study, run_id: str) -> dict[str, str]:
    return {LOCKED_TAG: run_id, HOME_TAG: str(study.home)}


def _lock_taken_by(study: Study, run: dg.DagsterRun) -> FileLock | None:
    """Where the run took it or, if the folder has moved or is mounted elsewhere, here."""
    for home in (Path(run.tags.get(HOME_TAG, study.home)), study.home):
        with suppress(OSError):
            if (path := _lock_path(home, run.run_id)).exists():
                return FileLock(path, thread_local=False)
    return None


def _lock_of(study: Study, run_id: str) -> FileLock:
    return FileLock(_lock_path(study.home, run_id), thread_local=False)


def _lock_path(home: Path, run_id: str) -> Path:
    return home / "locks" / f"run-{run_id}.lock"
