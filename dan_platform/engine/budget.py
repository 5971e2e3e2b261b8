"""What a run has spent, on targets, filters and judges together, and what its calls in flight could add."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import NamedTuple

from dan_platform.config.endpoints import Endpoint, Price
from dan_platform.config.settings import DAY, MONTH, RUN, Budget, Settings
from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import BudgetSpentError, DanError, InputError, StoppedError
from dan_platform.domain.ids import ID_BYTES
from dan_platform.domain.leases import lost_lease
from dan_platform.domain.partition import today
from dan_platform.engine.pools import Pools
from dan_platform.llm.calls import Outcome, Request, most_input_tokens
from dan_platform.llm.routing import price_of
from dan_platform.tables import facts
from dan_platform.tables.locations import warehouse_place
from dan_platform.tables.locks import study_lock
from dan_platform.warehouse import Warehouse


class Amount(NamedTuple):
    calls: int = 1
    tokens: float = 0
    usd: float = 0

    def plus(self, other: "Amount") -> "Amount":
        return Amount(self.calls + other.calls, self.tokens + other.tokens, self.usd + other.usd)

    def less(self, other: "Amount") -> "Amount":
        return Amount(
            max(0, self.calls - other.calls), max(0, self.tokens - other.tokens), max(0, self.usd - other.usd)
        )

    def as_row(self) -> dict[str, float]:
        return {f"budget_{unit}": value for unit, value in self._asdict().items()}


NOTHING = Amount(calls=0)


def total(amounts: Iterable[Amount]) -> Amount:
    return Amount(*map(sum, zip(NOTHING, *amounts, strict=True)))


def shown(amount: float, unit: str) -> str:
    if unit != "usd":
        return f"{amount:,.0f} {unit}"
    return f"{amount:,.2f} usd" if amount >= 0.1 else f"{amount:.6f}".rstrip("0").rstrip(".") + " usd"


_SPENT = """
    with counted as (
        select * replace (min(spent_on) over spender as spent_on) from facts.spending where spender_id <> $2
        window spender as (partition by spender_id)
        qualify is_settled = bool_or(is_settled) over spender
    )
    select spent_on, max(budget_calls), max(budget_tokens), max(budget_usd) from counted
    where date_trunc('month', spent_on) = date_trunc('month', $1)
    group by spender_id, spent_on
"""
# An open batch is left out, since it counts against whichever run waits for it.
_OF_BUDGET = """
    with counted as (
        select * from facts.spending where budget_id = ? and (is_settled or starts_with(spender_id, 'sp_'))
        qualify is_settled = bool_or(is_settled) over (partition by spender_id)
    )
    select max(budget_calls), max(budget_tokens), max(budget_usd) from counted group by spender_id
"""


@dataclass
class Spender:
    """Some of one run's calls, all on one day. It is one spender in the ledger."""

    before: Amount
    """What the run had spent by its start."""
    model_version: str | None = None
    claimed: Amount = NOTHING
    spender_id: str = field(default_factory=lambda: f"sp_{secrets.token_hex(ID_BYTES)}")
    day: date = field(default_factory=lambda: today())
    started: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Ledger:
    warehouse: Warehouse
    home: Path
    budget_id: str

    def turn(self) -> AbstractContextManager[object]:
        """The lock to hold from reading what is left until a part of it is claimed."""
        return study_lock(warehouse_place(self.home), "budget")

    def spent_beside(self, spender: Spender) -> dict[str, Amount]:
        """What the other spenders have spent or claimed, on this one's day and in its month."""
        rows = self.warehouse.snapshot().query(_SPENT, [spender.day, spender.spender_id]).rows()
        return {
            DAY: total(Amount(*amount) for day, *amount in rows if day == spender.day),
            MONTH: total(Amount(*amount) for _, *amount in rows),
        }

    def spent_of_budget(self) -> Amount:
        return total(Amount(*row) for row in self.warehouse.snapshot().query(_OF_BUDGET, [self.budget_id]).rows())

    def record(
        self, spender_id: str, day: date, amount: Amount, model_version: str | None = None, *, is_settled: bool
    ) -> None:
        row = {"spender_id": spender_id, "spent_on": day, "is_settled": is_settled, **amount.as_row()}
        row |= {"budget_id": self.budget_id, "model_version": model_version}
        self.warehouse.append(facts.SPENDING, facts.SPENDING.frame([row]))


