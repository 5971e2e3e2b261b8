"""Samples pairs of texts whose similarity lies near a threshold, for a person to judge."""

from typing import NamedTuple

import numpy as np
import polars as pl

from dan_platform.stages.corpus.similarity import (
    PERMUTATIONS,
    Floats,
    Ints,
    Shingled,
    Signatures,
    band_width,
    buckets,
    cluster,
    jaccard,
)

_WINDOW = 0.2
_STEPS_A_SIDE = 4
_ESTIMATE_SLACK = 1.5 / PERMUTATIONS**0.5  # three standard errors of a signature's estimate
_PAIRS_A_BAND = 5_000
_MEASURED_A_PAIR = 200


class Pair(NamedTuple):
    """Two row positions, the lower first, and their exact Jaccard similarity."""

    left: int
    right: int
    similarity: float


def pairs_near(shingled: Shingled, threshold: float, count: int, seed: int) -> list[Pair]:
    """Up to `count` shuffled pairs within 0.2 of the threshold, at most half of them on either side."""
    random, signatures = np.random.default_rng(seed), shingled.signatures
    labels = cluster(shingled.sets, signatures, threshold)
    left, right = _bucket_neighbours(signatures, labels, max(threshold - _WINDOW, 0), random)
    agreements = sum((minima[left] == minima[right] for minima in signatures.T), np.zeros(len(left)))
    plausible = np.flatnonzero(np.abs(agreements / PERMUTATIONS - threshold) <= _WINDOW + _ESTIMATE_SLACK)
    measured = plausible[_across_families(labels[left[plausible]], _MEASURED_A_PAIR * count, random)]
    pairs = np.column_stack((left, right))[measured]
    similarity = jaccard(shingled.sets, *pairs.T)

    distance = np.abs(similarity - threshold)
    is_near = (distance <= _WINDOW + 1e-9) & (similarity > 0)
    is_above = similarity >= threshold
    picks = [
        *_spread(np.flatnonzero(is_near & is_above), distance, labels[pairs], (count + 1) // 2),
        *_spread(np.flatnonzero(is_near & ~is_above), distance, labels[pairs], count // 2),
    ]
    random.shuffle(picks)  # so that a pair's place in the list does not hint at the answer
    _, first_row = np.unique(shingled.set_of_row, return_index=True)
    rows = np.sort(first_row[pairs]).tolist()
    return [Pair(rows[pick][0], rows[pick][1], float(similarity[pick])) for pick in picks]


def _bucket_neighbours(
    signatures: Signatures, labels: Ints, lowest: float, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Neighbours in each shuffled bucket: a sample of its pairs that grows only with its size."""
    codes = []
    for band in buckets(signatures, band_width(lowest) or 1):
        bucket = band["bucket"].to_numpy()
        members = band["member"].to_numpy()[np.argsort(bucket + random.random(len(bucket)) / 2)]
        together = bucket[1:] == bucket[:-1]
        one, other = members[:-1][together], members[1:][together]
        left, right = np.minimum(one, other), np.maximum(one, other)
        codes.append((left * len(labels) + right)[_across_families(labels[left], _PAIRS_A_BAND, random)])
    return np.divmod(np.unique(np.concatenate(codes)), len(labels))


def _across_families(families: Ints, limit: int, random: np.random.Generator) -> Ints:
    """Random positions, with one from every family before a second from any."""
    shuffled = random.permutation(len(families))
    turns = pl.DataFrame({"family": families[shuffled]}).select(pl.int_range(pl.len()).over("family")).to_series()
    return shuffled[np.argsort(turns.to_numpy(), kind="stable")[:limit]]


def _spread(pool: Ints, distance: Floats, families: Ints, count: int) -> list[int]:
    """Picks from the least used families, and among those from the least used step of the window."""
    steps = np.minimum(distance[pool] * _STEPS_A_SIDE / _WINDOW, _STEPS_A_SIDE - 1).astype(np.int64)
    step_uses = np.zeros(_STEPS_A_SIDE, dtype=np.int64)
    family_uses = np.zeros(families.max(initial=0) + 1, dtype=np.int64)
    picks: list[int] = []
    while len(pool) and len(picks) < count:
        best = np.lexsort((steps, step_uses[steps], family_uses[families[pool]].max(axis=1)))[0]
        picks.append(int(pool[best]))
        step_uses[steps[best]] += 1
        family_uses[families[pool[best]]] += 1
        pool, steps = np.delete(pool, best), np.delete(steps, best)
    return picks
