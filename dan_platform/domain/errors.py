"""Errors written for the user. Their messages never hold hazardous text, so they may be shown and logged."""

from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    """It is done, or the gate passed."""
    FAILED = 1
    """The gate, a retest or a check failed."""
    BAD_INPUT = 2
    """The usage, the settings, an input or a key is wrong."""
    INCONCLUSIVE = 3
    """Evidence is lacking, or cannot be trusted."""
    STOPPED = 4
    """A budget, an outage or Ctrl-C left work undone. The same command resumes it."""
    INTERNAL = 5
    """The product has a fault. `dan reveal` shows the detail that the message names."""
    NOT_REPRODUCED = 6
    """`dan gate --recompute` did not reproduce the stored decision."""


class DanError(Exception):
    """Says what happened and where (`cause`), and what to do about it (`remedy`)."""

    exit_code = ExitCode.INTERNAL

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


class InputError(DanError):
    """Bad usage, settings or input."""

    exit_code = ExitCode.BAD_INPUT


class IntegrityError(DanError):
    """Stored data failed a check that later work depends on."""

    exit_code = ExitCode.FAILED


class NotReproducedError(IntegrityError):
    """A stored decision does not follow from its inputs. Its own code tells that from a reproduced fail."""

    exit_code = ExitCode.NOT_REPRODUCED


class StoppedError(DanError):
    """Work is left, and the same command will resume it."""

    exit_code = ExitCode.STOPPED


class BudgetSpentError(StoppedError):
    """The next call would not fit in a budget."""


class DiskFullError(StoppedError):
    """A disk has no room for what must be stored."""


class InterruptedRunError(StoppedError):
    """The user or the system asked for the stop, so nothing more should be started."""


class LeaseLostError(InterruptedRunError):
    """Another machine may be doing this work by now."""


class InternalError(DanError):
    """A fault in the product. The detail is in the vault, because it may quote text."""
