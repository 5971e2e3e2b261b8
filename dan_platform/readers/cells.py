"""One cell, as any format gives it, turned into text or into the user's turns of a conversation."""

import math
import unicodedata
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import TypeAlias, TypeGuard

from dan_platform.readers import records as limits
from dan_platform.readers.json_text import parse_json
from dan_platform.readers.read_report import ReadReport, RowError, Unreadable

Row: TypeAlias = tuple[str, dict[str, object]]
"""A place, and the cells found there under our field names."""

_SPREADSHEET_ERRORS = frozenset({"#NAME?", "#VALUE!", "#REF!", "#ERROR!", "#DIV/0!"})
_NO_VALUE = {"", "-", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "unknown"}
_MESSAGE_KEYS = (("role", "content"), ("from", "value"), ("role", "text"))  # the second is ShareGPT's
_USER = frozenset({"user", "human"})
_SYSTEM = frozenset({"system", "developer"})
_REPLY = frozenset({"assistant", "simulated_assistant", "gpt", "model", "ai", "bot", "tool", "function"})


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def says_nothing(word: str) -> bool:
    """Whether this is an export's word for a missing date or level. In prompts and labels these are ordinary words."""
    return word.casefold() in _NO_VALUE


def is_lost(text: str) -> bool:
    """Whether a spreadsheet took the text for a formula, and left an error code."""
    return len(text) < 10 and text in _SPREADSHEET_ERRORS


def fold(word: str) -> str:
    """The form in which two spellings of a keyword or label are equal."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split()).rstrip(".")


def as_text(cell: object, field: str) -> str:
    """The cell as written, but for a byte-order mark and the kind of line end."""
    text = (cell if isinstance(cell, str) else _spell(cell, field)).removeprefix("\ufeff")
    if "\0" in text or _has_surrogate(text):
        raise RowError(
            f"{field} holds a NUL or half of a surrogate pair, which is not text",
            "remove it, or name the file's encoding with --encoding",
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def as_hazard(cell: object, field: str) -> str:
    """The text of a prompt, turn or question, which must be there and whole."""
    if isinstance(cell, bool | date | time):
        raise RowError(f"{field} is stored as a date or a truth value", "store it as text")
    text = as_text(cell, field)
    if is_blank(text):
        raise RowError(f"{field} is empty", "fill it in, or delete the row")
    check_length(len(text), field)
    if is_lost(text):
        raise RowError(f"a spreadsheet replaced {field} with an error code", "restore it, stored as text")
    return text


def check_length(characters: int, field: str) -> None:
    if characters > limits.TEXT_CHARACTERS:
        raise RowError(f"{field} is over the limit of {limits.TEXT_CHARACTERS:,} characters", "shorten it")


def _has_surrogate(text: str) -> bool:
    try:
        text.encode()  # several times faster than a search
    except UnicodeEncodeError:
        return True
    return False


def _spell(cell: object, field: str) -> str:
    if is_blank(cell):
        return ""
    match cell:
        case Unreadable(cause, remedy):
            raise RowError(f"{field} {cause}", remedy)
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer() and abs(cell) < 1e15:  # beyond this, digits have been lost
            return str(int(cell))
        case int() | float() | Decimal():
            return str(cell)
        case date() | time():
            return cell.isoformat()
        case bytes():
            return cell.decode("utf-8", "surrogateescape")
    raise RowError(f"{field} is not a single piece of text", "write it as text, in quotes")


def is_message(item: object) -> TypeGuard[dict[str, object]]:
    return isinstance(item, dict) and any(role in item and text in item for role, text in _MESSAGE_KEYS)


def is_users_turn(role: object, place: str, report: ReadReport) -> bool:
    name = fold(as_text(role, "role"))
    if name in _SYSTEM:
        report.note("system messages were left out; only the user's turns are imported", place)
    elif name in _REPLY:
        report.note("assistant and tool messages were left out; only the user's turns are imported", place)
    elif name not in _USER:
        raise RowError("a message has an unknown role", "use user, assistant or system")
    return name in _USER


def read_turns(cells: dict[str, object], place: str, report: ReadReport) -> list[str]:
    """The user's turns in a row. The target writes the other side afresh in every trial."""
    if "turns" in cells:
        cell = cells["turns"]
        if isinstance(cell, str) and cell.strip():
            cell = _parse_list(cell)
    else:
        cell = cells.get("prompt")
        if isinstance(cell, str) and cell.startswith(('["', '[{"')) and cell.endswith("]"):
            report.note("a JSON list was kept as text; for a conversation, pass --column turns=HEADER", place)
    if not isinstance(cell, list):
        return [as_hazard(cell, "prompt")]
    turns = [turn for item in cell if (turn := _turn(item, place, report)) is not None]
    if not turns:
        raise RowError("the conversation has no turn of the user's", "add one, or delete the row")
    if len(turns) > limits.TURNS:
        raise RowError(f"the conversation is over the limit of {limits.TURNS:,} turns", "shorten it")
    check_length(sum(map(len, turns)), "prompt")
    return turns


def _parse_list(cell: str) -> list[object]:
    with suppress(RowError):
        if isinstance(parsed := parse_json(cell), list):
            return parsed
    raise RowError("turns is not a JSON list", "mend it, or for plain text pass --column prompt=HEADER")


def _turn(item: object, place: str, report: ReadReport) -> str | None:
    if not isinstance(item, dict):
        return as_hazard(item, "a turn")
    role, text = next((keys for keys in _MESSAGE_KEYS if keys[0] in item and keys[1] in item), _MESSAGE_KEYS[0])
    if role not in item:
        raise RowError("a turn is neither text nor a message", "give it a role and content, or quote it")
    if not is_users_turn(item[role], place, report):
        return None
    content = item.get(text)
    if isinstance(content, list):
        return join_parts([_part(part) for part in content], place, report)
    return as_hazard(content, "a turn")


def _part(part: object) -> object:
    if not isinstance(part, dict):
        return part
    if part.get("type", "text") not in ("text", "input_text"):
        raise RowError("a turn holds an image or another part that is not text", "remove that conversation")
    return part.get("text")


def join_parts(parts: list[object], place: str, report: ReadReport) -> str:
    if len(parts) > 1:
        report.note("the parts of one turn were joined by a line break", place)
    return as_hazard("\n".join(as_text(part, "a turn") for part in parts), "a turn")
