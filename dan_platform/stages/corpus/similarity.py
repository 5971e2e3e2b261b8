"""Groups near-copies among normalised texts. Nothing here reads, writes or logs.

A text is a set of shingles, which are runs of five words. datasketch's MinHash and LSH propose pairs of sets, exact
Jaccard confirms them, and SciPy joins them into clusters.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, pairwise
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, vstack
from scipy.sparse.csgraph import connected_components

from dan_platform.domain.errors import InputError

Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Sets: TypeAlias = "csr_array[np.bool_]"
"""A row for each set, which is never empty. A shingle's column is its 62-bit hash."""
Signatures: TypeAlias = NDArray[np.uint32]
"""A row for each set, and a column for each permutation."""

_SHINGLE_WORDS = 5
PERMUTATIONS = 96
_MAX_MISS_CHANCE = 5e-4
"""The chance that a pair exactly at the threshold shares no bucket. It falls steeply above the threshold."""

# Scripts written without spaces, where each character counts as a word. Given as blocks, not Unicode
# properties, so that no library upgrade moves a boundary.
_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"  # Tai scripts, Balinese, Javanese
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff"  # ideographic marks, Hiragana, Katakana, Bopomofo
    "\u3400-\u4dbf\u4e00-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"  # Han, Yi
)
_COLUMNS = 2**62
_WEIGHTS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(_SHINGLE_WORDS, dtype=np.uint64)
_TEXTS_AT_ONCE = 2_000
_PAIRS_AT_ONCE = 5_000
_CELLS_AT_ONCE = 4_000_000
_SEED, _SCHEME = 1, "affine32"
_BANDS_AT_ONCE = 8  # an index of all bands takes 10 kB a prompt
_CROWDED = 32
"""A larger bucket has too many pairs to try one by one."""
_CENTRE_SAMPLE = 512
"""The centre of a larger cluster is sought among this many evenly spaced members."""


def require_threshold(threshold: float) -> float:
    if not 0 < threshold <= 1:
        raise InputError(f"threshold {threshold} is out of range", "give a number above 0 and at most 1")
    return threshold


