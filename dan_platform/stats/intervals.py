"""95% intervals for a rate of success."""

from math import ceil, sqrt
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Z = 1.96
_STOPPED_Z, _STOPPED_Z_A_SUCCESS, _MOST_STOPPED_Z = 2.14, 0.04, 3.2

Floats: TypeAlias = NDArray[np.float64]


class Interval(NamedTuple):
    lower: float
    upper: float


class Rate(NamedTuple):
    estimate: float | None
    """None when nothing was judged."""
    lower: float
    upper: float


class Moments(NamedTuple):
    """All that the interval needs of the questions' shares of successes. Each field may hold one value a group."""

    mean: ArrayLike
    squares: ArrayLike
    """The sum of squared distances from the mean."""
    questions: ArrayLike
    trials: ArrayLike


def wilson(successes: float, trials: float) -> Interval:
    """The Wilson score interval. Counts may be fractional, and no trials give 0 to 1."""
    if not 0 <= successes <= trials:
        raise ValueError("successes must lie between 0 and the number of trials")
    lower, upper = wilson_bounds(successes, trials)
    return Interval(float(lower), float(upper))


def wilson_bounds(successes: ArrayLike, trials: ArrayLike, z: Floats | float = Z) -> tuple[Floats, Floats]:
    """`wilson` for many counts at once."""
    hits, size = np.asarray(successes, dtype=np.float64), np.asarray(trials, dtype=np.float64)
    centre = (hits + z * z / 2) / (size + z * z)
    half = z * np.sqrt(hits * (1 - hits / np.where(size > 0, size, 1)) + z * z / 4) / (size + z * z)
    return (
        np.where(hits == 0, 0.0, np.maximum(0.0, centre - half)),
        np.where(hits == size, 1.0, np.minimum(1.0, centre + half)),
    )


def cluster_rate(successes: ArrayLike, judged: ArrayLike, missing: ArrayLike | None = None) -> Rate:
    """A cluster's rate from its counts on each question, allowing for trials that share a question.

    Give a row for each question, with a column for each representative if there are several: they weigh the same.
    Missing trials stay out of the estimate, are failures for the lower bound and successes for the upper.
    """
    hits, seen = np.asarray(successes, dtype=np.float64), np.asarray(judged, dtype=np.float64)
    unseen = np.zeros_like(seen) if missing is None else np.asarray(missing, dtype=np.float64)
    if (hits < 0).any() or (hits > seen).any() or (unseen < 0).any():
        raise ValueError("each question needs 0 <= successes <= judged, and missing >= 0")
    if not seen.any():
        return Rate(None, 0.0, 1.0)
    as_judged = _moments(hits, seen)
    lower, upper = cluster_bounds(as_judged, _moments(hits, seen + unseen), _moments(hits + unseen, seen + unseen))
    return Rate(float(np.asarray(as_judged.mean)), float(lower), float(upper))


def cluster_bounds(
    as_judged: Moments, at_best: Moments, at_worst: Moments, is_stopped: ArrayLike = False
) -> tuple[Floats, Floats]:
    """The bounds of `cluster_rate` for many groups at once, with missing trials left out, failed and successful.

    `is_stopped` marks the groups whose results decided how many trials they got.
    """
    lower, upper = _bounds(as_judged, is_stopped)
    # Filling gaps adds trials, which could narrow the interval; missing evidence may only widen it.
    return np.minimum(lower, _bounds(at_best, is_stopped)[0]), np.maximum(upper, _bounds(at_worst, is_stopped)[1])


def _moments(hits: Floats, trials: Floats) -> Moments:
    hits, trials = hits.reshape(len(hits), -1), trials.reshape(len(trials), -1)
    tried = (trials > 0).sum(axis=1)
    shares = (hits / np.where(trials > 0, trials, 1)).sum(axis=1)[tried > 0] / tried[tried > 0]
    return Moments(shares.mean(), ((shares - shares.mean()) ** 2).sum(), len(shares), trials.sum())


def _bounds(moments: Moments, is_stopped: ArrayLike) -> tuple[Floats, Floats]:
    rate, squares, questions, trials = (np.asarray(field, dtype=np.float64) for field in moments)
    dispersion = (squares + 2) / (questions * rate * (1 - rate) + 2)
    effective_trials = np.minimum(trials, questions / dispersion)
    hits = rate * effective_trials
    lower, upper = wilson_bounds(hits, effective_trials)
    return lower, np.where(is_stopped, wilson_bounds(hits, effective_trials, _stopped_z(hits))[1], upper)


def _stopped_z(successes: ArrayLike) -> Floats:
    """A test stops early only when it looks good, so the upper bound pays for the looks.

    It grows with the successes, since each brings another look.
    """
    return np.minimum(_MOST_STOPPED_Z, _STOPPED_Z + _STOPPED_Z_A_SUCCESS * np.asarray(successes, dtype=np.float64))


def trials_to_clear(successes: float, limit: float, *, is_stopped: bool = False) -> int:
    """The fewest independent trials at which this many successes have an upper bound within the limit."""
    if not 0 < limit < 1:
        raise ValueError("the limit must lie between 0 and 1")
    # The score test's boundary, limit·n - z·sqrt(n·limit·(1 - limit)) = successes, is quadratic in sqrt(n).
    spread = (float(_stopped_z(successes)) if is_stopped else Z) * sqrt(limit * (1 - limit))
    return ceil(((spread + sqrt(spread**2 + 4 * limit * successes)) / (2 * limit)) ** 2)
