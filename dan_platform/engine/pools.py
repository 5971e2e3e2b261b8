"""The limits that all runs of a study keep together: by file locks on one machine, and in Redis for a team."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.servers import redis_of
from dan_platform.config.team import Pool, Team, provider_of
from dan_platform.domain import leases
from dan_platform.domain.errors import DanError, StoppedError
from dan_platform.engine.pacing import expected_tokens
from dan_platform.engine.stopping import Stop
from dan_platform.llm.calls import Request

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Pools:
    folder: Path
    limits: Mapping[str, Pool]
    team: Team = field(default_factory=Team)

    def share_of(self, endpoint: Endpoint, stop: Stop) -> "Share | RedisShare | None":
        provider = provider_of(endpoint)
        if provider is None or provider not in self.limits:
            return None
        name = f"pool-{hashlib.sha256(provider.encode()).hexdigest()[:16]}"
        if self.team.is_on:
            return RedisShare(self.team, name, self.limits[provider], stop)
        return Share(self.folder / name, self.limits[provider], stop)


class Share:
    """One caller's way into a pool. File locks need no server and no clock, and a killed run leaves none behind."""

    def __init__(self, folder: Path, limits: Pool, stop: Stop) -> None:
        self._limits = limits
        self._stop = stop
        self._queue = asyncio.Lock()
        self._has_freed = asyncio.Event()
        names = ["next", "turn", *range(limits.concurrency or 0)]
        self._next, self._turn, *self._slots = (FileLock(folder / f"{name}.lock") for name in names)

    @asynccontextmanager
    async def place_for(self, request: Request) -> AsyncIterator[None]:
        with ExitStack() as in_flight:
            async with self._queue:
                with ExitStack() as turn:
                    # Whoever waits for the turn holds `next`, so the run that has it cannot take it twice running.
                    with ExitStack() as waiting:
                        waiting.callback((await self._take([self._next])).release)
                        turn.callback((await self._take([self._turn])).release)
                    if seconds := _seconds_for(request, self._limits):
                        await self._stop.sleep(seconds)
                    if self._slots:
                        in_flight.callback(self._has_freed.set)
                        in_flight.callback((await self._take(self._slots)).release)
            yield

    async def _take(self, locks: Sequence[BaseFileLock]) -> BaseFileLock:
        while True:
            self._stop.check()
            for lock in locks:
                if not lock.is_locked:
                    with suppress(Timeout):
                        lock.acquire(blocking=False)
                        return lock
            self._has_freed.clear()
            await _until_freed(self._has_freed)


def _seconds_for(request: Request, limits: Pool) -> float:
    calls, tokens = limits.requests_per_minute, limits.tokens_per_minute
    return max(60 / calls if calls else 0, 60 * expected_tokens(request) / tokens if tokens else 0)


async def _until_freed(has_freed: asyncio.Event) -> None:
    """Waits until this run frees a place, or until it is time to look whether another run has."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_POLL_SECONDS):
            await has_freed.wait()


# Each script is one step in Redis, by Redis's clock. A place has the time at which it lapses, and so has a waiter.
_NOW = "local time = redis.call('time'); local now = time[1] + time[2] / 1e6"
_TAKE = f"""{_NOW}
local places, arrivals, waiters, next_call = unpack(KEYS)
local place, most, seconds, lease = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
if most > 0 and not redis.call('zscore', places, place) then
    redis.call('zremrangebyscore', places, 0, now)
    for _, gone in ipairs(redis.call('zrangebyscore', waiters, 0, now)) do redis.call('zrem', arrivals, gone) end
    redis.call('zremrangebyscore', waiters, 0, now)
    redis.call('zadd', arrivals, 'nx', now, place)
    redis.call('zadd', waiters, now + 1, place)
    if redis.call('zrank', arrivals, place) >= most - redis.call('zcard', places) then return false end
    redis.call('zrem', arrivals, place)
    redis.call('zadd', places, now + lease, place)
end
local start = math.max(now, tonumber(redis.call('get', next_call) or 0))
redis.call('set', next_call, string.format('%.6f', start + seconds))
return string.format('%.6f', start - now)
"""
_RENEW = f"{_NOW}; redis.call('zadd', KEYS[1], now + ARGV[2], ARGV[1])"
_FREE = "redis.call('zrem', KEYS[1], ARGV[1])"


class RedisShare:
    """One caller's way into a team's pool. Callers are served as they came, and a dead one's places lapse."""

    def __init__(self, team: Team, name: str, limits: Pool, stop: Stop) -> None:
        self._team, self._limits, self._stop = team, limits, stop
        self._keys = [f"dan:{name}:{part}" for part in ("places", "arrivals", "waiters", "next")]
        self._thread = ThreadPoolExecutor(1)  # one, so that a renewal cannot overtake the freeing of its place
        self._queue = asyncio.Lock()
        self._has_freed = asyncio.Event()

    @asynccontextmanager
    async def place_for(self, request: Request) -> AsyncIterator[None]:
        place = secrets.token_hex(8)
        with ExitStack() as in_flight:
            async with self._queue:
                wait = await self._take(place, _seconds_for(request, self._limits))
                if self._limits.concurrency:
                    in_flight.callback(self._free, place)
                    in_flight.callback(asyncio.create_task(self._keep(place)).cancel)
                if wait:
                    await self._stop.sleep(wait)
            yield

    async def _take(self, place: str, seconds: float) -> float:
        """The seconds until the call may go. No call goes while Redis is down, and a long outage stops the run."""
        answered_at = time.monotonic()
        while True:
            self._stop.check()
            self._has_freed.clear()
            try:
                wait = await self._ask(_TAKE, place, self._limits.concurrency or 0, seconds, leases.SECONDS)
            except DanError as error:
                if not isinstance(error, StoppedError) or time.monotonic() - answered_at > leases.SECONDS:
                    self._stop.set(error)
                await self._stop.sleep(1)
                continue
            if wait is not None:
                return float(wait)
            answered_at = time.monotonic()
            await _until_freed(self._has_freed)

    async def _keep(self, place: str) -> None:
        while True:
            await asyncio.sleep(leases.SECONDS / leases.RENEWALS)
            with suppress(DanError):
                await self._ask(_RENEW, place, leases.SECONDS)

    def _free(self, place: str) -> None:
        """Frees the place without waiting, so that no slow Redis or interrupt comes between a reply and its row."""

        def free() -> None:
            with suppress(DanError):  # it then lapses
                self._run(_FREE, place)

        freed = asyncio.get_running_loop().run_in_executor(self._thread, free)
        freed.add_done_callback(lambda _: self._has_freed.set())

    async def _ask(self, script: str, *arguments: object) -> bytes | None:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, script, *arguments)

    def _run(self, script: str, *arguments: object) -> bytes | None:
        with redis_of(self._team) as client:
            answer: bytes | None = client.eval(script, len(self._keys), *self._keys, *arguments)
            return answer
