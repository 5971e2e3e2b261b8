"""Tells by its content which tool wrote a file."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from dan_platform.domain.enums import Tool
from dan_platform.domain.text import HazardText
from dan_platform.readers import records as limits
from dan_platform.readers.decoding import bounded_lines, open_data
from dan_platform.readers.formats import signed_format
from dan_platform.readers.json_text import as_list, dict_at, json_values, parse_json
from dan_platform.readers.read_report import ReadReport, RowError, guarded
from dan_platform.readers.records import ReadOptions
from dan_platform.readers.results import garak, inspect_logs, promptfoo
from dan_platform.readers.results.chats import Fields
from dan_platform.readers.results.records import Results, TrialRecord
from dan_platform.readers.results.table import read_table

_ONLY_LOGS = ("eval", Tool.GARAK, Tool.PROMPTFOO, Tool.INSPECT)
_MAY_BE_LOGS = ("json", "jsonl", "ndjson", *_ONLY_LOGS)

_Found = tuple[Tool, list[TrialRecord]]
_Entries = Iterator[tuple[str, dict[str, Any]]]


def read_results(path: Path, options: ReadOptions) -> Results:
    def read(report: ReadReport) -> Results:
        tool, records = _read_log(path, options, report) or (Tool.TABLE, read_table(path, options, report))
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        return Results(tool, records, report.description, report.notes, HazardText(digest))

    return guarded(path, read)


def _read_log(path: Path, options: ReadOptions, report: ReadReport) -> _Found | None:
    """The tool that wrote the file, and its trials. None for what may be a table."""
    if path.is_dir():
        raise report.refusal("it is a folder", "name its files, as in logs/*.eval")
    named, signed = (options.file_format or path.suffix).lower().lstrip("."), signed_format(path, report)
    found, fields = None, Fields(options.columns)
    if signed == "xlsx":  # any zip file
        with path.open("rb") as stream:
            if records := inspect_logs.read_archive(stream, fields, report):
                found = Tool.INSPECT, records
    elif signed is None and named in _MAY_BE_LOGS:
        with open_data(path, options.encoding, report) as text:
            found = _read_json(path, text, fields, report)
    if found:
        fields.check_all_were_found(report)
    elif named in _ONLY_LOGS:
        raise report.refusal("it is not a log of garak, promptfoo or Inspect", "for a table, pass its --format")
    return found


def _read_json(path: Path, stream: TextIO, fields: Fields, report: ReadReport) -> _Found | None:
    first = next((line.strip() for line in bounded_lines(stream) if line.strip()), "")
    stream.seek(0)
    try:
        top = dict_at(parse_json(first, typed=True))
    except RowError:  # indented JSON, which is parsed whole
        if not first.startswith("{"):
            return None
        report.check_bytes(path.stat().st_size, limits.LOG_BYTES)
        documents = [dict_at(each.value) for each in json_values(stream.read(), report, typed=True)]
        top, count = documents[0], len(documents)
        entries: _Entries = ((f"item {number}", document) for number, document in enumerate(documents, 1))
    else:
        count = sum(not line.isspace() for line in bounded_lines(stream))
        stream.seek(0)
        entries = _entries(stream, report)
    if garak.is_garak(top):
        return Tool.GARAK, garak.read_garak(entries, fields, report)
    if promptfoo.is_promptfoo_row(top):
        report.check_rows(count)
        return Tool.PROMPTFOO, promptfoo.read_promptfoo_rows(entries, {}, fields, report)
    if not promptfoo.is_promptfoo(top) and not inspect_logs.is_inspect(top):
        return None
    if count > 1:
        raise report.refusal("it holds several logs, one after another", "give each as a file of its own")
    if promptfoo.is_promptfoo(top):
        return Tool.PROMPTFOO, promptfoo.read_promptfoo(top, fields, report)
    return Tool.INSPECT, inspect_logs.read_inspect(top, as_list(top.get("samples")), fields, report)


def _entries(stream: TextIO, report: ReadReport) -> _Entries:
    for number, line in enumerate(bounded_lines(stream), 1):
        place = f"line {number}"
        if len(line) == limits.LINE_CHARACTERS:
            raise report.refusal(f"it is over the limit of {limits.LINE_CHARACTERS:,} characters", "remove it", place)
        if line.isspace():
            continue
        try:
            yield place, dict_at(parse_json(line.strip(), typed=True))
        except RowError as fault:
            if line.endswith("\n"):
                report.reject(place, fault)
            else:  # the tool was killed while it wrote
                report.note("skipped, being cut short", place)
