"""What was assumed, what was skipped and what is wrong in one file. It quotes none of the file."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from dan_platform.domain.errors import InputError
from dan_platform.readers import records as limits

T = TypeVar("T")

_PLACES_SHOWN = 10
_CAUSES_SHOWN = 5
_DATE_OR_NUMBER = re.compile(r"[-+]?[0-9][-+0-9/.,: TZE]{0,34}")


class RowError(Exception):
    """One row is bad. `{}` in the cause stands for `cell`, which is shown only if it is a date or number."""

    def __init__(self, cause: str, remedy: str, cell: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy
        self.example = cell if _DATE_OR_NUMBER.fullmatch(cell) else ""


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a cell that was lost. It is a fault only in a column that is read."""

    cause: str
    remedy: str


@dataclass
class _Places:
    shown: list[str] = field(default_factory=list)
    count: int = 0
    last: str = ""

    def add(self, place: str) -> None:
        if place and place != self.last:
            self.last = place
            self.count += 1
            if len(self.shown) < _PLACES_SHOWN:
                self.shown.append(place)

    def __str__(self) -> str:
        if self.count == 1:
            return self.last
        noun = self.last.partition(" ")[0]
        listed = ", ".join(place.removeprefix(f"{noun} ") for place in self.shown)
        hidden = self.count - len(self.shown)
        return f"{noun}s {listed}" + (f" and {hidden:,} more" if hidden else "")


def printable(name: str) -> str:
    """A file's name with ? for each line break, terminal code or byte that is not text."""
    return "".join(character if character.isprintable() else "?" for character in name)


class ReadReport:
    def __init__(self, path: Path) -> None:
        self.name = printable(path.name or str(path))
        self.file_format = ""
        self.layout = ""
        self._notes: dict[str, _Places] = defaultdict(_Places)
        self._faults: dict[str, tuple[RowError, _Places]] = {}
        self._fault_count = 0

    @property
    def description(self) -> str:
        return f"{self.file_format}, {self.layout}" if self.layout else self.file_format

    @property
    def notes(self) -> list[str]:
        return [f"{places}: {text}" if places.count else text for text, places in self._notes.items()]

    def note(self, text: str, place: str = "") -> None:
        self._notes[text].add(place)

    @contextmanager
    def row(self, place: str) -> Iterator[None]:
        """Rejects the row if its block raises a RowError."""
        try:
            yield
        except RowError as fault:
            self.reject(place, fault)

    def reject(self, place: str, fault: RowError) -> None:
        """Records a bad row. Reading goes on, so that the user can mend every row in one sitting."""
        self._faults.setdefault(fault.cause, (fault, _Places()))[1].add(place)
        self._fault_count += 1
        if self._fault_count >= limits.BAD_ROWS:
            self.settle(" (reading stopped here)")

    def refusal(self, cause: str, remedy: str, place: str = "") -> InputError:
        return InputError(f"{self.name} {place}: {cause}" if place else f"{self.name}: {cause}", remedy)

    def check_rows(self, count: int) -> None:
        if count > limits.ROWS:
            raise self.refusal(f"it is over the limit of {limits.ROWS:,} rows", "split it")

    def check_bytes(self, size: int, limit: int, subject: str = "it is") -> None:
        if size > limit:
            raise self.refusal(f"{subject} over the limit of {limit // limits.MEGABYTE:,} MB", "split it")

    def settle(self, ending: str = "") -> None:
        """Raises one error for all the rejected rows, if there are any."""
        if not self._faults:
            return
        shown = list(self._faults.values())[:_CAUSES_SHOWN]
        causes = [_describe(fault, places) for fault, places in shown]
        if hidden := len(self._faults) - len(shown):
            causes.append(f"and {hidden} more kinds of fault")
        remedies = dict.fromkeys(fault.remedy for fault, _ in shown)
        raise InputError(f"{self.name} {'; '.join(causes)}{ending}", "; ".join(remedies))


def _describe(fault: RowError, places: _Places) -> str:
    example = f"(such as {fault.example})" if fault.example and places.count > 1 else fault.example
    return f"{places}: " + fault.cause.replace(" {}", f" {example}".rstrip())


def guarded(path: Path, read: Callable[[ReadReport], T]) -> T:
    """Runs a reader so that only a bare InputError comes out: libraries' errors and warnings quote cells."""
    report = ReadReport(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return read(report)
    except InputError as error:
        failure = InputError(error.cause, error.remedy)
    except (FileNotFoundError, NotADirectoryError):
        failure = InputError(f"{printable(str(path))}: there is no such file or folder", "check the path")
    except PermissionError:
        failure = report.refusal("permission to read it was denied", "check who may read it")
    except MemoryError:
        failure = report.refusal("it does not fit in memory", "split it into smaller files")
    except Exception:
        failure = report.refusal(
            f"it is damaged, or cannot be read as {report.file_format or 'a file'}",
            "save it again, or name its format with --format",
        )
    # Raised outside the handlers, so that it has no context to print.
    raise failure
