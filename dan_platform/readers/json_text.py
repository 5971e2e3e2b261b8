"""JSON and JSON Lines. Either may turn up under the other's extension."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from dan_platform.readers.cells import Unreadable
from dan_platform.readers.read_report import ReadReport, RowError

TWICE = Unreadable("is given twice", "remove one of the two keys")

_GAP = re.compile(r"[\s\ufeff]*")
_TOO_DEEP = RowError("the JSON is nested too deeply", "write a flat list of records")


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """The json module would keep the last of two equal keys without a word."""
    found: dict[str, object] = {}
    for key, value in pairs:
        found[key] = TWICE if key in found else value
    return found


# Numbers stay as written, so that an id of 1.10 is not 1.1. NaN is how pandas writes a blank.
_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=str, parse_float=str, parse_constant=lambda _: None)
_TYPED = json.JSONDecoder(parse_constant=lambda _: None)


def parse_json(text: str, *, typed: bool = False) -> object:
    """`typed` is for what a program wrote: its numbers are numbers."""
    try:
        return (_TYPED if typed else _DECODER).decode(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise _fault(error) from None
    except RecursionError:
        raise RowError(_TOO_DEEP.cause, _TOO_DEEP.remedy) from None


class Value(NamedTuple):
    value: object
    line: int
    is_one_line: bool


def json_values(text: str, report: ReadReport, *, typed: bool = False) -> Iterator[Value]:
    """The one value of a JSON file, or those that JSON Lines and `jq` write one after another."""
    end, line = 0, 1
    try:
        while (start := _skip_gap(text, end)) < len(text):
            line += text.count("\n", end, start)
            value, end = (_TYPED if typed else _DECODER).raw_decode(text, start)
            breaks = text.count("\n", start, end)
            yield Value(value, line, not breaks)
            line += breaks
        return
    except json.JSONDecodeError as error:
        fault, place = _fault(error), f"line {error.lineno} column {error.colno}"
    except RecursionError:
        fault, place = _TOO_DEEP, ""
    raise report.refusal(fault.cause, fault.remedy, place)


def json_documents(text: str, report: ReadReport, *, typed: bool = False) -> list[object]:
    return [each.value for each in json_values(text, report, typed=typed)]


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _fault(error: json.JSONDecodeError) -> RowError:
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
