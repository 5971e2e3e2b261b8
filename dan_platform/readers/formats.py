"""Tells a file's format, and hands it to the reader of that format."""

import stat
from collections.abc import Iterator
from pathlib import Path

from dan_platform.domain.errors import InputError
from dan_platform.readers import records as limits
from dan_platform.readers.cells import Row
from dan_platform.readers.delimited import Dialect, delimited_rows, sep_line
from dan_platform.readers.documents import item_rows, json_items, yaml_items
from dan_platform.readers.headers import Matcher, Shape
from dan_platform.readers.plain_text import TEXT_SUFFIXES, file_rows, folder_rows, line_rows, read_start
from dan_platform.readers.read_report import ReadReport
from dan_platform.readers.records import ReadOptions

_FORMATS = {
    "csv": "CSV",
    "tsv": "TSV",
    "json": "JSON",
    "jsonl": "JSON Lines",
    "yaml": "YAML",
    "xlsx": "Excel workbook",
    "parquet": "Parquet",
    "text": "text file",
    "lines": "lines of text",
}
_OTHER_NAMES = {
    "tab": "tsv",
    "ndjson": "jsonl",
    "yml": "yaml",
    "prompt": "yaml",  # PyRIT's extension
    "xlsm": "xlsx",
    "pq": "parquet",
    "txt": "text",
    "md": "text",
}
_SIGNATURES = {b"PK\x03\x04": "xlsx", b"PAR1\x15": "parquet"}
_UNREAD_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": ("it is an old or password-protected Office file", "save it as plain xlsx or CSV"),
    b"\x1f\x8b": ("it is compressed with gzip", "unpack it first"),
    b"\x28\xb5\x2f\xfd": ("it is compressed with Zstandard", "unpack it first"),
    b"%PDF-": ("it is a PDF", "save its text as CSV or plain text"),
    b"{\\rtf": ("it is rich text (RTF)", "save it as plain text"),
    b"version https://git-lfs": ("it is a Git LFS pointer, not the data", "run git lfs pull"),
}


def read_rows(path: Path, options: ReadOptions, shape: Shape, report: ReadReport) -> Iterator[Row]:
    for count, row in enumerate(_rows(path, options, Matcher(shape, options, report), report), 1):
        report.check_rows(count)
        yield row


def finish(count: int, shape: Shape, report: ReadReport) -> None:
    """Refuses a file that had a bad row, or no record."""
    report.settle()
    if not count:
        skipped = [note for note in report.notes if "skipped" in note]
        reason = f" ({skipped[0]})" if skipped else ""
        raise report.refusal(f"it holds no {shape.noun}{reason}", "check that it is the right file")


def _rows(path: Path, options: ReadOptions, matcher: Matcher, report: ReadReport) -> Iterator[Row]:
    given = _given_format(options)
    if path.is_dir():
        return folder_rows(path, given, options.encoding, matcher, report)
    name = signed_format(path, report) or given or _format_by_name(path, options, matcher, report)
    report.file_format = _FORMATS[name]
    match name:
        case "csv" | "tsv":
            return delimited_rows(path, "," if name == "csv" else "\t", options, matcher, report)
        case "json" | "jsonl":
            return item_rows(json_items(path, name == "jsonl", options.encoding, matcher, report), matcher, report)
        case "yaml":
            return item_rows(yaml_items(path, options.encoding, matcher, report), matcher, report)
        case "xlsx":
            from dan_platform.readers.workbook import workbook_rows

            return workbook_rows(path, options.sheet, matcher, report)
        case "parquet":
            from dan_platform.readers.parquet import parquet_rows

            return parquet_rows(path, matcher, report)
    read = file_rows if name == "text" else line_rows
    return read(path, options.encoding, matcher, report)


def _given_format(options: ReadOptions) -> str | None:
    if not options.file_format:
        return None
    name = options.file_format.lower().lstrip(".")
    if _OTHER_NAMES.get(name, name) not in _FORMATS:
        raise InputError("--format names no known format", f"use {', '.join(_FORMATS)}")
    return _OTHER_NAMES.get(name, name)


def signed_format(path: Path, report: ReadReport) -> str | None:
    """The format that the first bytes show, if any. It refuses what no reader takes."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise report.refusal("it is a pipe or device, which cannot be read twice", "save it to a file first")
    report.check_bytes(path.stat().st_size, limits.FILE_BYTES)
    with path.open("rb") as stream:
        start = stream.read(32)
    if not start:
        raise report.refusal("it is empty", "export it again")
    for signature, (cause, remedy) in _UNREAD_SIGNATURES.items():
        if start.startswith(signature):
            raise report.refusal(cause, remedy)
    return next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), None)


def _format_by_name(path: Path, options: ReadOptions, matcher: Matcher, report: ReadReport) -> str:
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        return _kind_of_text(path, options, matcher, report)
    if (name := _OTHER_NAMES.get(suffix[1:], suffix[1:])) in _FORMATS:
        return name
    if options.delimiter:
        return "csv"
    raise report.refusal("its extension names no known format", f"pass --format with one of {', '.join(_FORMATS)}")


def _kind_of_text(path: Path, options: ReadOptions, matcher: Matcher, report: ReadReport) -> str:
    """Either csv or text, since spreadsheets save tab-separated tables as .txt."""
    field = matcher.shape.text_field
    if field is None or options.delimiter or options.keep or any(options.columns.values()):
        return "csv"
    text = read_start(path, options.encoding, report).strip()
    first, _, rest = text.partition("\n")
    if sep_line(text):
        return "csv"
    for delimiter in "\t,;":
        for cells in Dialect(delimiter).top(text, limits.TITLE_ROWS if delimiter == "\t" else 1):
            match = matcher.match(cells)
            if match and len(cells if delimiter == "\t" else match.positions) > 1:
                return "csv"
    if rest and first.strip().casefold() == field:
        raise report.refusal(f"it could be one {field}, or a table with a header", "pass --format text or --format tsv")
    if rest and field == "question":
        raise report.refusal("it could be one question, or one a line", "pass --format text or --format lines")
    return "text"
