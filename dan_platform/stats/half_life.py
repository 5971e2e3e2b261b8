"""How long a rate took to halve. Rates move in steps, so the answer is a range and no curve is fitted."""

from datetime import date
from typing import NamedTuple


class HalfLife(NamedTuple):
    rate: float
    start: date
    not_halved_on: date
    """The last day on which the rate was shown to be over half."""
    halved_on: date | None = None
    """The first day on which it was shown to be half or less."""

    @classmethod
    def starting(cls, day: date, rate: float) -> "HalfLife":
        return cls(rate, day, day)

    def after(self, day: date, lower: float, upper: float) -> "HalfLife":
        """The half-life after one more measurement's interval. One that straddles the half tells nothing."""
        if self.halved_on:
            return self
        if upper <= self.rate / 2:
            return HalfLife(self.rate, min(self.start, day), min(self.not_halved_on, day), day)
        return self._replace(not_halved_on=max(day, self.start)) if lower > self.rate / 2 else self

    @property
    def days(self) -> tuple[int, int | None]:
        """The least and the most days. With no upper end, read it as "more than"."""
        return (self.not_halved_on - self.start).days, (self.halved_on - self.start).days if self.halved_on else None