UNLIMITED_REPLY_TOKENS = 4096
"""What is set aside for a reply that no max_tokens limits."""
_MAY_BE_BILLED = (None, Fault.TIMEOUT, Fault.BAD_RESPONSE, Fault.WRONG_SHAPE)
"""The provider may have done the work, and billed it, without our seeing the figures."""

# A claim costs a commit, and what a killed run had claimed stays spent. So it is neither tiny nor large.
_CALLS_A_CLAIM, _SECONDS_A_CLAIM, _LARGEST_SHARE = 16, 5, 1 / 4
_ONE_CALL = Amount()
_MOST_CALLS_ALONE = 10  # an endpoint may fail or block every call


class _Room(NamedTuple):
    period: str
    unit: str
    limit: float
    left: float


class Spending:
    def __init__(self, budget: Budget, pools: Pools | None = None, ledger: Ledger | None = None) -> None:
        self.budget = budget
        self.pools = pools
        """The limits that this run keeps together with all others."""
        self.calls = 0
        """Requests sent, retries among them. Those of a batch count once it is collected."""
        self.tokens = 0.0
        self.usd = 0.0
        """Like `tokens`, it holds the most that a call could have taken wherever the provider did not say."""
        self._in_flight = 0
        self._promised: list[Amount] = []
        self._waiting: list[asyncio.Future[None]] = []
        self._limits = [each for each in budget.limits() if ledger or each[0] == RUN]
        self._shared_units = {unit for period, unit, _ in self._limits if period != RUN}
        self._ledger = ledger
        self._spender = Spender(NOTHING)
        self._others: dict[str, Amount] | None = None  # as the ledger last stood
        self._earmarked = NOTHING
        self._batches: dict[str, Amount] = {}

    @classmethod
    def under(cls, settings: Settings, home: Path, warehouse: Warehouse, budget_id: str | None = None) -> "Spending":
        """Spending within a study's budgets and pools. With `budget_id`, it goes on from what that budget has spent."""
        ledger = Ledger(warehouse, home, budget_id or f"bud_{secrets.token_hex(ID_BYTES)}")
        spending = cls(settings.budget, Pools(home / "locks", settings.pools, settings.team), ledger)
        if budget_id:
            spending.carry_over(ledger.spent_of_budget())
        return spending

    @property
    def spent(self) -> Amount:
        return Amount(self.calls, self.tokens, self.usd)

    def carry_over(self, spent: Amount) -> None:
        """Counts what is in the ledger already, such as what an earlier attempt at the same run took."""
        self._add(spent)
        self._spender.before = self._spender.before.plus(spent)

    def shortfall(self, needed: Amount) -> tuple[str, float] | None:
        """The first unit in which a budget does not cover this, and how much of it is left."""
        return (short.unit, short.left) if (short := self._short_of(needed)) else None

    @asynccontextmanager
    async def room_for(self, *calls: Amount) -> AsyncIterator[None]:
        """Waits until the budget can finish this group of calls, which are useless apart, beside those under way."""
        whole = total(calls)
        while self._limits and self._promised and self._short_of(total([whole, *self._promised])):
            await self._change()
        self._promised.append(whole)
        try:
            yield
        finally:
            self._promised.remove(whole)
            self._wake()

    async def reserve(self, most: Amount) -> StoppedError | None:
        """Set aside the most that a call could take, or give the reason why it may not be sent."""
        if self._limits and (refusal := await self._wait_for_room(most, claims=True)):
            return refusal
        self._in_flight += 1
        self._add(most)
        return None

    def settle(self, reserved: Amount, taken: Amount) -> None:
        self._in_flight -= 1
        self.calls += taken.calls - reserved.calls
        self.tokens += taken.tokens - reserved.tokens
        self.usd += taken.usd - reserved.usd
        self._wake()

    def begin(self, model_version: str | None) -> None:
        """Reads the day and the others' spending afresh. An entry that is never settled shows that calls were lost."""
        self.write_down()
        if self._ledger and model_version:
            self._spender.model_version = model_version
            self._ledger.record(self._spender.spender_id, self._spender.day, NOTHING, model_version, is_settled=False)

    def write_down(self) -> None:
        """Records what was spent, which gives back the rest of the claim. No call may be in flight."""
        spender, own = self._spender, self.spent.less(self._spender.before)
        if self._ledger and (own.calls or any(spender.claimed) or spender.model_version):
            with suppress(DanError, OSError):  # then the whole claim stays spent
                self._ledger.record(spender.spender_id, spender.day, own, is_settled=not lost_lease())
        self._spender, self._others = Spender(self.spent), None

    async def earmark(self, most: Amount) -> StoppedError | None:
        """Sets aside the most that a request in a batch could take, or gives the reason why it may not be sent."""
        if not (refusal := await self._wait_for_room(most, claims=False)):
            self._earmarked = self._earmarked.plus(most)
        return refusal

    def drop_earmarks(self) -> None:
        self._earmarked = NOTHING

    def open_batch(self, batch_id: str, most: Amount) -> StoppedError | None:
        """Claims its room, unless another run has taken that since it was earmarked."""
        if self._ledger:
            with self._ledger.turn():
                self.write_down()
                if (short := self._short_of(most.less(Amount(0, 1e-6, 1e-9)))) is not None:  # sums round differently
                    return _refusal(short, most)
                self._ledger.record(batch_id, today(), most, is_settled=False)
                self._others = None
        self.count_batch(batch_id, most)
        return None

    def count_batch(self, batch_id: str, most: Amount) -> None:
        """An open batch counts against whichever run waits for it, or each resumed run could open as many again."""
        self._batches[batch_id] = most

    def close_batch(self, batch_id: str, taken: Amount) -> None:
        if self._ledger:
            self._ledger.record(batch_id, today(), taken, is_settled=True)
        self._batches.pop(batch_id, None)
        self._others = None
        self.carry_over(taken)

    async def _wait_for_room(self, most: Amount, *, claims: bool) -> StoppedError | None:
        while True:
            if not self._shared_units or self._spender.day == today():
                if not (self._short_of(most) or (claims and self._claim(most))):
                    return None
                if not self._in_flight:
                    self._others = None  # another run may have given some back
                    if short := self._short_of(most):
                        return _refusal(short, most)
            elif not self._in_flight:
                self.begin(self._spender.model_version)
            if self._in_flight:
                await self._change()  # one may take less than it holds

    def _short_of(self, needed: Amount) -> _Room | None:
        return next((each for each in self._room() if getattr(needed, each.unit) > each.left), None)

    def _room(self) -> list[_Room]:
        """What is left under each limit."""
        used = {RUN: total([self.spent, self._earmarked, *self._batches.values()])}
        if self._ledger and self._shared_units:
            self._others = self._others or self._ledger.spent_beside(self._spender)
            own = self.spent.less(self._spender.before).plus(self._earmarked)
            used |= {period: others.plus(own) for period, others in self._others.items()}
        return [
            _Room(period, unit, limit, max(0, limit - getattr(used[period], unit)))
            for period, unit, limit in self._limits
        ]

    def _claim(self, most: Amount) -> _Room | None:
        """Sees to it that the ledger shows this call before it is sent."""
        spender = self._spender
        own = self.spent.less(spender.before)
        needed = own.plus(most)
        if not self._ledger or all(getattr(needed, u) <= getattr(spender.claimed, u) for _, u, _ in self._limits):
            return None
        with self._ledger.turn():
            self._others = None
            if short := self._short_of(most):
                return short
            pace = _SECONDS_A_CLAIM / max(_SECONDS_A_CLAIM, time.monotonic() - spender.started)
            ahead = {u: max(_CALLS_A_CLAIM * getattr(most, u), pace * getattr(own, u)) for u in Amount._fields}
            for _, unit, _, left in self._room():
                ahead[unit] = min(ahead[unit], _LARGEST_SHARE * (left - getattr(most, unit)))
            claim = needed.plus(Amount(int(ahead["calls"]), ahead["tokens"], ahead["usd"]))
            self._ledger.record(spender.spender_id, spender.day, claim, is_settled=False)
            spender.claimed = claim
        return None

    async def _change(self) -> None:
        self._waiting.append(waiter := asyncio.get_running_loop().create_future())
        await waiter

    def _wake(self) -> None:
        while self._waiting:
            if not (waiter := self._waiting.pop(0)).done():
                waiter.set_result(None)

    def _add(self, amount: Amount) -> None:
        self.calls += amount.calls
        self.tokens += amount.tokens
        self.usd += amount.usd


