"""Whether a run's process is alive, so that a run which was killed is ended in Dagster's history.

On one machine the process holds a file lock. The system frees a dead process's locks, so a run whose lock is free is
over, whatever the clocks or process ids say.

In a team, a run is alive while it waits in Celery's queue, or its process renews a key in Redis. The key holds the
time of the last renewal by Redis's clock, or `ended`. It is not in PostgreSQL, whose restart would free every run's
lock, and which would keep the lock of a process that hangs.
"""

import base64
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg
from filelock import FileLock, Timeout

from dan_platform.config.servers import redis_of, require_redis
from dan_platform.config.team import Team
from dan_platform.domain import leases
from dan_platform.domain.errors import DanError
from dan_platform.study.folder import Study

QUEUE = "dagster"
LAUNCHED = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]

_ENDED = b"ended"
_KEPT_SECONDS = 30 * 24 * 3600
_READ = "local now, seen = redis.call('time')[1], redis.call('get', KEYS[1]); if seen == 'ended' then return 1 end"
_RENEW = f"{_READ}; redis.call('set', KEYS[1], now, 'ex', {_KEPT_SECONDS}); return 0"
# The silence of a run that never had a heartbeat counts from when it was first missed.
_END_IF_SILENT = f"""{_READ}
local is_silent = seen and now - seen > tonumber(ARGV[1])
redis.call('set', KEYS[1], is_silent and 'ended' or seen or now, 'ex', {_KEPT_SECONDS})
return is_silent and 1 or 0
"""

_until_exit = ExitStack()
_shown_alive: set[str] = set()


def sign_of_life(study: Study, run_id: str) -> AbstractContextManager[object]:
    """The lock or the heartbeat that a run's process must hold from before the run begins until it has ended."""
    if not (team := study.settings.team).is_on:
        return FileLock(file_of_run(study.home, run_id), thread_local=False)
    require_redis(team)  # or the daemon would take the run for dead
    return beating(team, run_id)


def adopt(study: Study, run_id: str) -> None:
    """Holds the sign of life of a run that Dagster launched, for as long as this process lasts."""
    if run_id not in _shown_alive:  # a team's worker has begun already, and a second lock would wait for the first
        _shown_alive.add(run_id)
        with study.lock("dagster"):  # or the new file could be found before it is locked
            _until_exit.enter_context(sign_of_life(study, run_id))


def end_abandoned_runs(study: Study, instance: dg.DagsterInstance) -> None:
    with study.lock("dagster"):
        team, launched = study.settings.team, instance.get_run_ids(dg.RunsFilter(statuses=LAUNCHED))
        for run_id in silent_runs(team, launched) if team.is_on else _unlocked_runs(study.home, launched):
            latest = instance.get_run_by_id(run_id)  # it may have ended properly since the query
            if latest and not latest.is_finished:
                instance.report_run_failed(latest, "Its process ended abruptly. Run it again to resume.")
    for path in (study.home / "locks").glob("run-*.lock"):
        # An unknown run may be one that another process is about to create.
        if (known := instance.get_run_by_id(path.stem.removeprefix("run-"))) and known.is_finished:
            with suppress(OSError):
                path.unlink()


def file_of_run(home: Path, run_id: str) -> Path:
    """The run's lock file, which is deleted once the run has ended."""
    return home / "locks" / f"run-{run_id}.lock"


def _unlocked_runs(home: Path, run_ids: Sequence[str]) -> Iterator[str]:
    for run_id in run_ids:
        if (path := file_of_run(home, run_id)).exists():
            with suppress(Timeout, PermissionError), FileLock(path).acquire(blocking=False):
                yield run_id


@contextmanager
def beating(team: Team, run_id: str) -> Iterator[None]:
    """Renews the run's key. Work inside stops once the run was given up for dead, but not because Redis is down."""

    def renew() -> bool:
        with suppress(DanError), redis_of(team) as client:
            return not client.eval(_RENEW, 1, _key(run_id))
        return True

    (lease := leases.Lease(f"run {run_id}", renew)).renew()
    _shown_alive.add(run_id)
    try:
        with lease.kept():
            yield
    finally:
        with suppress(DanError), redis_of(team) as client:
            client.set(_key(run_id), _ENDED, ex=_KEPT_SECONDS)


def silent_runs(team: Team, run_ids: Sequence[str]) -> list[str]:
    """The runs that have ended, or were silent for a whole lease while Redis could hear them. That is final."""
    with suppress(DanError), redis_of(team) as client:
        uptime, waiting, silent = client.info("server")["uptime_in_seconds"], _waiting(client), []
        for run_id in run_ids:
            if run_id.encode() in waiting:
                client.delete(_key(run_id))
            elif client.eval(_END_IF_SILENT, 1, _key(run_id), leases.SECONDS if uptime > leases.SECONDS else "1e12"):
                silent.append(run_id)
        return silent
    return []


def wait_for_exit(team: Team, run_id: str, seconds: float) -> bool:
    """Whether the run's process, if it has one, ended in that time."""
    deadline = time.monotonic() + seconds
    with redis_of(team) as client:
        while client.get(_key(run_id)) not in (None, _ENDED):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.2)
    return True


def _waiting(client: Any) -> bytes:
    """The arguments of every task in a queue. Celery keeps a list for each queue and priority."""
    queues = list(client.scan_iter(match=f"{QUEUE}*", count=1000, _type="list"))
    return b" ".join(
        base64.b64decode(json.loads(task)["body"]) for each in queues for task in client.lrange(each, 0, -1)
    )


def _key(run_id: str) -> str:
    return f"dan:run:{run_id}"
