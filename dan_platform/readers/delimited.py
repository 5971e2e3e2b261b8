"""CSV and TSV, streamed. A row whose cells may have slipped into the wrong columns is never accepted."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from dan_platform.domain.errors import InputError
from dan_platform.readers import records as limits
from dan_platform.readers.cells import Row, is_blank
from dan_platform.readers.decoding import bounded_lines, check_rows_first, open_data
from dan_platform.readers.headers import Header, Matcher, data_rows
from dan_platform.readers.read_report import ReadReport, RowError
from dan_platform.readers.records import ReadOptions

_NONE = "\0"  # the csv module needs a separator, and text with this one is refused in any case
_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "none": _NONE}
_DESCRIPTIONS = {mark: f"CSV with {name} separators" for name, mark in _NAMES.items()}
_DESCRIPTIONS |= {",": "CSV", "\t": "TSV", _NONE: "CSV"}
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t ]*\n', re.IGNORECASE)
_SAMPLE_CHARACTERS = 1 << 18
_TOO_WIDE = RowError(
    "more cells than the header has names",
    "put text that holds the separator in double quotes, or pass --delimiter (none, for a lone column)",
)
_TOO_LONG = RowError(
    f"a cell is over the limit of {limits.TEXT_CHARACTERS:,} characters", "shorten it, or close its quote"
)
_BAD_QUOTE = RowError(
    "a quote is not closed, or has text after it",
    'put the whole cell in double quotes, and write each quote inside it as ""',
)
_BROKEN = RowError(
    "fewer cells than the header, as when a line break is not quoted",
    "put text with line breaks in double quotes, and give every row all its separators",
)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    padded: bool = False

    def rows(self, lines: Iterable[str], strict: bool = True) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.padded, strict=strict)

    def top(self, sample: str, count: int = limits.TITLE_ROWS + 1) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # reported with its row when the file is read in full
            rows.extend(islice(self.rows(io.StringIO(sample), strict=False), count))
        return rows


def sep_line(sample: str) -> str | None:
    """The separator that a first line such as `sep=;` states for Excel."""
    return found[1] if (found := _SEP_LINE.match(sample)) else None


def delimited_rows(path: Path, usual: str, options: ReadOptions, matcher: Matcher, report: ReadReport) -> Iterator[Row]:
    """The rows of the table. `usual` is the separator that is tried first."""
    # The limit is shared by the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    with open_data(path, options.encoding, report) as stream:
        sample = stream.read(_SAMPLE_CHARACTERS)
        stream.seek(0)
        stated = _parse_option(options.delimiter) if options.delimiter else sep_line(sample)
        dialect, header = _find_dialect(sample, stated, usual, matcher, report)
        report.file_format = _DESCRIPTIONS.get(dialect.delimiter, "CSV with custom separators")
        matcher.accept(header.match, header.cells, f"row {header.number}")
        check_rows_first(stream, lambda lines: _count(dialect.rows(lines, strict=False)) - header.number, report)
        yield from _aligned(data_rows(_parse(stream, dialect, report), header, report), header, report)


def _find_dialect(
    sample: str, stated: str | None, usual: str, matcher: Matcher, report: ReadReport
) -> tuple[Dialect, Header]:
    """The dialect under which the header names the most fields."""
    dialects = [Dialect(mark) for mark in ([stated] if stated else dict.fromkeys([usual, *",;\t|"]))]
    found = [(dialect, header) for dialect in dialects if (header := matcher.find_header(dialect.top(sample)))]
    if not found:
        error = matcher.no_header([row for dialect in dialects for row in dialect.top(sample)])
        raise InputError(error.cause, f"{error.remedy} (the file needs a header row, and may need --delimiter)")
    dialect, header = max(found, key=lambda pair: (len(pair[1].match.positions), len(pair[1].cells)))
    later = [str(cell) for cell in header.cells[1:] if cell]
    if later and all(cell[0] == " " for cell in later) and str(header.cells[0])[:1] != " ":
        report.note("spaces after separators were skipped, since the header has them too")
        padded = Dialect(dialect.delimiter, padded=True)
        return padded, matcher.find_header(padded.top(sample)) or header
    if len(header.cells) == 1 and not stated and dialect.delimiter == ",":
        # Where the separator is a semicolon, a spreadsheet leaves the commas of a lone column unquoted.
        surplus = [cell for row in dialect.top(sample, limits.ROWS)[header.number :] for cell in row[1:]]
        if surplus and all(cell.startswith(" ") for cell in surplus):
            report.note("the file has one column, so its commas were read as part of the text")
            return Dialect(_NONE), header
    return dialect, header


def _parse_option(given: str) -> str:
    delimiter = _NAMES.get(given.lower(), "\t" if given == r"\t" else given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise InputError("--delimiter is not a separator", f"give one character, or {', '.join(_NAMES)}")
    return delimiter


def _count(rows: Iterator[list[str]]) -> int:
    with suppress(csv.Error):  # reported with its row when the file is read in full
        return sum(1 for _ in rows)
    return 0


def _lines(stream: TextIO) -> Iterator[str]:
    for line in bounded_lines(stream):
        if len(line) == limits.LINE_CHARACTERS:
            raise csv.Error("line over the limit")
        yield line


def _parse(stream: TextIO, dialect: Dialect, report: ReadReport) -> Iterator[list[str]]:
    number = 1
    try:
        for cells in dialect.rows(_lines(stream)):
            yield cells
            number += 1
    except csv.Error as error:
        # No later row can be trusted, but the faults before this one are still worth listing.
        report.reject(f"row {number}", _TOO_LONG if "limit" in str(error) else _BAD_QUOTE)
        report.settle()


def _aligned(rows: Iterable[tuple[str, Sequence[object]]], header: Header, report: ReadReport) -> Iterator[Row]:
    """The rows whose cells surely stand under their own headers. The others are rejected."""
    width, full = header.width, len(header.cells)
    padded: list[str] = []
    lengths: set[int] = set()
    short_place, short_separators = "", 0
    for place, cells in rows:
        lengths.add(len(cells))
        if len(cells) > width and not all(map(is_blank, cells[width:])):
            report.reject(place, _TOO_WIDE)
            continue
        if len(cells) > full:
            padded.append(place)
        # The pieces of a row that a line break cut up have exactly one row's separators between them.
        if short_place and short_separators + len(cells) == full:
            report.reject(short_place, _BROKEN)
            short_place = ""
            continue
        if len(cells) >= width:
            short_place = ""
        else:
            report.note("fewer cells than the header; the rest were read as blank", place)
            if not short_place or short_separators + len(cells) > full:
                short_place, short_separators = place, 0
            short_separators += len(cells) - 1
        yield place, header.pick(cells)
    # Some programs end every row with a separator. In only some rows, it means that a cell was split.
    if len(lengths) > 1 or len(padded) == 1:
        for place in padded:
            report.reject(place, _TOO_WIDE)
