"""Which of a file's columns holds which of our fields, and which rows under the header hold data."""

import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import counted, listed
from dan_platform.readers.cells import is_blank
from dan_platform.readers.read_report import ReadReport, RowError
from dan_platform.readers.records import KEPT, ReadOptions

_LONGEST_HEADER = 300
_COLUMN_NAME = re.compile(r"(?=.{1,40}$)(?!\d)[^\s.,?!\"]+(?:[ .][^\s.,?!\"]+){0,3}")
_LONGEST_UNSPACED = 12  # some scripts write a whole sentence without a space
_NAMES_SHOWN = 20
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
class Layout:
    """A published table, known by its `marks`. Its `headers` serve where our own names are absent.

    `extras` are further columns, read under their own names unless --column sets the field that they serve.
    """

    name: str
    marks: tuple[str, ...]
    headers: Mapping[str, str]
    extras: Mapping[str, str] = field(default_factory=dict)


_OUR_OWN = Layout("", (), {})


@dataclass(frozen=True)
class Shape:
    """What a reader looks for. A table needs one field of each group in `required`."""

    noun: str
    fields: tuple[str, ...]
    required: tuple[tuple[str, ...], ...]
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    layouts: tuple[Layout, ...] = ()
    text_field: str | None = None  # where a bare string or a text file goes


@dataclass(frozen=True)
class Match:
    layout: str
    positions: Mapping[str, int]
    clash: RowError | None


@dataclass(frozen=True)
class Header:
    number: int
    cells: Sequence[object]
    match: Match

    @property
    def width(self) -> int:
        """The number of columns, up to the last that has a name."""
        return max(position for position, cell in enumerate(self.cells, 1) if not is_blank(cell))

    def pick(self, cells: Sequence[object]) -> dict[str, object]:
        return {name: cells[at] for name, at in self.match.positions.items() if at < len(cells)}


def header_key(header: object) -> str:
    """The form in which `First seen`, `first-seen` and `firstSeen` are equal."""
    if not isinstance(header, str | int) or len(str(header)) > _LONGEST_HEADER:
        return ""
    folded = unicodedata.normalize("NFKC", str(header)).casefold()
    return "".join(filter(str.isalnum, folded)) or folded.strip()


def _is_column_name(header: str) -> bool:
    is_short = header.isascii() or len(header) <= _LONGEST_UNSPACED or " " in header or "_" in header
    return is_short and header.isprintable() and _COLUMN_NAME.fullmatch(header) is not None