def _refusal(short: _Room, most: Amount) -> StoppedError:
    period, unit, limit, left = short
    cause = f"{'today' if period == DAY else f'this {period}'}'s budget of {limit:,} {unit} is spent"
    if left:
        cause += f" ({shown(left, unit)} left, and the next call could take {shown(getattr(most, unit), unit)})"
    if period == RUN:
        return BudgetSpentError(cause, "run the same command to spend another, or raise budget in dan.yaml")
    when = "after midnight UTC" if period == DAY else "next month"
    return BudgetSpentError(cause, f"run the same command {when}, or raise budget.per_{period} in dan.yaml")


class Meter:
    """Sizes one endpoint's calls in the budget's units."""

    def __init__(self, name: str, endpoint: Endpoint, budget: Budget) -> None:
        self.is_needed = budget.counts("tokens", "usd")
        price = price_of(endpoint) if budget.counts("usd") else Price(input=0, output=0)
        if price is None:
            remedy = f"give {name}.price as {{input: 3, output: 15}}, in dollars for a million tokens"
            raise InputError(f"budget.usd cannot be kept, because the price of {name} is unknown", remedy)
        self._price = price
        # A gateway can add a prompt of its own, and some models think beyond max_tokens.
        self._surplus_in = self._surplus_out = 0
        self._calls_alone = _MOST_CALLS_ALONE if self.is_needed else 0
        self._alone = asyncio.Lock()

    def turn(self) -> AbstractAsyncContextManager[None]:
        """Admits one call at a time until an answer has shown the surplus, by which all in flight would overspend."""
        return self._turn_alone() if self._calls_alone > 0 else nullcontext()

    @asynccontextmanager
    async def _turn_alone(self) -> AsyncIterator[None]:
        async with self._alone:
            if self._calls_alone > 0:
                yield
                return
        yield

    def most(self, request: Request) -> Amount:
        if not self.is_needed:
            return _ONE_CALL
        sent = most_input_tokens(request) + self._surplus_in
        received = (request.max_tokens or UNLIMITED_REPLY_TOKENS) + self._surplus_out
        return Amount(1, sent + received, self._price.of(sent, received))

    def taken(self, request: Request, outcome: Outcome, reserved: Amount) -> Amount:
        sent, received = outcome.input_tokens, outcome.output_tokens
        shows_nothing = not received and (outcome.fault or outcome.status.is_blocked)
        self._calls_alone = self._calls_alone - 1 if shows_nothing else 0
        if sent is None or received is None:
            was_sent = outcome.fault is not Fault.UNREACHABLE
            return reserved if outcome.fault in _MAY_BE_BILLED else Amount(calls=int(was_sent))
        if self.is_needed:
            self._surplus_in = max(self._surplus_in, sent - most_input_tokens(request))
            self._surplus_out = max(self._surplus_out, received - (request.max_tokens or UNLIMITED_REPLY_TOKENS))
        return Amount(
            1, sent + received, self._price.of(sent, received) if outcome.cost_usd is None else outcome.cost_usd
        )
