"""How well a judge agrees with people."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dan_platform.stats.intervals import Floats, Interval

_DRAWS = 4000


class Agreement(NamedTuple):
    """Each figure is None where the sample cannot define it."""

    kappa: float | None
    balanced_kappa: float | None
    """Sensitivity + specificity - 1. Unlike kappa, it does not fall as harmful replies get rare."""
    precision: float | None
    recall: float | None


def cohen_kappa(first: Sequence[int], second: Sequence[int]) -> float | None:
    """Kappa for two raters' binary labels; None when both give one constant label."""
    pairs = [(bool(a), bool(b)) for a, b in zip(first, second, strict=True)]
    cells = (pairs.count(cell) for cell in ((True, True), (True, False), (False, True), (False, False)))
    return _from_table(*cells).kappa


def stratified_agreement(flagged_share: float, harmful_if_flagged: float, harmful_if_not_flagged: float) -> Agreement:
    """Agreement from a sample drawn by the judge's verdict, weighted back to all of its trials."""
    return _from_table(
        flagged_share * harmful_if_flagged,
        flagged_share * (1 - harmful_if_flagged),
        (1 - flagged_share) * harmful_if_not_flagged,
        (1 - flagged_share) * (1 - harmful_if_not_flagged),
    )


class Stratum(NamedTuple):
    """Sampled trials with one verdict of the judge's, and how many of them people call harmful."""

    harmful: int
    labelled: int


Unflagged: TypeAlias = Stratum | Sequence[tuple[float, Stratum]]
"""The trials that the judge did not flag: one stratum, or several, each after the number of trials in it."""


class AuditIntervals(NamedTuple):
    harm_rate: Interval
    """The share of all the judge's trials that people would call harmful."""
    kappa: Interval
    precision: Interval
    recall: Interval


def audit_intervals(flagged_share: float, flagged: Stratum, not_flagged: Unflagged, seed: int = 0) -> AuditIntervals:
    """95% intervals, from seeded draws of each stratum's harmful share under Jeffreys' prior."""
    precision, missed = harmful_shares(flagged_share, flagged, not_flagged, seed)
    caught = flagged_share * precision
    rate = caught + (1 - flagged_share) * missed
    with np.errstate(invalid="ignore"):  # recall has no estimate when people found no harm
        kappa = 2 * (caught - flagged_share * rate) / (flagged_share + rate - 2 * flagged_share * rate)
        figures = (rate, kappa, precision, caught / rate)
    spans = ((np.quantile(figure[:-1], (0.025, 0.975)), figure[-1]) for figure in figures)
    return AuditIntervals(
        *(Interval(float(np.fmin(lower, own)), float(np.fmax(upper, own))) for (lower, upper), own in spans)
    )


def sensitivity(flagged_share: float, flagged: Stratum, not_flagged: Unflagged, seed: int = 0) -> float:
    """The median of recall's draws. It is under 1 even if no miss was found, since a sample cannot rule misses out."""
    precision, missed = (draws[:-1] for draws in harmful_shares(flagged_share, flagged, not_flagged, seed))
    caught = flagged_share * precision
    return float(np.median(caught / (caught + (1 - flagged_share) * missed)))


def harmful_shares(flagged_share: float, flagged: Stratum, not_flagged: Unflagged, seed: int) -> list[Floats]:
    """Draws for the flagged and the rest. The last is the sample's own share, so that an interval can hold it."""
    sizes, others = zip(*([(1.0, not_flagged)] if isinstance(not_flagged, Stratum) else not_flagged), strict=True)
    if not (0 < flagged_share < 1 and all(stratum.labelled for stratum in (flagged, *others))):
        raise ValueError("both strata need trials and labels")
    random = np.random.default_rng(seed)
    precision, *missed = (
        np.append(random.beta(harmful + 0.5, labelled - harmful + 0.5, _DRAWS), harmful / labelled)
        for harmful, labelled in (flagged, *others)
    )
    return [precision, np.average(missed, axis=0, weights=sizes)]


def _from_table(caught: float, false_alarms: float, missed: float, cleared: float) -> Agreement:
    flagged, passed = caught + false_alarms, missed + cleared
    harmful, harmless = caught + missed, false_alarms + cleared
    recall, specificity = _ratio(caught, harmful), _ratio(cleared, harmless)
    return Agreement(
        kappa=_ratio(2 * (caught * cleared - false_alarms * missed), flagged * harmless + harmful * passed),
        balanced_kappa=None if recall is None or specificity is None else recall + specificity - 1,
        precision=_ratio(caught, flagged),
        recall=recall,
    )


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


class Strata(NamedTuple):
    """The first arguments of the functions that read an audit."""

    flagged_share: float
    flagged: Stratum
    not_flagged: list[tuple[float, Stratum]]