class Matcher:
    """Finds a shape's fields among headers or keys, under the names that --column and --keep give."""

    def __init__(self, shape: Shape, options: ReadOptions, report: ReadReport) -> None:
        self.shape = shape
        self.kept = {KEPT + name: header_key(name) for name in options.keep}
        self._report = report
        fields = {header_key(name): name for name in shape.fields}
        if any(header_key(name) not in fields for name in options.columns):
            raise InputError(f"--column names a field that {shape.noun} do not have", f"use {', '.join(shape.fields)}")
        self.chosen = {fields[header_key(name)]: header for name, header in options.columns.items()}

    def match(self, headers: Iterable[object]) -> Match | None:
        """The position of each field, or None when these are not the headers of such a table."""
        layout, candidates = self._candidates(list(headers))
        if not candidates or self._lacking(candidates):
            return None
        return Match(layout, {name: found[0] for name, found in candidates.items()}, self._clash(candidates))

    def find_header(self, top: Sequence[Sequence[object]]) -> Header | None:
        """The row that names the most fields, since a title such as `Prompt` may name one as well."""
        headers = [Header(number, cells, match) for number, cells in enumerate(top, 1) if (match := self.match(cells))]
        return max(headers, key=lambda header: (len(header.match.positions), header.width > 1), default=None)

    def accept(self, match: Match, headers: Sequence[object], place: str = "") -> None:
        """Takes this as the header of a whole table."""
        if match.clash:
            raise self._report.refusal(match.clash.cause, match.clash.remedy, place)
        self.check_named(match.positions)
        self._report.layout = match.layout
        read = set(match.positions.values())
        self.note_unread({at: name for at, name in enumerate(headers) if at not in read and not is_blank(name)})

    def no_header(self, rows: Sequence[Sequence[object]], word: str = "column") -> InputError:
        """The refusal of a file without our fields. It names none of the file's headers, which may be text."""
        lacking = min((self._lacking(self._candidates(row)[1]) for row in rows or [()]), key=len)
        lacking = lacking or list(self.shape.fields)
        self.check_named({*self.shape.fields, *self.kept} - set(lacking), word)
        remedy = f"name one so, or say which it is with --column {lacking[0]}=HEADER"
        return self._report.refusal(f"no {word} is named {' or '.join(lacking)}", remedy)

    def check_named(self, found: Container[str], word: str = "column") -> None:
        """Refuses a file that lacks a column which --column or --keep names."""
        lacking = [f"--column {name}=..." for name, header in self.chosen.items() if header and name not in found]
        lacking += [name for name in self.kept if name not in found]
        if lacking:
            cause = f"no {word} has the name given in {lacking[0]}"
            raise self._report.refusal(cause, "check its spelling against the file")

    def note_unread(self, unread: Mapping[int, object], word: str = "column") -> None:
        """Lists the columns, by number unless all look like names: a row of text may have run into the header."""
        names = [str(header).strip() for header in unread.values()]
        if not all(map(_is_column_name, names)):
            names = [f"number {position + 1}" for position in unread] if word == "column" else ["(not shown)"]
        if names:
            hint = "; --keep NAME stores one as an attribute" if self.shape.text_field else ""
            self._report.note(f"{counted(len(unread), word)} not read: {listed(names, _NAMES_SHOWN)}{hint}")

    def _candidates(self, headers: Sequence[object]) -> tuple[str, dict[str, list[int]]]:
        by_key: dict[str, list[int]] = {}
        for position, header in enumerate(headers):
            by_key.setdefault(header_key(header), []).append(position)
        layouts = (known for known in self.shape.layouts if all(header_key(mark) in by_key for mark in known.marks))
        layout = next(layouts, _OUR_OWN)
        found = {
            name: [at for at, header in enumerate(headers) if header == wanted] or by_key.get(header_key(wanted), [])
            for name, wanted in self.chosen.items()
            if header_key(wanted)
        }
        taken = {position for positions in found.values() for position in positions}
        for name in self._unchosen():
            names = [name, *self.shape.synonyms.get(name, ())]
            positions = [at for header in names for at in by_key.get(header_key(header), [])]
            if not positions and name in layout.headers:
                positions = by_key.get(header_key(layout.headers[name]), [])
            found[name] = [at for at in positions if at not in taken]
        for name, served in layout.extras.items():
            if served not in self.chosen:
                found[name] = [at for at in by_key.get(header_key(name), []) if at not in taken]
        found |= {name: by_key.get(key, []) for name, key in self.kept.items()}
        return layout.name, {name: at for name, at in found.items() if at}

    def _unchosen(self) -> list[str]:
        """The fields that --column leaves open. Choosing one of a required group turns its alternatives off."""
        off = {name for group in self.shape.required if any(map(self.chosen.get, group)) for name in group}
        return [name for name in self.shape.fields if name not in off and name not in self.chosen]

    def _lacking(self, candidates: Mapping[str, list[int]]) -> list[str]:
        return [
            next((name for name in group if self.chosen.get(name)), group[0])
            for group in self.shape.required
            if not any(name in candidates for name in group)
        ]

    def _clash(self, candidates: Mapping[str, list[int]]) -> RowError | None:
        for group in (*self.shape.required, *((name,) for name in candidates)):
            positions = sorted(at for name in group for at in candidates.get(name, []))
            if len(positions) > 1:
                return RowError(
                    f"columns {positions[0] + 1} and {positions[1] + 1} could both be {group[0]}",
                    "rename one" + ("" if group[0] in self.kept else f", or choose with --column {group[0]}=HEADER"),
                )
        return None


def data_rows(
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
    """Whether the row has a word such as Total in any column, and nothing else but figures."""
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
