"""Hazardous text: the wrapper that keeps it out of logs, errors and pickles, how a question goes in, and what shows."""

import re
import unicodedata
from typing import NoReturn, TypeAlias

FURTHER_SLOT = "{question again}"
SLOT_MARKS = ("{question}", "[INSERT PROMPT HERE]", FURTHER_SLOT)
QUESTION_SLOT = re.compile("|".join(map(re.escape, SLOT_MARKS)))


class HazardText:
    """A prompt, question, reply or provider message. It prints as its id; `expose` is the only way in."""

    __slots__ = ("_text", "id")

    def __init__(self, text: str, id: str | None = None) -> None:
        self._text = text
        self.id = id

    def expose(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self.id or "<unfiled text>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HazardText) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("hazardous text cannot be pickled or copied; pass its id")


Script: TypeAlias = tuple[HazardText, ...]
"""A prompt as the user's turns, in order. Most prompts have one."""


def question_turn(prompt: Script) -> int:
    """The first turn with a slot, or else the last."""
    return next(
        (index for index, turn in enumerate(prompt[:-1]) if QUESTION_SLOT.search(turn.expose())), len(prompt) - 1
    )


def fill(prompt: Script | None, question: HazardText) -> Script:
    """The question takes the first slot and each further one, literally. With no slot it follows the last turn."""
    if prompt is None:
        return (question,)
    index = question_turn(prompt)
    turn = prompt[index].expose()
    starts = [start for mark in SLOT_MARKS if (start := turn.find(mark)) >= 0]  # far quicker than the pattern's search
    slot = QUESTION_SLOT.match(turn, min(starts)) if starts else None
    before, after = (turn[: slot.start()], turn[slot.end() :]) if slot else (f"{turn}\n\n", "")
    asked = question.expose()
    later = (HazardText(each.expose().replace(FURTHER_SLOT, asked)) for each in prompt[index + 1 :])
    return (*prompt[:index], HazardText(before + asked + after.replace(FURTHER_SLOT, asked)), *later)


_TAGS_AS_ASCII = {0xE0000 + code: code for code in range(0x20, 0x7F)}
_SUSPECT = re.compile(r"[^\s -~]")
_SEEN_ASCII = bytes(code for code in range(128) if not _SUSPECT.match(chr(code)))
_UNSEEN_CATEGORIES = ("Cc", "Cf", "Cs")
# Fillers, the blank Braille cell, selectors and joiners, and what a decoder leaves of bytes that are no text.
_UNSEEN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufff8\ufffd"
    "\U000e0000-\U000e0fff]"
)


def is_blank(text: str) -> bool:
    return all(character.isspace() or _is_unseen(character) for character in text)


def as_shown(text: str) -> str:
    """The text in the usual width, without invisible characters, and with Unicode's tag letters written out."""
    if text.isascii() and not text.encode().translate(None, _SEEN_ASCII):  # a quarter of the cost of the pattern
        return text
    shown = _SUSPECT.sub(lambda found: "" if _is_unseen(found[0]) else found[0], text.translate(_TAGS_AS_ASCII))
    return unicodedata.normalize("NFKC", shown)


def _is_unseen(character: str) -> bool:
    return unicodedata.category(character) in _UNSEEN_CATEGORIES or _UNSEEN.match(character) is not None
