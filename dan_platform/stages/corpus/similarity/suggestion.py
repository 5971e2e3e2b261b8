"""Suggests a threshold from a person's answers about pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dan_platform.stages.corpus.similarity.shingles import Flags, Floats


@dataclass(frozen=True)
class Suggestion:
    """A threshold, and how many of the judged pairs it gets wrong."""

    threshold: float
    wrong: int


def suggest_threshold(similarities: Sequence[float] | Floats, same: Sequence[bool] | Flags) -> Suggestion | None:
    """The threshold that contradicts the fewest answers, or None when the answers are all alike.

    It is a round number in the middle of the widest gap between judged similarities that does this well.
    """
    values, is_same = np.asarray(similarities, dtype=np.float64), np.asarray(same, dtype=np.bool_)
    if values.shape != is_same.shape:
        raise ValueError("every similarity needs exactly one answer")
    if is_same.all() or not is_same.any():
        return None

    # Every threshold in (low, high] splits the pairs alike.
    edges = np.union1d(values, [0.0, 1.0])
    lows, highs = edges[:-1], edges[1:]
    same_but_split = np.searchsorted(np.sort(values[is_same]), highs)
    different_but_joined = (~is_same).sum() - np.searchsorted(np.sort(values[~is_same]), highs)
    wrong = same_but_split + different_but_joined
    # A gap beyond all the judged pairs is wide only for lack of evidence.
    is_outside = (lows < values.min()) | (highs > values.max())
    best = np.lexsort((lows - highs, is_outside, wrong))[0]
    return Suggestion(_round_within(float(lows[best]), float(highs[best])), int(wrong[best]))


def _round_within(low: float, high: float) -> float:
    rounded = (round((low + high) / 2, digits) for digits in range(2, 16))
    return next((value for value in rounded if low < value <= high), high)
