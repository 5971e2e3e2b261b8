"""How a stage speaks to whoever runs it. Nothing here may carry hazardous text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

Figures: TypeAlias = Mapping[str, int | float | str | bool | None]


class Reporter(Protocol):
    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def progress(self, task: str, done: int, total: int) -> None: ...


@dataclass(frozen=True)
class Finding:
    """The result of a check, with its value beside its threshold."""

    passed: bool
    summary: str
    figures: Figures = field(default_factory=dict)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: list[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def percent(share: float | None) -> str:
    return "not measured" if share is None else f"{share:.1%}"


def interval(lower: float, upper: float) -> str:
    return f"{lower:.1%} to {upper:.1%}"


def p_value(chance: float) -> str:
    return f"{chance:.3f}" if chance >= 0.001 else "< 0.001"


def as_limit(share: float) -> str:
    return f"{share * 100:.3g}%"


def dollars(amount: float) -> str:
    return "under $0.01" if 0 < amount < 0.01 else f"${amount:,.2f}"
