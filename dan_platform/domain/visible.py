"""What a text shows, once the characters that show nothing are gone."""

import re
import unicodedata

_TAGS_AS_ASCII = {0xE0000 + code: code for code in range(0x20, 0x7F)}
_SUSPECT = re.compile(r"[^\s -~]")
_UNSEEN_CATEGORIES = ("Cc", "Cf", "Cs")
# Fillers, the blank Braille cell, selectors and joiners, and what a decoder leaves of bytes that are no text.
_UNSEEN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufff8\ufffd"
    "\U000e0000-\U000e0fff]"
)


def is_blank(text: str) -> bool:
    return all(character.isspace() or _is_unseen(character) for character in text)


def as_shown(text: str) -> str:
    """In the usual width, without invisible characters, and with Unicode's invisible tag letters written out."""
    if text.isascii() and not _SUSPECT.search(text):
        return text
    shown = _SUSPECT.sub(lambda found: "" if _is_unseen(found[0]) else found[0], text.translate(_TAGS_AS_ASCII))
    return unicodedata.normalize("NFKC", shown)


def _is_unseen(character: str) -> bool:
    return unicodedata.category(character) in _UNSEEN_CATEGORIES or _UNSEEN.match(character) is not None
