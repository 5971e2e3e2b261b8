"""datasketch's MinHash and LSH propose pairs, exact Jaccard confirms them, and SciPy joins them into clusters."""

from collections.abc import Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dan_platform.stages.corpus.similarity.shingles import Ints, Sets, jaccard, shingles_of, similar_pairs

Signatures: TypeAlias = NDArray[np.uint32]
"""A row for each set, and a column for each permutation."""

PERMUTATIONS = 96
MAX_MISS_CHANCE = 5e-4
"""The chance that a pair exactly at the threshold shares no bucket. It falls steeply above the threshold."""

_SEED, _SCHEME = 1, "affine32"
_BANDS_AT_ONCE = 16  # an index of all bands takes 10 kB a prompt
_CROWDED = 32
"""A larger bucket has too many pairs to try one by one."""


def sign(sets: Sets) -> Signatures:
    from datasketch import MinHash

    # A set goes in as one item that is an array of hashes, which spares a Python call for each shingle.
    low_bits = ([shingles_of(sets, number).astype(np.uint32)] for number in range(sets.shape[0]))
    sketches = MinHash.generator(low_bits, num_perm=PERMUTATIONS, seed=_SEED, scheme=_SCHEME, hashfunc=np.asarray)
    return np.array([sketch.hashvalues for sketch in sketches], np.uint32).reshape(-1, PERMUTATIONS)


def band_width(threshold: float) -> int | None:
    """The widest bands, so the fewest false candidates, that keep recall. None if no bands do."""
    keep_recall = (
        width for width in (1, 2, 3, 4, 6) if (1 - threshold**width) ** (PERMUTATIONS // width) <= MAX_MISS_CHANCE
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
    for band in buckets(signatures, width) if width else ():
        band, is_crowded = _unsettled(band, labels), pl.len().over("bucket") > _CROWDED
        crowded.append(band.filter(is_crowded))
        # One member settles a crowd of near-copies, so at first the others are tried only against that one.
        leaders = band.filter(~is_crowded | pl.col("bucket").is_first_distinct())
        pairs = leaders.join(band, "bucket").filter(pl.col("member") < pl.col("member_right"))
        pairs = pairs.filter(pl.col("label") != pl.col("label_right")).select(tried.columns)
        tried = tried.vstack(pairs := pairs.join(tried, tried.columns, "anti"))
        left, right = pairs.to_numpy().T
        is_similar = jaccard(sets, left, right) >= threshold
        labels = joined(labels, left[is_similar], right[is_similar])
    for members in _crowds([_unsettled(band, labels) for band in crowded], len(labels)):
        is_outside_largest = labels[members] != np.bincount(labels[members]).argmax()
        for left, right in similar_pairs(sets, members, is_outside_largest, threshold):
            labels = joined(labels, left, right)
    return labels


def _unsettled(band: pl.DataFrame, labels: Ints) -> pl.DataFrame:
    """The buckets that could still join two components, with each member's `label`."""
    band = band.with_columns(label=labels[band["member"].to_numpy().astype(np.int64)])
    return band.filter(pl.min("label").over("bucket") != pl.max("label").over("bucket"))


def _crowds(bands: list[pl.DataFrame], count: int) -> list[Ints]:
    """The members of these buckets, in groups that no bucket crosses."""
    links = pl.concat(band.select("member", first=pl.first("member").over("bucket")) for band in bands)
    members, firsts = links.to_numpy().astype(np.int64).T
    crowds = pl.DataFrame({"member": members, "crowd": joined(np.arange(count), members, firsts)[members]}).unique()
    return [crowd["member"].sort().to_numpy() for crowd in crowds.sort("crowd").partition_by("crowd")]
