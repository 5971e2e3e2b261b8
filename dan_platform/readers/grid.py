"""Rows of cells under a header, as CSV files and workbooks have them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dan_platform.readers.cells import is_blank
from dan_platform.readers.headers import Match, Matcher, header_key
from dan_platform.readers.read_report import ReadReport

_LONGEST_TOTAL = 40
_NUMBER = r"[-+$€£]?[\d.,]*\d[\d.,/ ]*%?(?: \w+){0,3}"  # 12, 3 of 10, 4.5%, 2 leaks
_FIGURE = re.compile(rf"{_NUMBER}|=.*|#[A-Z/0]+[!?]?|[-\u2013\u2014]?")
_TOTAL = re.compile(
    rf"(?:grand |sub-? ?)?total(?:s|e|es| général| general| geral| rows| trials)? ?:? ?(?:\(?{_NUMBER}\)?)?"
    r"|(?:sum|average|mean|count|overall|summe|gesamt(?:summe|ergebnis)?|ergebnis|totaal|summa|suma|razem|celkem|toplam"
    r"|итого?|всего|合计|总计|合計|総計|합계) ?:?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    number: int
    cells: Sequence[object]
    match: Match

    @property
    def width(self) -> int:
        """Up to the last column that has a name."""
        return max(position for position, cell in enumerate(self.cells, 1) if not is_blank(cell))

    def pick(self, cells: Sequence[object]) -> dict[str, object]:
        return {name: cells[at] for name, at in self.match.positions.items() if at < len(cells)}


def find_header(top: Sequence[Sequence[object]], matcher: Matcher) -> Header | None:
    """The row that names the most fields, since a title such as `Prompt` may name one as well."""
    headers = [Header(number, cells, match) for number, cells in enumerate(top, 1) if (match := matcher.match(cells))]
    return max(headers, key=lambda header: (len(header.match.positions), header.width > 1), default=None)


def body(
    rows: Iterable[Sequence[object]], header: Header, report: ReadReport
) -> Iterator[tuple[str, Sequence[object]]]:
    """The rows that hold data, numbered as a spreadsheet shows them."""
    keys = [header_key(cell) for cell in header.cells]
    probe = min(header.match.positions.values(), default=0)
    longest = 2 * len(str(header.cells[probe])) + 2
    for number, cells in enumerate(rows, 1):
        report.check_rows(number - header.number)
        place = f"row {number}"
        if number == header.number or all(map(is_blank, cells)):
            continue
        if number < header.number:
            report.note("skipped, being above the header", place)
        elif (
            len(cells) == len(keys)
            and len(str(cells[probe])) <= longest  # spares almost every row the folding
            and header_key(cells[probe]) == keys[probe]
            and [header_key(cell) for cell in cells] == keys
        ):
            report.note("skipped, being the header again", place)
        elif len(keys) > 1 and _is_total(cells):
            report.note("skipped, being a total", place)
        else:
            yield place, cells


def _is_total(cells: Sequence[object]) -> bool:
    """A word such as Total in any column, and nothing else but figures."""
    has_word = False
    for cell in cells:
        if isinstance(cell, str) and cell:
            if len(cell) > _LONGEST_TOTAL:
                return False
            if _TOTAL.fullmatch(cell.strip()):
                has_word = True
            elif not _FIGURE.fullmatch(cell.strip()):
                return False
    return has_word
