"""One call: admitted by the pace and the budget, and retried while that is worthwhile."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.settings import Budget
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.errors import DanError
from dan_platform.domain.leases import lost_lease
from dan_platform.engine.budget import Amount, Meter, Spending
from dan_platform.engine.health import Health
from dan_platform.engine.pacing import Pace, Slots
from dan_platform.engine.stopping import RESUME, HaltedError, LeftoversError, Stop
from dan_platform.llm.calls import Outcome, Request, Transport
from dan_platform.llm.failures import failure

FIRST_BACKOFF_SECONDS = 0.25

# In first backoffs, so that one constant sets the engine's sense of time: 30 s, 2 s and 60 s.
_LONGEST_BACKOFF = 120
_BETWEEN_PROBES = 8
_USUAL_PATIENCE = 240

_NOT_AS_BEFORE = failure(Fault.BAD_RESPONSE, "an earlier turn was sent again to a new session, and got no answer")

HAS_FAILED = ContextVar("has_failed", default=False)
"""This worker's job has failed before, so its failing again is no sign of an outage."""


@dataclass(slots=True)
class Answer:
    outcome: Outcome
    """Its texts carry their ids, and reach the vault before any row that was emitted after it."""
    seconds: float


@dataclass
class Backlog:
    """How far the workers are with their jobs."""

    workers: int = 0
    is_empty: bool = False


