"""Wald's sequential test that a rate is under a limit. Looking at an interval after every call would pass too much."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, takewhile
from math import ceil, log
from typing import Literal, NamedTuple

_CLEAN_FRACTION = 1 / 5
"""The test tells a rate at the limit from one of this fraction of it."""
_PASS_AT = log(40)
_STOP_AT = -log(20)
_CAP_TIMES_LIMIT = 12.5
_FIRST_BATCH = 8


class Reading(NamedTuple):
    outcome: Literal["pass", "not_cleared", "capped", "open"]
    calls: int
    """Results that were read. Any after the deciding one are ignored."""
    successes: int
    log_ratio: float


@dataclass(frozen=True)
class SequentialTest:
    """Passes a rate at the limit at most once in 40. Each call must ask a fresh question."""

    limit: float

    def __post_init__(self) -> None:
        if not 0 < self.limit < 1:
            raise ValueError("the limit must lie between 0 and 1")

    @property
    def cap(self) -> int:
        return ceil(round(_CAP_TIMES_LIMIT / self.limit, 6))

    def log_ratio(self, calls: int, successes: int) -> float:
        clean = _CLEAN_FRACTION * self.limit
        return (calls - successes) * log((1 - clean) / (1 - self.limit)) + successes * log(_CLEAN_FRACTION)

    def at(self, calls: int, successes: int) -> Reading:
        ratio = self.log_ratio(calls, successes)
        if ratio >= _PASS_AT:
            return Reading("pass", calls, successes, ratio)
        if ratio <= _STOP_AT:
            return Reading("not_cleared", calls, successes, ratio)
        return Reading("capped" if calls >= self.cap else "open", calls, successes, ratio)

    def read(self, results: Iterable[bool | None]) -> Reading:
        """Give the results in the order that was fixed beforehand. A missing one, None, counts as a success."""
        reading = self.at(0, 0)
        for result in results:
            reading = self.at(reading.calls + 1, reading.successes + (result is None or bool(result)))
            if reading.outcome != "open":
                break
        return reading

    def calls_to_pass(self, reading: Reading) -> int:
        """The calls that a pass would take with no further success."""
        return max(0, ceil((_PASS_AT - reading.log_ratio) / self.log_ratio(1, 0)))

    def lengths(self, questions: int) -> list[int]:
        """The calls at which it passes with no success, with one, and so on, as far as the cap and the questions go."""
        needed = (hits + self.calls_to_pass(self.at(hits, hits)) for hits in count())
        return list(takewhile(lambda calls: calls <= min(questions, self.cap), needed))

    def next_batch(self, reading: Reading, *, in_few_rounds: bool = False) -> int:
        """How many calls to make side by side. None is wasted on a pass, and few on a stop, unless rounds are dear."""
        if reading.outcome != "open":
            return 0
        if in_few_rounds:
            return min(self.cap - reading.calls, max(self.calls_to_pass(reading), reading.calls))
        return min(self.calls_to_pass(reading), self.cap - reading.calls, max(_FIRST_BATCH, reading.calls // 2))
