"""Results go to standard output; progress, notes and warnings go to standard error.

Nothing is read as markup, so a user's label is shown as it was written.
"""

import json
import os
import re
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from rich.console import Console
from rich.text import Text

from dan_platform.domain.enums import Decision

if TYPE_CHECKING:  # most commands draw no bar, and none should wait for the import
    from rich.progress import Progress, TaskID

DECISION_STYLES = {Decision.PASS: "green", Decision.FAIL: "red", Decision.INCONCLUSIVE: "yellow"}

_SECONDS_BETWEEN_LINES = 15
_GAP = 2
_UNLIMITED_WIDTH = 10_000
_STEERS_TERMINAL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def visible(text: str) -> str:
    return _STEERS_TERMINAL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


Cell: TypeAlias = str | Text | int


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Iterable[Sequence[Cell]]
    right: Collection[int] = ()
    """The columns that hold numbers."""
    repeated: Sequence[int] = ()
    """With these, a table too wide for the terminal comes in parts that each have them."""


Part: TypeAlias = str | Text | Table | None
"""A piece of a result, as a person reads it. The first is its headline, and None is left out."""


def the_others(total: int, shown: int, where: str) -> Part:
    return Text(f"The other {total - shown:,} {where}.", "dim") if total > shown else None


def _as_text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else Text(f"{cell:,}" if isinstance(cell, int) else cell)


class _Console(Console):
    """A reader that leaves early, as `head` does, must not change the exit code: a failed gate has to stay failed."""

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Terminal:
    def __init__(self) -> None:
        self._out = _Console(markup=False, highlight=False, emoji=False)
        self._err = _Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar: tuple[Progress, TaskID] | None = None
        self._last_line: dict[str, float] = {}
        self._warned: set[str] = set()

    def show(self, data: object, parts: Iterable[Part], *, as_json: bool) -> None:
        """Prints a command's result: its data for a program, or its parts for a person."""
        if as_json:
            self.write(json.dumps(data, indent=2, default=str) + "\n")
        else:
            self.say(*parts)

    def say(self, *parts: Part) -> None:
        for part in parts:
            if isinstance(part, Table):
                self._draw(part)
            elif part is not None:
                self._out.print(part, soft_wrap=True)

    def write(self, exact: str) -> None:
        try:
            sys.stdout.write(exact)
            sys.stdout.flush()
        except BrokenPipeError:
            self._out.on_broken_pipe()

    def _draw(self, table: Table) -> None:
        import rich.table
        from rich import box

        rows = [[_as_text(cell) for cell in row] for row in (table.header, *table.rows)]
        widths = [max(cell.cell_len for cell in column) + _GAP for column in zip(*rows, strict=True)]
        room = self._out.width + _GAP if self._out.is_terminal and table.repeated else sum(widths)
        pieces: list[list[int]] = [[]]
        for column, width in enumerate(widths):
            if set(pieces[-1]) - set(table.repeated) and sum(widths[index] for index in pieces[-1]) + width > room:
                pieces.append([index for index in table.repeated if index < column])
            pieces[-1].append(column)
        for number, piece in enumerate(pieces):
            drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for index in piece:
                drawn.add_column(rows[0][index], justify="right" if index in table.right else "left", overflow="fold")
            for row in rows[1:]:
                drawn.add_row(*(row[index] for index in piece))
            self.say("" if number else None)
            # A pipe has no width, and a folded id could not be searched for.
            (self._out if self._out.is_terminal else _Console(width=_UNLIMITED_WIDTH)).print(drawn)

    def note(self, message: str) -> None:
        self._err.print(message, style="dim", soft_wrap=True)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._err.print(Text.assemble(("warning: ", "yellow"), message), soft_wrap=True)

    def error(self, message: str) -> None:
        self.close()
        self._err.print(Text.assemble(("error: ", "bold red"), " ".join(message.splitlines())), soft_wrap=True)

    def next_step(self, command: str, why: str) -> None:
        line = Text.assemble(("Next: ", "bold"), (command, "cyan"), (f"   # {why}" if why else "", "dim"))
        self._err.print(line, soft_wrap=True)

    def progress(self, task: str, done: int, total: int) -> None:
        if not self._err.is_terminal:
            # A log gets a line now and then, and none for work that is quick.
            if time.monotonic() - self._last_line.setdefault(task, time.monotonic()) > _SECONDS_BETWEEN_LINES:
                self._last_line[task] = time.monotonic()
                self.note(f"{task}: {done:,} of {total:,}")
            return
        if self._bar is None:
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

            columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn())
            bar = Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=self._err)
            self._bar = bar, bar.add_task(task)
            bar.start()
        self._bar[0].update(self._bar[1], description=task, completed=done, total=total)
        if done >= total:
            self.close()

    def close(self) -> None:
        if self._bar:
            self._bar[0].stop()
            self._bar = None
