"""Texts shingled once, for every question about their similarity."""

from functools import cached_property

import numpy as np
import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.stages.corpus.similarity.families import Signatures, cluster, sign
from dan_platform.stages.corpus.similarity.shingles import Flags, Floats, Ints, jaccard, shingle, shingles_of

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
