"""When the next call may go: the calls in flight, the rate limits, and the pools that a study's runs share."""

import asyncio
import hashlib
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.team import Pool, provider_of
from dan_platform.domain.enums import Fault
from dan_platform.engine.stopping import Stop
from dan_platform.llm.calls import USUAL_REPLY_TOKENS, Outcome, Request, likely_input_tokens

# A throttled call gives up its slot and twenty answers win one back, so about one call in twenty probes the limit.
_ANSWERS_FOR_A_SLOT = 20
_ANSWERS_FOR_A_SLOT_WHEN_CALM = 2
_TIMER_SLACK_SECONDS = 0.02  # timers wake late, and without this the lateness would add up


class Slots:
    """A semaphore whose size follows throttling, up to the `concurrency` setting."""

    def __init__(self, most: int) -> None:
        self.limit = float(most)
        self._most = most
        self._taken = 0
        self._since_throttled = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def take(self, *, first: bool = False) -> None:
        if self._taken < int(self.limit) and not self._waiting:
            self._taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if first else self._waiting.append)(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give_back()
            raise

    def give_back(self) -> None:
        self._taken -= 1
        while self._waiting and self._taken < int(self.limit):
            if not (turn := self._waiting.popleft()).done():
                self._taken += 1
                turn.set_result(None)

    def adapt(self, outcome: Outcome, limit_when_sent: float) -> None:
        if outcome.fault is Fault.THROTTLED:
            # Calls sent together are throttled together. That is one piece of news, so it halves at most.
            self.limit = min(self.limit, max(1, self.limit - 1, limit_when_sent / 2))
            self._since_throttled = 0
        elif outcome.fault is None and self.limit < self._most:
            self._since_throttled += 1
            is_calm = self._since_throttled > 2 * _ANSWERS_FOR_A_SLOT
            gain = 1 / (_ANSWERS_FOR_A_SLOT_WHEN_CALM if is_calm else _ANSWERS_FOR_A_SLOT)
            self.limit = min(self._most, self.limit + gain)


class Pace:
    """Spaces calls evenly, because providers enforce a limit for the minute over much shorter spans."""

    def __init__(self, endpoint: Endpoint, stop: Stop) -> None:
        self._stop = stop
        self._seconds_a_call = 60 / endpoint.requests_per_minute if endpoint.requests_per_minute else 0.0
        self._seconds_a_token = 60 / endpoint.tokens_per_minute if endpoint.tokens_per_minute else 0.0
        self._paused_until = self._next_call = self._next_token = 0.0
        self._queue = asyncio.Lock()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def wait(self, request: Request) -> None:
        if not (self._seconds_a_call or self._seconds_a_token) and self._paused_until <= time.monotonic():
            return
        async with self._queue:
            while not self._stop.reason and (wait := self._ready_at() - time.monotonic()) > 0:
                await self._stop.sleep(wait)
            now = time.monotonic() - _TIMER_SLACK_SECONDS
            self._next_call = max(self._next_call, now) + self._seconds_a_call
            self._next_token = max(self._next_token, now) + self._seconds_a_token * expected_tokens(request)

    def correct(self, request: Request, outcome: Outcome) -> None:
        """Never downwards: many providers count max_tokens against the limit, however short the reply."""
        if self._seconds_a_token:
            used = (outcome.input_tokens or 0) + (outcome.output_tokens or 0)
            self._next_token += self._seconds_a_token * max(0, used - expected_tokens(request))

    def _ready_at(self) -> float:
        return max(self._paused_until, self._next_call, self._next_token)


def expected_tokens(request: Request) -> float:
    return likely_input_tokens(request) + (request.max_tokens or USUAL_REPLY_TOKENS)


_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Pools:
    """They rest on file locks, which need no server and no common clock, and which a killed run cannot leave behind."""

    folder: Path
    limits: Mapping[str, Pool]

    def share_of(self, endpoint: Endpoint, stop: Stop) -> "Share | None":
        provider = provider_of(endpoint)
        if provider is None or provider not in self.limits:
            return None
        name = hashlib.sha256(provider.encode()).hexdigest()[:16]
        return Share(self.folder / f"pool-{name}", self.limits[provider], stop)


class Share:
    """One caller's way into a pool."""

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
                    if seconds := self._seconds_for(request):
                        await self._stop.sleep(seconds)
                    if self._slots:
                        in_flight.callback(self._has_freed.set)
                        in_flight.callback((await self._take(self._slots)).release)
            yield

    def _seconds_for(self, request: Request) -> float:
        calls, tokens = self._limits.requests_per_minute, self._limits.tokens_per_minute
        return max(60 / calls if calls else 0, 60 * expected_tokens(request) / tokens if tokens else 0)

    async def _take(self, locks: Sequence[BaseFileLock]) -> BaseFileLock:
        while True:
            self._stop.check()
            for lock in locks:
                if not lock.is_locked:
                    with suppress(Timeout):
                        lock.acquire(blocking=False)
                        return lock
            self._has_freed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._has_freed.wait()
