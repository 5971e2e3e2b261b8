"""Texts as sets of shingles, which are runs of five words, and the exact similarity between such sets."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Sets: TypeAlias = "csr_array[np.bool_]"
"""A row for each set, which is never empty. A shingle's column is its 62-bit hash."""

SHINGLE_WORDS = 5

# Scripts written without spaces, where each character counts as a word. Given as blocks, not Unicode
# properties, so that no library upgrade moves a boundary.
_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"  # Tai scripts, Balinese, Javanese
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff"  # ideographic marks, Hiragana, Katakana, Bopomofo
    "\u3400-\u4dbf\u4e00-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"  # Han, Yi
)
_COLUMNS = 2**62
_WEIGHTS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(SHINGLE_WORDS, dtype=np.uint64)
_TEXTS_AT_ONCE = 2_000
_PAIRS_AT_ONCE = 5_000
_CELLS_AT_ONCE = 4_000_000


def shingle(texts: pl.Series) -> tuple[Sets, Ints]:
    """The distinct sets, and which of them each text has. Their order does not depend on that of the texts."""
    texts = texts.cast(pl.String).fill_null("")
    starts = range(0, len(texts), _TEXTS_AT_ONCE)
    parts = [_sets_of(texts.slice(start, _TEXTS_AT_ONCE)) for start in starts] or [csr_array((0, _COLUMNS), dtype=bool)]
    sets = vstack(parts, format="csr")
    del parts
    fingerprints = np.add.reduceat(sets.indices, sets.indptr[:-1])
    _, firsts, set_of_text = np.unique(fingerprints, return_index=True, return_inverse=True)
    return sets[firsts], set_of_text


def _sets_of(texts: pl.Series) -> Sets:
    """Polars' hash varies by release, so nothing that depends on its values is stored."""
    spaced = texts.str.replace_all(f"[{_UNSPACED}]", " $0 ").str.replace_all(" {2,}", " ").str.strip_chars(" ")
    words = spaced.str.split(" ")
    counts = words.list.len().to_numpy().astype(np.int64)
    # Blanks pad a short text to one whole shingle.
    missing = np.maximum(SHINGLE_WORDS - counts, 0)
    hashes = np.insert(words.explode().hash().to_numpy(), np.repeat(np.cumsum(counts), missing), 0)
    runs = pl.Series(sliding_window_view(hashes, SHINGLE_WORDS) @ _WEIGHTS).hash().to_numpy()
    sizes = counts + missing - SHINGLE_WORDS + 1
    within_one_text = np.arange(sizes.sum()) + np.repeat(np.arange(len(sizes)) * (SHINGLE_WORDS - 1), sizes)
    columns = (runs[within_one_text] % _COLUMNS).astype(np.int64)
    sets = csr_array((np.ones(len(columns), np.bool_), columns, np.r_[0, np.cumsum(sizes)]), (len(sizes), _COLUMNS))
    for start, end in pairwise(sets.indptr.tolist()):  # faster than SciPy's own sort
        sets.indices[start:end].sort()
    sets.sum_duplicates()
    return sets


def shingles_of(sets: Sets, number: int) -> Ints:
    return np.asarray(sets.indices[sets.indptr[number] : sets.indptr[number + 1]], np.int64)


def jaccard(sets: Sets, left: Ints, right: Ints) -> Floats:
    """The similarity of each pair. One division of two integers rounds as a decimal does, so 3/5 >= 0.6 holds."""
    shared, sizes = np.zeros(len(left), np.int64), np.diff(sets.indptr)
    for start in range(0, len(left), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        shared[part] = np.diff(sets[left[part]].multiply(sets[right[part]]).tocsr().indptr)
    return np.asarray(shared / (sizes[left] + sizes[right] - shared))


def similar_pairs(sets: Sets, members: Ints, is_asked: Flags, threshold: float) -> Iterator[tuple[Ints, Ints]]:
    """Every pair of these sets that reaches the threshold and has an asked member, by products of matrices."""
    members, asked = members[np.argsort(~is_asked, kind="stable")], int(is_asked.sum())
    chosen = sets[members]
    _, columns, holders = np.unique(chosen.indices, return_inverse=True, return_counts=True)
    table = csr_array((np.ones(len(columns), np.float32), columns, chosen.indptr))
    sizes, own = np.diff(chosen.indptr), table @ (holders == 1)
    # Shingles that no other set has can put the threshold out of reach, as after a shared opening.
    may_join = np.flatnonzero((sizes - own) / (sizes + own.min()) >= threshold * (1 - 1e-6))
    table, members, sizes, asked = table[may_join], members[may_join], sizes[may_join], int((may_join < asked).sum())
    # A sparse product takes the square of each shingle's count, so the common ones are multiplied densely.
    is_common = holders > max(len(members) // 30, 1)
    common, rare = table[:, is_common].toarray(), table[:, ~is_common & (holders > 1)]
    rare_columns, step = rare.T.tocsr(), max(_CELLS_AT_ONCE // max(len(members), 1), 1)
    for start in range(0, asked, step):
        rows = slice(start, min(start + step, asked))
        shared = common[rows] @ common[start:].T + (rare[rows] @ rare_columns).toarray()[:, start:]
        left, right = np.nonzero(shared >= (sizes[rows, None] * threshold - 0.01))
        count = shared[left, right].astype(np.int64)
        left, right = left + start, right + start
        is_similar = count / (sizes[left] + sizes[right] - count) >= threshold
        yield members[left[is_similar]], members[right[is_similar]]
