"""When the next call may go: the calls in flight, and the rate limits."""

import asyncio
import time
from collections import deque

from dan_platform.config.endpoints import Endpoint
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
        """Charges the tokens used beyond those expected. It refunds none, as many providers count all of max_tokens."""
        if self._seconds_a_token:
            used = (outcome.input_tokens or 0) + (outcome.output_tokens or 0)
            self._next_token += self._seconds_a_token * max(0, used - expected_tokens(request))

    def _ready_at(self) -> float:
        return max(self._paused_until, self._next_call, self._next_token)


def expected_tokens(request: Request) -> float:
    return likely_input_tokens(request) + (request.max_tokens or USUAL_REPLY_TOKENS)