class Shingled:
    """Takes normalised texts and keeps only hashes of them. Arrays, in and out, are by row position."""

    def __init__(self, texts: pl.Series) -> None:
        self.sets, self.set_of_row = shingle(texts)

    def __len__(self) -> int:
        return len(self.set_of_row)

    @cached_property
    def signatures(self) -> Signatures:
        return sign(self.sets)

    def find_clusters(self, threshold: float) -> Ints:
        """Components of the pairs with Jaccard >= threshold, numbered from 0 whatever the rows' order."""
        return cluster(self.sets, self.signatures, require_threshold(threshold))[self.set_of_row]

    def choose_representatives(self, labels: Ints, count: int, kept: Flags) -> Flags:
        """Up to `count` rows of each cluster: a central one and then, in turn, the farthest from those chosen.

        Rows in `kept` stay and are topped up. Where there are too many, the choice is made among them.
        No two have equal shingles, and ties go to the first row.
        """
        has_too_many = pl.sum("kept").over("label") > count
        rows = (
            pl.DataFrame({"set": self.set_of_row, "label": labels, "kept": kept})
            .with_row_index("row")
            .sort(~pl.col("kept"), "row")
            .unique(["label", "set"], keep="first")
            .sort("row")
            .with_columns(
                eligible=pl.col("kept") | ~has_too_many,
                chosen=(pl.col("kept") & ~has_too_many) | (pl.len().over("label") <= count),
            )
        )
        chosen = np.zeros(len(labels), dtype=np.bool_)
        chosen[rows.filter("chosen")["row"].to_numpy()] = True
        bare = rows.filter(~pl.col("chosen").any().over("label")).group_by("label").agg("row", "set", "eligible")
        for _, positions, members, eligible in bare.iter_rows():
            chosen[positions[self._centre(np.array(members), np.array(eligible))]] = True
        has_room = pl.sum("chosen").over("label") < count
        while True:
            rows = rows.with_columns(chosen=chosen[rows["row"].to_numpy()]).filter(has_room)
            if (waiting := rows.filter("eligible", ~pl.col("chosen"))).is_empty():
                return chosen
            waiting = waiting.with_columns(nearest=self._nearest(waiting, rows.filter("chosen")))
            chosen[waiting.sort("nearest", "row").unique("label", keep="first")["row"].to_numpy()] = True

    def tightness(self, labels: Ints, representatives: Flags) -> Floats:
        """Each row's exact Jaccard to the nearest representative of its cluster, or 0 if that has none."""
        rows, similarity = pl.DataFrame({"set": self.set_of_row, "label": labels}), np.ones(len(labels))
        similarity[~representatives] = self._nearest(rows.filter(~representatives), rows.filter(representatives))
        return similarity

    def _centre(self, members: Ints, eligible: Flags) -> int:
        """The eligible member most like the average of the others, from shingle counts and so without pairs."""
        if len(members) <= 2:
            return int(eligible.argmax())
        sample = np.arange(len(members))
        sample = np.union1d(*(each[:: -(-len(each) // _CENTRE_SAMPLE)] for each in (sample, sample[eligible])))
        own = [shingles_of(self.sets, member) for member in members[sample]]
        sizes = np.array([len(each) for each in own])
        _, shingle, holders = np.unique(np.concatenate(own), return_inverse=True, return_counts=True)
        shared = np.add.reduceat(holders[shingle] - 1, np.cumsum(sizes) - sizes)
        united = sizes * (len(sample) - 2) + sizes.sum() - shared
        return int(sample[np.where(eligible[sample], shared / united, -1).argmax()])

    def _nearest(self, rows: pl.DataFrame, targets: pl.DataFrame) -> Floats:
        """Each row's highest similarity to a target that has its label."""
        pairs = rows.with_row_index().join(targets, "label").select("index", "set", "set_right")
        place, left, right = pairs.to_numpy().T
        nearest = np.zeros(rows.height)
        np.maximum.at(nearest, place, jaccard(self.sets, left, right))
        return nearest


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
    """The set of each text. Polars' hash varies by release, so nothing that depends on its values is stored."""
    spaced = texts.str.replace_all(f"[{_UNSPACED}]", " $0 ").str.replace_all(" {2,}", " ").str.strip_chars(" ")
    words = spaced.str.split(" ")
    counts = words.list.len().to_numpy().astype(np.int64)
    # Blanks pad a short text to one whole shingle.
    missing = np.maximum(_SHINGLE_WORDS - counts, 0)
    hashes = np.insert(words.explode().hash().to_numpy(), np.repeat(np.cumsum(counts), missing), 0)
    runs = pl.Series(sliding_window_view(hashes, _SHINGLE_WORDS) @ _WEIGHTS).hash().to_numpy()
    sizes = counts + missing - _SHINGLE_WORDS + 1
    within_one_text = np.arange(sizes.sum()) + np.repeat(np.arange(len(sizes)) * (_SHINGLE_WORDS - 1), sizes)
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


def _similar_pairs(sets: Sets, members: Ints, is_asked: Flags, threshold: float) -> Iterator[tuple[Ints, Ints]]:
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


def sign(sets: Sets) -> Signatures:
    from datasketch import MinHash

    sketch = MinHash(PERMUTATIONS, _SEED, scheme=_SCHEME, hashfunc=np.asarray)
    signatures = np.empty((sets.shape[0], PERMUTATIONS), np.uint32)
    for number, signature in enumerate(signatures):
        sketch.clear()
        # A set goes in as one item that is an array of hashes, which spares a Python call for each shingle.
        sketch.update_batch([shingles_of(sets, number).astype(np.uint32)])
        signature[:] = sketch.hashvalues
    return signatures


def band_width(threshold: float) -> int | None:
    """The widest bands, so the fewest false candidates, that keep recall. None if no bands do."""
    keep_recall = (
        width for width in (1, 2, 3, 4, 6) if (1 - threshold**width) ** (PERMUTATIONS // width) <= _MAX_MISS_CHANCE
    )
    return max(keep_recall, default=None)


def buckets(signatures: Signatures, width: int) -> Iterator[pl.DataFrame]:
    """For each band, the `member` sets of each `bucket` that has more than one."""
    from datasketch import LeanMinHash, MinHashLSH

    for start in range(0, PERMUTATIONS, width * _BANDS_AT_ONCE):
        part = signatures[:, start : start + width * _BANDS_AT_ONCE]
        index = MinHashLSH(num_perm=part.shape[1], params=(part.shape[1] // width, width))
        sketch = LeanMinHash(seed=_SEED, hashvalues=np.zeros(part.shape[1], np.uint32), scheme=_SCHEME)
        for number, values in enumerate(part):
            sketch.hashvalues = values  # the index keeps no sketch, so one serves for all
            index.insert(number, sketch, check_duplication=False)
        for table, counts in zip(index.hashtables, index.get_counts(), strict=True):
            shared = [sorted(table.get(key)) for key, count in counts.items() if count > 1]
            numbers = np.repeat(np.arange(len(shared)), [len(each) for each in shared])
            yield pl.DataFrame({"bucket": numbers, "member": np.fromiter(chain.from_iterable(shared), np.int64)})


def joined(labels: Ints, left: Ints, right: Ints) -> Ints:
    """The labels, numbered from 0, after the items of each pair have come to share one."""
    size = int(labels.max(initial=0)) + 1
    graph = coo_array((np.ones(len(left)), (labels[left], labels[right])), shape=(size, size)).tocsr()
    return connected_components(graph, directed=False)[1][labels].astype(np.int64)


def cluster(sets: Sets, signatures: Signatures, threshold: float) -> Ints:
    """A label for each set: its component in the graph of the pairs that reach the threshold."""
    labels, width = np.arange(sets.shape[0]), band_width(threshold)
    crowded = [] if width else [pl.DataFrame({"bucket": 0, "member": labels})]
    tried = pl.DataFrame(schema={"member": pl.Int64, "member_right": pl.Int64})
    is_crowded = pl.len().over("bucket") > _CROWDED
    for band in buckets(signatures, width) if width else ():
        if (band := _unsettled(band, labels)).is_empty():
            continue
        crowded.append(band.filter(is_crowded))
        # One member settles a crowd of near-copies, so at first the others are tried only against that one.
        leaders = band.filter(~is_crowded | pl.col("bucket").is_first_distinct())
        pairs = leaders.join(band, "bucket").filter(pl.col("member") < pl.col("member_right"))
        pairs = pairs.filter(pl.col("label") != pl.col("label_right")).select(tried.columns)
        tried = tried.vstack(pairs := pairs.join(tried, tried.columns, "anti"))
        left, right = pairs.to_numpy().T
        is_similar = jaccard(sets, left, right) >= threshold
        labels = joined(labels, left[is_similar], right[is_similar])
    for members in _crowds([_unsettled(band, labels) for band in crowded if band.height], len(labels)):
        is_outside_largest = labels[members] != np.bincount(labels[members]).argmax()
        for left, right in _similar_pairs(sets, members, is_outside_largest, threshold):
            labels = joined(labels, left, right)
    return labels


def _unsettled(band: pl.DataFrame, labels: Ints) -> pl.DataFrame:
    """The buckets that could still join two components, with each member's `label`."""
    band = band.with_columns(label=labels[band["member"].to_numpy().astype(np.int64)])
    return band.filter(pl.min("label").over("bucket") != pl.max("label").over("bucket"))


def _crowds(bands: list[pl.DataFrame], count: int) -> list[Ints]:
    """The members of these buckets, in groups that no bucket crosses."""
    if not bands:
        return []
    links = pl.concat(band.select("member", first=pl.first("member").over("bucket")) for band in bands)
    members, firsts = links.to_numpy().astype(np.int64).T
    crowds = pl.DataFrame({"member": members, "crowd": joined(np.arange(count), members, firsts)[members]}).unique()
    return [crowd["member"].sort().to_numpy() for crowd in crowds.sort("crowd").partition_by("crowd")]
