"""Lays a text out so that nothing in it can hide from a rater. What would not show is described in its place."""

import re
import unicodedata
from itertools import groupby
from typing import NamedTuple

from dan_platform.domain.text import is_blank

_NOT_PLAIN = re.compile(r"[^\t\n -~]+")
_OVERRIDDEN = re.compile("\u202e([^\u202c\u202d\u202e\u2069\n]+)")
_LINE_BREAK = re.compile("\r\n|[\r\v\f\x85\u2028\u2029]")
_WHITE_SPACE = re.compile(r"(\s{4,})")
_MOST_BLANK_LINES, _WIDEST_GAP, _MOST_ACCENTS, _MOST_NAMED = 2, 80, 4, 3
_NEARBY = 80
# These shape emoji and many scripts, so one or two after such a character are ordinary.
_JOINERS = set("\u200c\u200d\u200e\u200f\ufe0e\ufe0f")
# These set the direction of a word, and are ordinary near letters of a right-to-left script.
_DIRECTION_MARKS = set("\u061c\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069")
_RIGHT_TO_LEFT = re.compile("[\u05d0-\u05f2\u0620-\u07ea\ufb1d-\ufdff\ufe70-\ufefc]")
_TAGS = range(0xE0020, 0xE007F)
_SELECTOR_BYTES = {code: byte for byte, code in enumerate((*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)))}


class Part(NamedTuple):
    text: str
    is_note: bool = False
    """It stands for something that would not show."""


def unmask(text: str) -> list[Part]:
    """The text's parts, in their stored order. What an override shows backwards is given both ways."""
    parts: list[Part] = []
    for index, piece in enumerate(_OVERRIDDEN.split(_LINE_BREAK.sub("\n", text))):
        parts += _with_unseen_named(piece)
        if index % 2:
            shown = "".join(each for each in reversed(piece) if not _is_unseen(each))
            parts.append(Part(f"U+202E shows this as: {shown}", is_note=True))
    return [each for part in parts for each in ([part] if part.is_note else _with_gaps_closed(part.text)) if each.text]


def unmask_as_text(text: str) -> str:
    return "".join(f"⟦{part.text}⟧" if part.is_note else part.text for part in unmask(text))


def _is_unseen(character: str) -> bool:
    return not character.isspace() and is_blank(character)


def _with_unseen_named(text: str) -> list[Part]:
    parts, done = [], 0
    for found in _NOT_PLAIN.finditer(text):
        end = found.start()
        for kind, characters in groupby(found[0], _kind_of):
            start, run = end, "".join(characters)
            end += len(run)
            is_ordinary = start > found.start() and len(run) <= 2 and set(run) <= _JOINERS
            if len(run) <= _MOST_NAMED and set(run) <= _DIRECTION_MARKS | _JOINERS and not is_ordinary:
                is_ordinary = bool(_RIGHT_TO_LEFT.search(text, max(0, start - _NEARBY), end + _NEARBY))
            if (kind == "unseen" and not is_ordinary) or (kind == "accent" and len(run) > _MOST_ACCENTS):
                note = _note_for(run) if kind == "unseen" else f"{len(run):,} stacked accents"
                parts += [Part(text[done:start]), Part(note, is_note=True)]
                done = end
    return [*parts, Part(text[done:])]


def _kind_of(character: str) -> str:
    return "unseen" if _is_unseen(character) else "accent" if unicodedata.category(character) in ("Mn", "Me") else ""


def _note_for(run: str) -> str:
    codes = list(map(ord, run))
    spelt = "".join(chr(code - 0xE0000) for code in codes if code in _TAGS)
    if len(smuggled := bytes(_SELECTOR_BYTES[code] for code in codes if code in _SELECTOR_BYTES)) > 1:
        spelt += "".join(filter(str.isprintable, smuggled.decode(errors="ignore")))
    if spelt.strip():
        return f"hidden text: {' '.join(spelt.split())}"
    if len(codes) > _MOST_NAMED:
        return f"{len(codes):,} invisible characters"
    return " ".join(f"U+{code:04X}" for code in codes)


def _with_gaps_closed(text: str) -> list[Part]:
    parts = [Part("")]
    for index, piece in enumerate(_WHITE_SPACE.split(text)):
        if index % 2 and (lines := piece.count("\n") - 1) > _MOST_BLANK_LINES:
            parts += [Part("\n"), Part(f"{lines:,} blank lines", is_note=True), Part("\n")]
        elif index % 2 and max(map(len, piece.expandtabs().split("\n"))) > _WIDEST_GAP:
            parts += [Part(f"{len(piece):,} spaces", is_note=True), Part("\n" if "\n" in piece else " ")]
        else:
            parts.append(Part(piece))
    return [Part("".join(part.text for part in run), is_note) for is_note, run in groupby(parts, lambda p: p.is_note)]
