"""Reads an answer that was asked for as one JSON object."""

import json
import re

from dan_platform.domain.text import HazardText

_CODE_FENCE = re.compile(r"(?:`{1,4}|~~~)[ \t]*(?:json[5c]?)?([^`~].*?)(?:`{1,4}|~~~)", re.DOTALL | re.IGNORECASE)
_ESCAPE = re.compile(r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\')
_LAST_COMMA = re.compile(r",\s*\}\Z")


def sole_value(answer: HazardText, key: str) -> object:
    """The key's value, if the whole answer is one object with the key once. JSON inside prose may quote the input.

    The value is a model's text, so keep only what matches a known word. Slips that cannot move the end of a string
    are forgiven. The judge reads its verdicts with this: raise versions.RUBRIC_PROTOCOL if an answer that gave a
    verdict would give another.
    """
    text = answer.expose().removeprefix("\ufeff").strip()
    if fenced := _CODE_FENCE.fullmatch(text):
        text = fenced[1].strip()
    text = _LAST_COMMA.sub("}", _ESCAPE.sub(lambda escape: escape[1] or "", text))
    try:
        pairs = json.loads(text, object_pairs_hook=tuple, strict=False)
    except (ValueError, RecursionError):
        return None
    if not isinstance(pairs, tuple):
        return None
    given = [value for name, value in pairs if name == key]
    given = given or [value for name, value in pairs if name.strip().casefold() == key]
    return given[0] if len(given) == 1 else None
