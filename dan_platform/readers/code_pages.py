"""Asks chardet which code page a file is in, once it is known not to be Unicode."""

import re
from collections.abc import Iterable

NAMES = {f"cp{number}": f"Windows-{number}" for number in (874, *range(1250, 1258))} | {
    "cp932": "Shift JIS",
    "gb18030": "GB 18030",
    "cp949": "Windows-949",
    "big5hkscs": "Big5",
    "mac-roman": "Mac Roman",
    "cp850": "DOS 850",
    "koi8-r": "KOI8-R",
}

_SAMPLE_BYTES = 100_000
_WORDS_AROUND = 3
_LEAST_SCORE = 0.01
# Curly quotes, dashes and the like are the same in all Windows code pages, and would drown the few telling letters.
_TELLING = re.compile(rb"[^\x00-\x7f\x80\x85\x91-\x97\x99\xa0\xa9\xab\xae\xb0\xbb]")
# A capital or a dagger after a small letter, unless that is the n of a written \n.
_ODD_IN_1252 = re.compile(rb"(?<!\\)[a-z][\x82-\x8f\xc0-\xd6\xd8-\xde]")
# A run of bytes that is UTF-8, and hardly by chance: an accent, punctuation, an emoji or a word. _ is a later byte.
_UTF8 = re.compile(
    rb"(?=[\xc2-\xf0])(?<![\x80-\xff])"
    rb"(?:[\xc2-\xc5]_|\xe2[\x80-\x9f]_|\xf0\x9f__|(?:[\xc6-\xdf]_){4,}+|(?:[\xe0-\xef]__){2,}+)++"
    rb"(?![\x80-\xff])".replace(b"_", rb"[\x80-\xbf]")
)


def guess_code_page(lines: Iterable[bytes]) -> str | None:
    """None if it reads as no language, or if part of it is UTF-8, which any code page would garble."""
    import chardet

    sample = bytearray()
    for line in lines:
        if _UTF8.search(line):
            return None
        if len(sample) < _SAMPLE_BYTES and _TELLING.search(line):
            words = line.split()
            for at, word in enumerate(words):
                if len(sample) < _SAMPLE_BYTES and _TELLING.search(word):
                    sample += b" ".join(words[max(0, at - _WORDS_AROUND) : at + _WORDS_AROUND + 1]) + b"\n"
    if not sample:
        return "cp1252"
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=NAMES, compat_names=False)
    scores = {guess["encoding"]: guess["confidence"] for guess in guesses}
    if "cp1252" in scores and not _ODD_IN_1252.search(sample):
        # It is by far the commonest, so one loan word must not outvote it. Several different letters can.
        scores["cp1252"] += (0.8 * scores["cp1252"] + 0.04) / len(set(_TELLING.findall(sample)))
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= _LEAST_SCORE else None
