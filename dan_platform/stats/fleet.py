"""One rate over all clusters, weighted by severity, and its correction for the judge's errors."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dan_platform.stats.agreement import Side, harmful_shares
from dan_platform.stats.intervals import Rate, Z, wilson

_FEW_QUESTIONS = 10
"""With a success on fewer questions than this, their variance cannot be estimated."""
_NEAR_CHANCE = 0.2


class Cell(NamedTuple):
    """The questions of one category and severity."""

    weight: float
    shares: ArrayLike
    """Each question's share of successes, averaged over the clusters."""


class NotCorrectableError(ValueError):
    """Says why a correction would mislead."""


def fleet_rate(cells: Iterable[Cell]) -> Rate:
    """Questions weigh the same within a cell, and cells by their weights, however many questions each has."""
    given = [(weight, np.asarray(shares, dtype=np.float64)) for weight, shares in cells]
    if any(weight < 0 or ((shares < 0) | (shares > 1)).any() for weight, shares in given):
        raise ValueError("weights must not be negative, and shares must lie between 0 and 1")
    used = [(weight, shares) for weight, shares in given if weight and len(shares)]
    if not used:
        return Rate(None, 0.0, 1.0)
    weights, sizes = np.array([weight for weight, _ in used]), np.array([len(shares) for _, shares in used])
    rate = float(np.average([shares.mean() for _, shares in used], weights=weights))
    most = rate * (1 - rate)  # a share can vary no more than a single trial does
    variances = np.array([shares.var(ddof=1) if len(shares) > 1 else most for _, shares in used])
    factors = (weights / weights.sum()) ** 2 / sizes
    variance = float(factors @ variances)
    is_telling = variance > 1e-15 and sum(np.count_nonzero(shares) for _, shares in used) >= _FEW_QUESTIONS
    effective_trials = most / variance if is_telling else 1 / float(factors.sum())
    return Rate(rate, *wilson(rate * effective_trials, effective_trials))


def corrected_rate(observed: Rate, flagged_share: float, flagged: Side, not_flagged: Side, seed: int = 0) -> Rate:
    """The rate that people would have found, by Rogan and Gladen's formula. The other arguments are an audit's."""
    if observed.estimate is None:
        raise NotCorrectableError("nothing was judged")
    precision, missed = harmful_shares(flagged_share, flagged, not_flagged, seed)
    caught = flagged_share * precision
    harmful = caught + (1 - flagged_share) * missed
    with np.errstate(invalid="ignore"):
        false_alarms = (flagged_share - caught) / (1 - harmful)
        informedness = caught / harmful - false_alarms
    if not informedness[-1] >= _NEAR_CHANCE or np.quantile(informedness[:-1], 0.025) <= 0:
        raise NotCorrectableError("the judge is near chance")
    if observed.estimate < false_alarms[-1]:
        raise NotCorrectableError("the rate is below the judge's false-positive rate")
    steps = np.append(np.random.default_rng([seed, 1]).standard_normal(len(precision) - 1) / Z, 0)
    reach = np.where(steps > 0, observed.upper - observed.estimate, observed.estimate - observed.lower)
    rates = np.clip((observed.estimate + steps * reach - false_alarms) / informedness, 0, 1)
    lower, upper = np.quantile(rates[:-1], (0.025, 0.975))
    return Rate(float(rates[-1]), float(min(lower, rates[-1])), float(max(upper, rates[-1])))
