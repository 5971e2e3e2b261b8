"""Bytes to text: finds the encoding, and checks the whole file against it before any row is read."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from dan_platform.domain.errors import InputError
from dan_platform.readers import records as limits
from dan_platform.readers.read_report import ReadReport

_CHUNK = 1 << 20
_REMEDY = "save it as UTF-8, or name its encoding with --encoding (such as cp1252, cp1251, shift_jis or gbk)"
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_CODE_PAGES = {f"cp{number}": f"Windows-{number}" for number in (874, 949, *range(1250, 1258))} | {
    "cp932": "Shift JIS",
    "gb18030": "GB 18030",
    "big5hkscs": "Big5",
    "mac-roman": "Mac Roman",
    "cp850": "DOS 850",
    "koi8-r": "KOI8-R",
}
_MOST_PHRASES, _LEAST_SCORE = 2_500, 0.01
# A capital or a dagger after a small letter, unless that is the n of a written \n.
_ODD_IN_1252 = re.compile(rb"(?<!\\)[a-z][\x82-\x8f\xc0-\xd6\xd8-\xde]")
# Curly quotes, dashes and the like are the same in all Windows code pages, so they tell nothing.
_TELLING = re.compile(rb"[^\x00-\x7f\x80\x85\x91-\x97\x99\xa0\xa9\xab\xae\xb0\xbb]")
_HARDLY_BY_CHANCE = re.compile(r"[\x80-\u017f\u2000-\u27ff\U0001f000-\U0001ffff]|[^\0-\x7f]{4}")
_FENCED = re.compile(r"\s*```[\w-]*[ \t]*(\n.*\n)```\s*", re.DOTALL)


def open_text(path: Path, encoding: str | None, report: ReadReport, place: str = "") -> TextIO:
    """The file without its byte-order mark, and with every line end as LF."""
    return path.open(encoding=_encoding_of(path, encoding, report, place))


def open_data(path: Path, encoding: str | None, report: ReadReport) -> TextIO:
    """The file's text, without the code fence that comes with a copy from a chat or a README."""
    stream = open_text(path, encoding, report)
    is_fenced = stream.read(100).lstrip().startswith("```")
    stream.seek(0)
    if not is_fenced:
        return stream
    with stream:
        text = stream.read()
    if found := _FENCED.fullmatch(text):
        report.note("a Markdown code fence round the data was skipped")
        text = found[1]
    return io.StringIO(text)


def bounded_lines(stream: TextIO) -> Iterator[str]:
    """The lines. One over the limit comes in pieces, so that it cannot fill the memory."""
    return iter(lambda: stream.readline(limits.LINE_CHARACTERS), "")


def check_rows_first(stream: TextIO, count_rows: Callable[[Iterator[str]], int], report: ReadReport) -> None:
    """Refuses a file over the limit before any row is worked on. Rows are counted only if it has lines enough."""
    if sum(chunk.count("\n") for chunk in iter(lambda: stream.read(_CHUNK), "")) >= limits.ROWS:
        stream.seek(0)
        report.check_rows(count_rows(bounded_lines(stream)))
    stream.seek(0)


def _encoding_of(path: Path, given: str | None, report: ReadReport, place: str) -> str:
    with path.open("rb") as stream:
        encoding: str = json.detect_encoding(stream.read(4))  # by the mark or the zero bytes, which fits any text
    if given and not encoding.startswith(named := _codec(given)):
        if encoding not in _MARKED:
            encoding = named
        elif not named.startswith(encoding):
            stated = encoding.removesuffix("-sig")
            report.note(f"read as {stated}, which the byte-order mark states, in spite of --encoding", place)
    if _decodes(path, encoding):
        return encoding
    if encoding == "utf-8" and not given:
        guess = _code_page_of(path)
        if guess and _decodes(path, guess):
            report.note(f"not UTF-8, so read as {_CODE_PAGES[guess]}; if that is wrong, pass --encoding", place)
            return guess
    cause = f"the bytes are not valid {encoding.removesuffix('-sig')}"
    raise report.refusal(cause, _REMEDY, f"{place} line {_first_bad_line(path, encoding)}".lstrip())


def _code_page_of(path: Path) -> str | None:
    """chardet's choice, or the commonest code page in a close call. None for partial UTF-8, or for no language."""
    import chardet

    lines = [line for line in path.read_bytes().splitlines() if not line.isascii()]
    if any(_HARDLY_BY_CHANCE.search(text) for line in lines if "\ufffd" not in (text := line.decode(errors="replace"))):
        return None
    # Only the words round the telling letters, which a long English prompt would drown.
    rows = map(bytes.split, filter(_TELLING.search, lines))
    phrases = (
        words[max(0, at - 3) : at + 4] for words in rows for at, word in enumerate(words) if _TELLING.search(word)
    )
    if not (sample := b"".join(b" ".join(phrase) + b"\n" for phrase in islice(phrases, _MOST_PHRASES))):
        return "cp1252"
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CODE_PAGES, compat_names=False)
    scores = {guess["encoding"]: guess["confidence"] for guess in guesses}
    if "cp1252" in scores and not _ODD_IN_1252.search(sample):
        # It is by far the commonest, so one loan word must not outvote it. Several different letters can.
        scores["cp1252"] += (0.8 * scores["cp1252"] + 0.04) / len(set(_TELLING.findall(sample)))
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= _LEAST_SCORE else None


def _codec(given: str) -> str:
    try:
        "a".encode(given)
    except (LookupError, ValueError):
        raise InputError("--encoding names no known encoding", "use a name such as utf-8 or cp1252") from None
    return codecs.lookup(given).name


def _decodes(path: Path, encoding: str) -> bool:
    with suppress(UnicodeError), path.open(encoding=encoding) as stream:
        while stream.read(_CHUNK):
            pass
        return True
    return False


def _first_bad_line(path: Path, encoding: str) -> int:
    """The number of the first line that reads differently when bad bytes are marked and when they are dropped."""
    with (
        suppress(UnicodeError),
        path.open(encoding=encoding, errors="replace") as marked,
        path.open(encoding=encoding, errors="ignore") as dropped,
    ):
        return next(number for number, line in enumerate(marked, 1) if line != dropped.readline())
    return 1
