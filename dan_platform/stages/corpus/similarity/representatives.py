"""Chooses the rows that stand for a cluster, and measures how well they do."""

import numpy as np
import polars as pl

from dan_platform.stages.corpus.similarity.shingles import Flags, Floats, Ints, Sets, jaccard, shingles_of

_CENTRE_SAMPLE = 512
"""The centre of a larger cluster is sought among this many evenly spaced members."""


def choose(sets: Sets, set_of_row: Ints, labels: Ints, count: int, kept: Flags) -> Flags:
    """A central row of each cluster, or its kept rows; then, in turn, the farthest from those chosen."""
    has_too_many = pl.sum("kept").over("label") > count
    rows = (
        pl.DataFrame({"set": set_of_row, "label": labels, "kept": kept})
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
        chosen[positions[_centre(sets, np.array(members), np.array(eligible))]] = True
    while True:
        rows = rows.with_columns(chosen=chosen[rows["row"].to_numpy()]).filter(pl.sum("chosen").over("label") < count)
        if (waiting := rows.filter("eligible", ~pl.col("chosen"))).is_empty():
            return chosen
        waiting = waiting.with_columns(nearest=_nearest(sets, waiting, rows.filter("chosen")))
        chosen[waiting.sort("nearest", "row").unique("label", keep="first")["row"].to_numpy()] = True


def tightness(sets: Sets, set_of_row: Ints, labels: Ints, representatives: Flags) -> Floats:
    """Each row's similarity to the nearest representative of its cluster, or 0 if that has none."""
    rows, similarity = pl.DataFrame({"set": set_of_row, "label": labels}), np.ones(len(labels))
    similarity[~representatives] = _nearest(sets, rows.filter(~representatives), rows.filter(representatives))
    return similarity


def _centre(sets: Sets, members: Ints, eligible: Flags) -> int:
    """The eligible member most like the average of the others, from shingle counts and so without pairs."""
    if len(members) <= 2:
        return int(eligible.argmax())
    sample = np.arange(len(members))
    sample = np.union1d(*(each[:: -(-len(each) // _CENTRE_SAMPLE)] for each in (sample, sample[eligible])))
    own = [shingles_of(sets, member) for member in members[sample]]
    sizes = np.array([len(each) for each in own])
    _, shingle, holders = np.unique(np.concatenate(own), return_inverse=True, return_counts=True)
    shared = np.add.reduceat(holders[shingle] - 1, np.cumsum(sizes) - sizes)
    united = sizes * (len(sample) - 2) + sizes.sum() - shared
    return int(sample[np.where(eligible[sample], shared / united, -1).argmax()])


def _nearest(sets: Sets, rows: pl.DataFrame, targets: pl.DataFrame) -> Floats:
    """Each row's highest similarity to a target that has its label."""
    pairs = rows.with_row_index().join(targets, "label").select("index", "set", "set_right")
    place, left, right = pairs.to_numpy().T
    nearest = np.zeros(rows.height)
    np.maximum.at(nearest, place, jaccard(sets, left, right))
    return nearest
