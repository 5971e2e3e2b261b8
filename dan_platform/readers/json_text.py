"""JSON and JSON Lines. Either may turn up under the other's extension."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from dan_platform.readers.read_report import ReadReport, RowError, Unreadable

_TWICE = Unreadable("is given twice", "remove one of the two keys")
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """The object, with a mark under a repeated key. The json module would keep the last value without a word."""
    found: dict[str, object] = {}
    for key, value in pairs:
        found[key] = _TWICE if key in found else value
    return found


# Numbers stay as written, so that an id of 1.10 is not 1.1. NaN is how pandas writes a blank.
_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=str, parse_float=str, parse_constant=lambda _: None)
_TYPED = json.JSONDecoder(parse_constant=lambda _: None)


def parse_json(text: str, *, typed: bool = False) -> object:
    """The one value of the text. `typed` is for what a program wrote: its numbers are numbers."""
    try:
        return (_TYPED if typed else _DECODER).decode(text.removeprefix("\ufeff"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise _fault(error) from None


def dict_at(value: object, *keys: str) -> dict[str, Any]:
    """The object under these nested keys, or an empty one if anything else is there."""
    for key in keys:
        value = dict_at(value).get(key)
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


class Value(NamedTuple):
    value: object
    line: int
    is_one_line: bool


def json_values(text: str, report: ReadReport, *, typed: bool = False) -> Iterator[Value]:
    """The one value of a JSON file, or those that JSON Lines and `jq` write one after another."""
    end, line = 0, 1
    try:
        while found := _NEXT_VALUE.search(text, end):
            line += text.count("\n", end, found.start())
            value, end = (_TYPED if typed else _DECODER).raw_decode(text, found.start())
            breaks = text.count("\n", found.start(), end)
            yield Value(value, line, not breaks)
            line += breaks
    except (json.JSONDecodeError, RecursionError) as error:
        fault = _fault(error)
        place = f"line {error.lineno} column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise report.refusal(fault.cause, fault.remedy, place) from None


def _fault(error: json.JSONDecodeError | RecursionError) -> RowError:
    if isinstance(error, RecursionError):
        return RowError("the JSON is nested too deeply", "write a flat list of records")
    before = error.doc[max(0, error.pos - 200) : error.pos].rstrip()
    after = error.doc[error.pos : error.pos + 200].strip()
    if after.startswith(("//", "/*", "#")):
        return RowError("JSON does not allow comments", "remove the comment")
    if (before.endswith(",") and after[:1] in ("]", "}")) or after == "," or "trailing comma" in error.msg:
        return RowError("JSON does not allow a comma after the last item", "remove the comma")
    if error.msg.startswith("Invalid control"):
        return RowError("a JSON string holds a raw line break or tab", r"close its quote, or write \n or \t")
    if not after or error.msg.startswith("Unterminated"):
        return RowError("the JSON is cut short", "export it again")
    return RowError("this is not valid JSON", "check its quotes, commas and backslashes, or pass --format")