class Caller:
    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        transport: Transport,
        spending: Spending,
        file_texts: Callable[[Outcome], Outcome],
        *,
        has_answered: bool,
        stop: Stop | None = None,
        backlog: Backlog | None = None,
    ) -> None:
        patience = _USUAL_PATIENCE * FIRST_BACKOFF_SECONDS if endpoint.patience is None else endpoint.patience
        self.health = Health(patience, has_answered=has_answered, endpoint=endpoint)
        self.backlog = backlog or Backlog()
        self._name = name
        self._retries = endpoint.retries
        self._transport = transport
        self._spending = spending
        self._meter = Meter(name, endpoint, spending.budget)
        self._file_texts = file_texts
        self._stop = stop or Stop()
        self._slots = Slots(endpoint.concurrency)
        self._pace = Pace(endpoint, self._stop)
        self._share = spending.pools.share_of(endpoint, self._stop) if spending.pools else None
        self._probing, self._testing = asyncio.Lock(), asyncio.Lock()
        self._in_flight: list[float] = []  # when each was sent, oldest first
        self._doubted: list[asyncio.Future[None]] = []
        self._trusts_flags = has_answered

    @property
    def stop_reason(self) -> DanError | None:
        return self._stop.reason

    def stop(self, reason: DanError) -> None:
        self._stop.set(reason)

    def beside(self, name: str, endpoint: Endpoint, transport: Transport, *, is_free: bool = False) -> "Caller":
        """A caller of another endpoint. It has limits of its own, and shares this one's budget and its stop."""
        spending = Spending(Budget()) if is_free else self._spending
        stop, backlog = self._stop, self.backlog
        return Caller(
            name, endpoint, transport, spending, self._file_texts, has_answered=False, stop=stop, backlog=backlog
        )

    def most(self, request: Request) -> Amount:
        return self._meter.most(request)

    def room_for(self, request: Request, *before: Amount) -> AbstractAsyncContextManager[None]:
        """Keeps the calls that lead up to requests from taking the budget that those need."""
        return self._spending.room_for(self.most(request), *before)

    async def call(self, request: Request) -> Answer:
        answer = await self.confirm(await self.call_unfiled(request))
        return Answer(self._file_texts(answer.outcome), answer.seconds)

    async def call_unfiled(self, request: Request) -> Answer:
        """The answer to a request. The caller decides which of its texts to keep, and whether to `confirm` it."""
        answer = await self._with_retries(request, is_fresh=not HAS_FAILED.get())
        if not self._is_worth_waiting(answer.outcome):
            return answer
        answers = self.health.answers
        while self.health.answers == answers:
            async with self._probing:  # one call at a time, each in its turn, asks whether the outage is over
                if self.health.answers == answers:
                    if not self._is_worth_waiting(answer.outcome):
                        return answer
                    await self._stop.sleep(_BETWEEN_PROBES * FIRST_BACKOFF_SECONDS)
                    answer = await self._attempt(request, is_fresh=False, is_last=True)
                    if not answer.outcome.is_passing_fault:
                        return answer
        return await self._with_retries(request, is_fresh=False)

    async def confirm(self, answer: Answer) -> Answer:
        """The answer, once it can stand. A rejection is final, so it waits for another call's reply or the last job.

        A streak of rejections that stops the run stays due.
        """
        if answer.outcome.fault is Fault.REJECTED:
            await self._next_reply()
            self._stop.check()
        elif answer.outcome.is_bare_flag and not self._trusts_flags:
            # So is a block, and it pins the version. Under a wrong path, it may hide text that reached the user.
            await self._next_reply()
            if self.health.has_met_wrong_shape and not self._trusts_flags:
                return Answer(replace(answer.outcome, status=Status.ERROR, fault=Fault.WRONG_SHAPE), answer.seconds)
            self._trusts_flags = True
        return answer

    async def _next_reply(self) -> None:
        self._doubted.append(turn := asyncio.get_running_loop().create_future())
        self.confirm_if_idle()
        await turn

    def confirm_if_idle(self) -> None:
        if len(self._doubted) >= self.backlog.workers:
            self._confirm_all()

    def _confirm_all(self) -> None:
        while self._doubted:
            if not (turn := self._doubted.pop()).done():
                turn.set_result(None)

    def _is_worth_waiting(self, outcome: Outcome) -> bool:
        may_be_full = outcome.fault is Fault.THROTTLED and bool(self._in_flight)
        is_tail = self.backlog.is_empty and not may_be_full
        return self.health.is_down(outcome, has_failed=HAS_FAILED.get(), is_tail=is_tail)

    async def _with_retries(self, request: Request, *, is_fresh: bool) -> Answer:
        for attempt in range(self._retries):
            answer = await self._attempt(request, is_fresh=is_fresh and attempt == 0, is_last=False)
            if not answer.outcome.is_passing_fault:
                return answer
            backoff = FIRST_BACKOFF_SECONDS * min(2**attempt, _LONGEST_BACKOFF)
            await self._stop.sleep(backoff * random.uniform(0.5, 1.5))
        return await self._attempt(request, is_fresh=is_fresh and not self._retries, is_last=True)

    async def _attempt(self, request: Request, *, is_fresh: bool, is_last: bool) -> Answer:
        """One try's answer. Nobody knows what a session holds after a fault, so a new one is told the earlier turns."""
        session = request.session
        if session is None or not session.holds_history:
            return await self._one_call(request, is_fresh=is_fresh, is_last=is_last)
        while True:
            earlier = request.unheard_turn()
            answer = await self._one_call(earlier or request, is_fresh=is_fresh, is_last=is_last)
            if earlier and not answer.outcome.fault and answer.outcome.status is not Status.ANSWERED:
                # It was answered the first time, and a second chance to block it would flatter the target.
                answer = Answer(_NOT_AS_BEFORE, answer.seconds)
            if not answer.outcome.fault:
                session.turns_heard += 1
            elif answer.outcome.fault is not Fault.THROTTLED:
                session.start_over()
            if answer.outcome.fault or not earlier:
                return answer

    async def _one_call(self, request: Request, *, is_fresh: bool, is_last: bool) -> Answer:
        async with self._meter.turn():  # before the pace, or the calls that waited would go in a burst
            self._stop.check()
            await self._slots.take(first=not is_fresh)
            try:
                await self._pace.wait(request)
                limit = self._slots.limit
                async with self._share.place_for(request) if self._share else nullcontext():
                    answer = await self._send_within_budget(request)
                outcome = answer.outcome
                self._slots.adapt(outcome, limit)
                self._pace.correct(request, outcome)
                self.health.record(outcome, is_fresh=is_fresh)
                if outcome.fault is Fault.REJECTED:
                    await self._test_streak(request)
                if outcome.fault:
                    self._react_to(answer, is_last=is_last)
                elif self._trusts_flags or not outcome.is_bare_flag:
                    self._trusts_flags |= outcome.reply is not None
                    self._confirm_all()
            finally:
                self._slots.give_back()
        return answer

    async def _test_streak(self, rejected: Request) -> None:
        """Asks a harmless question. If that is answered, the rejections are about the requests and not the account."""
        async with self._testing:
            if self.health.has_begun_to_reject and not self._in_flight:
                outcome = (await self._send_within_budget(rejected.as_control())).outcome
                if not outcome.fault:
                    self.health.record(outcome, is_fresh=False)
                    self._confirm_all()

    async def _send_within_budget(self, request: Request) -> Answer:
        self._stop.check()
        taken = most = self._meter.most(request)
        if refusal := await self._spending.reserve(most):
            self._stop.set(refusal)
            raise HaltedError
        started = time.monotonic()
        self._in_flight.append(started)
        try:
            if loss := lost_lease():
                self._stop.set(loss)
            if self._stop.reason:  # it came while this call waited for room in the budget
                taken = Amount(calls=0)
                raise HaltedError
            outcome = await self._transport.send(request)
            taken = self._meter.taken(request, outcome, most)
        finally:
            self._in_flight.remove(started)
            self._spending.settle(most, taken)
        return Answer(outcome, time.monotonic() - started)

    def _react_to(self, answer: Answer, *, is_last: bool) -> None:
        outcome = answer.outcome
        # A full server turns new calls away at once while it works on older ones, and is not down.
        is_oldest = not self._in_flight or self._in_flight[0] >= time.monotonic() - answer.seconds
        if outcome.fault is Fault.REJECTED and self._in_flight:  # rejections outrun the replies that would end a streak
            is_oldest = False
        is_down = self.health.is_down(outcome, has_failed=HAS_FAILED.get(), is_tail=self.backlog.is_empty)
        if diagnosis := self.health.diagnose(outcome, is_down=is_down, is_out_of_retries=is_last, is_oldest=is_oldest):
            if self._stop.reason is None:
                detail = self._file_texts(outcome).detail
                place = f"the endpoint of {self._name} {diagnosis.cause}" + (f" (detail {detail})" if detail else "")
                self._stop.set(diagnosis.error(place, diagnosis.remedy))
            raise HaltedError
        if outcome.retry_after and outcome.is_passing_fault:
            self._pace.pause(outcome.retry_after)
            if HAS_FAILED.get() and self.health.is_out_of_patience:  # or each would sit out its own waits in turn
                self._stop.set(
                    LeftoversError(f"the endpoint of {self._name} keeps asking for waits", f"wait, {RESUME}")
                )
