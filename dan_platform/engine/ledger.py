"""What all of a study's runs have spent. Room is claimed in writing before it is used, so a kill hides no spending."""

import secrets
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from dan_platform.config.budget import DAY, MONTH
from dan_platform.domain.ids import ID_BYTES
from dan_platform.domain.partition import today
from dan_platform.engine.amounts import NOTHING, Amount, total
from dan_platform.tables import facts
from dan_platform.tables.locks import study_lock
from dan_platform.warehouse import Warehouse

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
class Stretch:
    """Some of one run's calls, all on one day. It is one spender in the ledger."""

    before: Amount
    """What the run had spent by its start."""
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
        """Held from reading what is left until a part of it is claimed."""
        return study_lock(self.home, "budget")

    def spent_beside(self, stretch: Stretch) -> dict[str, Amount]:
        """On its day and in its month, with what others have claimed and not settled."""
        rows = self.warehouse.snapshot().query(_SPENT, [stretch.day, stretch.spender_id]).rows()
        return {
            DAY: total(Amount(*amount) for day, *amount in rows if day == stretch.day),
            MONTH: total(Amount(*amount) for _, *amount in rows),
        }

    def spent_of_budget(self) -> Amount:
        return total(Amount(*row) for row in self.warehouse.snapshot().query(_OF_BUDGET, [self.budget_id]).rows())

    def record(self, spender_id: str, day: date, amount: Amount, *, is_settled: bool) -> None:
        row = {"spender_id": spender_id, "spent_on": day, "is_settled": is_settled, **amount.as_row()}
        row["budget_id"] = self.budget_id
        self.warehouse.append(facts.SPENDING, facts.SPENDING.frame([row]))
