"""datasketch's MinHash signatures, computed for many sets at once, and the LSH buckets they fall into."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dan_platform.stages.corpus.similarity.arrays import GOLDEN, starts_of
from dan_platform.stages.corpus.similarity.groups import Groups
from dan_platform.stages.corpus.similarity.sets import ShingleSets

PERMUTATIONS = 120
SCHEME = "affine32"
SEED = 1

# The chance that a pair exactly at the threshold shares no bucket. It falls steeply above the threshold.
MAX_MISS_CHANCE = 1e-4

# One row a permutation, one column a set.
Signatures = NDArray[np.uint32]


def sign(sets: ShingleSets) -> Signatures:
    """What `MinHash.update_batch` gives for the low 32 bits of each set's shingles."""
    from datasketch import MinHash

    multipliers, increments = MinHash(num_perm=PERMUTATIONS, seed=SEED, scheme=SCHEME).permutations
    signatures = np.empty((PERMUTATIONS, len(sets)), dtype=np.uint32)
    for chosen, hashes in sets.in_batches(np.arange(len(sets))):
        values = _premix(hashes.astype(np.uint32))
        permuted = np.empty_like(values)
        starts = starts_of(sets.sizes[chosen])
        columns = signatures[:, chosen[0] : chosen[-1] + 1]
        for multiplier, increment, minima in zip(multipliers, increments, columns, strict=True):
            np.multiply(values, multiplier, out=permuted)
            permuted += increment
            np.minimum.reduceat(permuted, starts, out=minima)
    return signatures


def miss_chance(similarity: float, band_width: int) -> float:
    """The chance that two sets this similar agree on no whole band."""
    return (1 - similarity**band_width) ** (PERMUTATIONS // band_width)


def choose_band_width(threshold: float) -> int | None:
    """The widest bands, so the fewest false candidates, that keep recall; None if no bands do."""
    widths = range(1, PERMUTATIONS + 1)
    return max((width for width in widths if miss_chance(threshold, width) <= MAX_MISS_CHANCE), default=None)


def buckets(signatures: Signatures, band_width: int) -> Iterator[Groups]:
    """For each band, the groups of sets that agree on all of it."""
    members = np.arange(signatures.shape[1])
    for start in range(0, PERMUTATIONS - band_width + 1, band_width):
        keys = np.zeros(len(members), dtype=np.uint64)
        for minima in signatures[start : start + band_width]:
            keys += minima
            keys *= GOLDEN
        yield Groups.by_key(keys, members)


def _premix(values: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """MurmurHash3's 32-bit finaliser, which the scheme applies before its permutations."""
    values ^= values >> 16
    values *= 0x85EBCA6B
    values ^= values >> 13
    values *= 0xC2B2AE35
    values ^= values >> 16
    return values
