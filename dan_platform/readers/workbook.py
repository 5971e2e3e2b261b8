"""Excel workbooks: the one sheet that has our header."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.cell import column_index_from_string

from dan_platform.readers import records as limits
from dan_platform.readers.cells import Row, is_blank
from dan_platform.readers.headers import Header, Matcher, data_rows
from dan_platform.readers.read_report import ReadReport, Unreadable

_Merges = dict[int, dict[int, int]]  # first row -> column -> last row

_CELL_CHARACTERS = 32_767
_CHUNK = 1 << 20
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_MERGE = re.compile(rb"mergeCell ref=\"([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})\"")
_ERROR = Unreadable("is a spreadsheet error", "restore it, stored as text")
_UNSAVED = Unreadable("is a formula with no saved value", "store it as text, or save the workbook in Excel")
_CUT = Unreadable(
    f"has the {_CELL_CHARACTERS:,} characters at which Excel cuts text off", "use CSV or JSON for long text"
)


def workbook_rows(path: Path, sheet_name: str | None, matcher: Matcher, report: ReadReport) -> Iterator[Row]:
    with ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(path))
        _check_archive(archive, path, report)

        @cache
        def sheets(values: bool) -> list[Any]:
            # A stream, because openpyxl judges a path by its extension.
            stream = stack.enter_context(path.open("rb"))
            book = openpyxl.load_workbook(stream, read_only=True, data_only=values, keep_links=False)
            return list(stack.enter_context(closing(book)).worksheets)

        def saved_rows(index: int) -> Iterator[Sequence[Any]]:
            yield from _raw_rows(sheets(values=True)[index], report)  # opened only if a formula is met

        def rows(index: int) -> Iterator[list[object]]:
            return _values(_raw_rows(sheets(values=False)[index], report), saved_rows(index))

        formulas = sheets(values=False)
        tops = {at: list(islice(rows(at), limits.TITLE_ROWS + 1)) for at in _candidates(formulas, sheet_name, report)}
        index, header = _choose(tops, matcher, report)
        report.file_format = f"Excel workbook, sheet {index + 1}"
        for other in range(len(formulas)):
            if other != index:
                report.note("not read", f"sheet {other + 1}")
        matcher.accept(header.match, header.cells, f"row {header.number}")
        row_count, merges = _scan(archive, formulas[index], header)
        report.check_rows(row_count - header.number)
        width = header.width
        for place, cells in data_rows(_filled(rows(index), merges), header, report):
            if not all(map(is_blank, cells[width:])):
                report.note("cells to the right of the table were not read", place)
            if not all(map(is_blank, cells[:width])):
                yield place, header.pick(cells)


def _check_archive(archive: zipfile.ZipFile, path: Path, report: ReadReport) -> None:
    if not any(name.startswith("xl/") and name.endswith(".xml") for name in archive.namelist()):
        raise report.refusal("it is a zip archive, but not an xlsx workbook", "unpack it, or save it as xlsx")
    # zipfile never unpacks more than a member declares, so the declared sizes can be trusted.
    allowed = min(limits.FILE_BYTES, max(limits.FREE_EXPANSION_BYTES, limits.EXPANSION * path.stat().st_size))
    if sum(member.file_size for member in archive.infolist()) > allowed:
        raise report.refusal("it unpacks to far more than a real workbook does", "save the sheet as CSV")


def _candidates(sheets: Sequence[Any], name: str | None, report: ReadReport) -> list[int]:
    if name is None:
        return [index for index, sheet in enumerate(sheets) if sheet.sheet_state == "visible"]
    for names in ([sheet.title for sheet in sheets], map(str, range(1, len(sheets) + 1))):
        for index, title in enumerate(names):
            if title.strip().casefold() == name.strip().casefold():
                return [index]
    remedy = f"give a sheet's name, or its number from 1 to {len(sheets)}"
    raise report.refusal("no sheet has the name given in --sheet", remedy)


def _choose(tops: dict[int, list[list[object]]], matcher: Matcher, report: ReadReport) -> tuple[int, Header]:
    found = [(index, header) for index, top in tops.items() if (header := matcher.find_header(top))]
    if not found:
        raise matcher.no_header([row for top in tops.values() for row in top])
    if len(found) > 1:
        numbers = ", ".join(str(index + 1) for index, _ in found[:10])
        raise report.refusal(f"sheets {numbers} each hold {matcher.shape.noun}", "choose one with --sheet")
    return found[0]


def _raw_rows(sheet: Any, report: ReadReport) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some programs state too small a range, which would drop rows
    count = 0
    for cells in sheet.iter_rows():
        count += len(cells)
        if count > limits.SHEET_CELLS:
            raise report.refusal(
                f"a sheet is over the limit of {limits.SHEET_CELLS:,} cells", "delete its unused columns"
            )
        yield cells


def _values(rows: Iterator[Sequence[Any]], saved: Iterator[Sequence[Any]]) -> Iterator[list[object]]:
    """Each row's values. It takes both readings, since a formula's result that was never saved looks like a blank."""
    numbered = enumerate(saved)
    for number, cells in enumerate(rows):
        values = [_value(cell) for cell in cells]
        if formulas := [at for at, cell in enumerate(cells) if cell.data_type == "f"]:
            results = next(row for at, row in numbered if at == number)
            for at in formulas:
                unsaved = results[at].value is None and results[at].data_type != "str"
                values[at] = _UNSAVED if unsaved else _value(results[at])
        yield values


def _value(cell: Any) -> object:
    value = cell.value
    if cell.data_type == "e":
        return None if value == "#N/A" else _ERROR
    if not isinstance(value, str):
        return value
    if len(value) == _CELL_CHARACTERS:
        return _CUT
    return _CONTROL_ESCAPE.sub(lambda found: chr(int(found[1], 16)), value) if "_x" in value else value


def _scan(archive: zipfile.ZipFile, sheet: Any, header: Header) -> tuple[int, _Merges]:
    """The sheet's number of rows, perhaps short by a few, and its merges. openpyxl would load every cell for them."""
    merges: _Merges = {}
    row_count, tail = 0, b""
    with archive.open(sheet._worksheet_path) as stream:
        while chunk := stream.read(_CHUNK):
            row_count += chunk.count(b"</row>")
            for letters, first, last in _MERGE.findall(tail + chunk):
                column = column_index_from_string(letters.decode()) - 1
                if int(first) > header.number and column in header.match.positions.values():
                    merges.setdefault(int(first), {})[column] = int(last)
            tail = chunk[-100:]
    return row_count, merges


def _filled(rows: Iterator[list[object]], merges: _Merges) -> Iterator[list[object]]:
    """The rows, with a cell that is merged down several of them, such as a category, in each."""
    running: dict[int, tuple[int, object]] = {}
    for number, cells in enumerate(rows, 1):
        for column, last in merges.get(number, {}).items():
            running[column] = (last, cells[column] if column < len(cells) else None)
        if running and not all(map(is_blank, cells)):
            for column, (last, value) in running.items():
                if number <= last:
                    cells.extend([None] * (column + 1 - len(cells)))
                    cells[column] = value
        yield cells
