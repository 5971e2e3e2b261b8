"""Texts shingled once, for every question about their similarity."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.stages.corpus.similarity.borderline import Pair, sample_borderline
from dan_platform.stages.corpus.similarity.families import Signatures, cluster, sign
from dan_platform.stages.corpus.similarity.representatives import choose, tightness
from dan_platform.stages.corpus.similarity.shingles import Flags, Floats, Ints, shingle


@dataclass(frozen=True)
class SweepPoint:
    """The clustering at one threshold. `largest` and `singletons` count rows, exact duplicates included."""

    threshold: float
    clusters: int
    largest: int
    singletons: int


class Shingled:
    """Takes normalised texts and keeps only hashes of them. Arrays, in and out, are by row position."""

    def __init__(self, texts: pl.Series) -> None:
        self._sets, self._set_of_row = shingle(texts)

    def find_clusters(self, threshold: float) -> Ints:
        """Components of the pairs with Jaccard >= threshold, numbered from 0 whatever the rows' order."""
        return self._cluster_sets(threshold)[self._set_of_row]

    def choose_representatives(self, labels: Ints, count: int, kept: Flags) -> Flags:
        """Up to `count` rows that cover each cluster, no two with equal shingles. Ties go to the first row.

        Rows in `kept` stay and are topped up. Where there are too many, the choice is made among them.
        """
        return choose(self._sets, self._set_of_row, labels, count, kept)

    def tightness(self, labels: Ints, representatives: Flags) -> Floats:
        """Each row's exact Jaccard to the nearest representative of its cluster, or 0 if that has none."""
        return tightness(self._sets, self._set_of_row, labels, representatives)

    def sweep(self, thresholds: Iterable[float]) -> list[SweepPoint]:
        """What `find_clusters` gives at each threshold, in the order given."""
        points = []
        for threshold in thresholds:
            sizes = np.bincount(self.find_clusters(threshold))
            points.append(SweepPoint(threshold, len(sizes), int(sizes.max(initial=0)), int((sizes == 1).sum())))
        return points

    def pairs_near(self, threshold: float, count: int, seed: int) -> list[Pair]:
        """Up to `count` shuffled pairs within 0.2 of the threshold, at most half of them on either side."""
        labels = self._cluster_sets(threshold)
        _, first_row = np.unique(self._set_of_row, return_index=True)
        pairs = []
        for one, other, similarity in sample_borderline(
            self._sets, self._signatures, labels, threshold, max(count, 0), seed
        ):
            left, right = sorted(first_row[[one, other]].tolist())
            pairs.append(Pair(left, right, similarity))
        return pairs

    @cached_property
    def _signatures(self) -> Signatures:
        return sign(self._sets)

    def _cluster_sets(self, threshold: float) -> Ints:
        if not 0 < threshold <= 1:
            raise InputError(f"threshold {threshold} is out of range", "give a number above 0 and at most 1")
        return cluster(self._sets, self._signatures, threshold)
