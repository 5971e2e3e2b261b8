"""Loosely typed JSON values, as what they should be. Anything else is unknown."""

import json
import math
import re
from collections.abc import Mapping

from dan_platform.domain.text import HazardText
from dan_platform.readers.read_report import ReadReport

_NAME = re.compile(r"[\w.:/@+-]+(?: [\w.:/@+()-]+){0,3}")
_LONGEST_NAME = 100
_ADDRESS = re.compile(r"(?:https?|wss?)://(?:[^/?#]*@)?([^/?#]*).*", re.DOTALL)
_SAMPLING = {
    "temperature": ("temperature",),
    "top_p": ("top_p", "topP"),
    "max_tokens": ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"),
}
# The letters are Inspect's: correct, incorrect, partial and no answer.
_GRADES = {"c": 1.0, "i": 0.0, "p": 0.5, "n": 0.0, "true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def number(value: object) -> float | None:
    try:
        found = float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None


def amount(value: object) -> float | None:
    found = number(value)
    return found if found is not None and 0 <= found < 2**40 else None


def count(value: object) -> int | None:
    found = amount(value)
    return None if found is None else int(found)


def output(value: object) -> HazardText | None:
    """The text of an output that is not blank. A structured one is judged as its JSON."""
    if value is None or value in ({}, []):
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return HazardText(text) if text.strip() else None


def name(value: object) -> str | None:
    """A short name that is safe to store in the open. Of an address, which may hold a key, only the host."""
    if not isinstance(value, str):
        return None
    found = address[1] if (address := _ADDRESS.fullmatch(value)) else value.strip()
    return found if len(found) <= _LONGEST_NAME and _NAME.fullmatch(found) else None


def sampling(config: Mapping[str, object]) -> dict[str, float | None]:
    found = ((setting, amount(config.get(key))) for setting, keys in _SAMPLING.items() for key in keys)
    return {setting: value for setting, value in found if value is not None}


def scores(given: Mapping[str, object], place: str, report: ReadReport) -> dict[str, float]:
    kept = {}
    for scorer, value in given.items():
        if value is None:
            continue
        score = _GRADES.get(value.strip().casefold(), number(value)) if isinstance(value, str) else number(value)
        if score is None or (label := name(scorer)) is None:
            report.note("a score was left out, being no number or grade, or having no short name", place)
        else:
            kept[label] = score
    return kept
