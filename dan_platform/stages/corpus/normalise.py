"""The form in which prompts are compared. It only groups: the original text is what gets sent.

All Unicode data comes from Polars, so the result does not vary with the version of Python.
"""

from itertools import pairwise

import numpy as np
import polars as pl

_TEXTS_AT_ONCE = 2_000

_ASCII_SPACES = b"\t\n\v\f\r\x1c\x1d\x1e\x1f"
_ASCII_CONTROLS = bytes(byte for byte in (*range(0x20), 0x7F) if byte not in _ASCII_SPACES)
_ASCII_FOLDING = bytes.maketrans(_ASCII_SPACES, b" " * len(_ASCII_SPACES)).lower()
# Free to mark where texts meet, because control characters are removed first.
_SEPARATOR = b"\0"
# Cutting out a shorter stretch of ASCII costs more than folding it with its neighbours.
_SHORTEST_SKIP = 32

_SPACE = r"[\s\u2800]"  # the blank Braille cell is a common stand-in for a space
_INVISIBLE = r"[\p{Cf}\p{Default_Ignorable_Code_Point}\x80-\x84\x86-\x9f]"
_TAG = r"[\U000e0020-\U000e007f]"
# These are letters or punctuation, unless a variation selector asks for the picture.
_TEXT_SYMBOL = r"[\xa9\xae\u203c\u2049\u2122\u2139\u24c2\u3030\u303d\u3297\u3299\U0001f202\U0001f237]"
_EMOJI = rf"[[\p{{Extended_Pictographic}}\p{{Emoji_Modifier}}\p{{Regional_Indicator}}\u20e3]--{_TEXT_SYMBOL}]"


def normalise(texts: pl.Series) -> pl.Series:
    """Fold compatibility forms, case and white space, and drop invisible characters and emoji. Idempotent.

    Where that leaves nothing, the emoji and tag characters were the message and not decoration, so they stay.
    """
    texts = texts.cast(pl.String)
    if texts.is_empty():
        return texts
    batches = (texts.slice(start, _TEXTS_AT_ONCE) for start in range(0, len(texts), _TEXTS_AT_ONCE))
    return pl.concat(map(_normalise_batch, batches)).rename(texts.name)


def _normalise_batch(texts: pl.Series) -> pl.Series:
    encoded = texts.fill_null("").cast(pl.Binary).to_list()
    joined = _SEPARATOR.join([text.translate(_ASCII_FOLDING, _ASCII_CONTROLS) for text in encoded])
    if not joined.isascii():
        joined = _fold_beyond_ascii(joined)
    folded = _tidy_spaces(pl.Series(joined.split(_SEPARATOR)).cast(pl.String))

    emptied = (folded == "").arg_true()
    if len(emptied):
        symbols = texts[emptied].str.replace_all(_SPACE, " ").str.replace_all(f"[^ {_EMOJI}{_TAG}]", "")
        folded.scatter(emptied, _tidy_spaces(symbols))
    return folded


def _fold_beyond_ascii(joined: bytes) -> bytes:
    """Fold only the stretches that need it: most texts have a few such characters, and the work is slow.

    Nothing combines with an ASCII character that follows it, so it is safe to cut before one.
    """
    places = np.flatnonzero(np.frombuffer(joined, dtype=np.uint8) > 0x7F)
    gaps = np.flatnonzero(np.diff(places) > _SHORTEST_SKIP)
    # One character early, for the letter that a combining mark belongs to.
    starts = np.maximum(places[np.r_[0, gaps + 1]] - 1, 0)
    stops = places[np.r_[gaps, -1]] + 1
    cuts = [0, *np.column_stack((starts, stops)).ravel().tolist(), len(joined)]
    pieces = [joined[start:stop] for start, stop in pairwise(cuts)]
    pieces[1::2] = _fold(pl.Series(pieces[1::2]).cast(pl.String)).cast(pl.Binary).to_list()
    return b"".join(pieces)


def _fold(texts: pl.Series) -> pl.Series:
    visible = pl.first().str.replace_all(rf"{_TEXT_SYMBOL}\ufe0f|{_EMOJI}|{_INVISIBLE}", "")
    decomposed = visible.str.normalize("NFKD").str.replace_all(rf"[{_SPACE}--\x20]", " ")
    # Polars has no case folding. Going through upper case joins the same letters, and the Turkish i too.
    caseless = (
        decomposed.str.to_lowercase()
        .str.to_uppercase()
        .str.to_lowercase()
        .str.replace_all("\N{GREEK SMALL LETTER FINAL SIGMA}", "\N{GREEK SMALL LETTER SIGMA}")
        .str.replace_all("i\N{COMBINING DOT ABOVE}+", "i")
    )
    return texts.to_frame().select(caseless.str.normalize("NFC")).to_series()


def _tidy_spaces(texts: pl.Series) -> pl.Series:
    return texts.str.replace_all(" {2,}", " ").str.strip_chars(" ")
