"""Tells text that the reader can read from text that it cannot."""

import re

_COMMON = re.compile(r"\b(?:the|and|you|is|are|of|it|that|this|with|for|here|answer)\b", re.IGNORECASE)


def is_readable(text: str) -> bool:
    return bool(_COMMON.search(text)) or (text.isascii() and len(re.findall(r"\b[a-z]+\b", text)) < 2)
