"""Whether a team's run is alive: it waits in Celery's queue, or its process renews a key in Redis.

The key holds the time of the last renewal by Redis's clock, or `ended`. It is not in PostgreSQL, whose restart would
free every run's lock, and which would keep the lock of a process that hangs.
"""

import base64
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from dan_platform.config.servers import redis_of
from dan_platform.config.team import Team
from dan_platform.domain import leases
from dan_platform.domain.errors import DanError

QUEUE = "dagster"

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


@contextmanager
def beating(team: Team, run_id: str) -> Iterator[None]:
    """Work inside this stops once the run was given up for dead. Redis being down stops nothing."""

    def renew() -> bool:
        with suppress(DanError), redis_of(team) as client:
            return not client.eval(_RENEW, 1, _key(run_id))
        return True

    (lease := leases.Lease(f"run {run_id}", renew)).renew()
    try:
        with lease.kept():
            yield
    finally:
        with suppress(DanError), redis_of(team) as client:
            client.set(_key(run_id), _ENDED, ex=_KEPT_SECONDS)


def silent_runs(team: Team, run_ids: Sequence[str]) -> list[str]:
    """Those that have ended, or were silent for a whole lease while Redis could hear them. That is final."""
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
