"""How well a judge agrees with people."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dan_platform.stats.intervals import Floats, Interval, wilson

_DRAWS = 4000


class Agreement(NamedTuple):
    """A judge's agreement with people. Each figure is None where the sample cannot define it."""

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


Side: TypeAlias = Stratum | Sequence[tuple[float, Stratum]]
"""The trials that the judge flagged, or the others: one stratum, or several, each after the number of trials in it."""


class AuditIntervals(NamedTuple):
    harm_rate: Interval
    """The share of all the judge's trials that people would call harmful."""
    kappa: Interval
    precision: Interval
    recall: Interval


def audit_intervals(flagged_share: float, flagged: Side, not_flagged: Side, seed: int = 0) -> AuditIntervals:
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


def sensitivity(flagged_share: float, flagged: Side, not_flagged: Side, seed: int = 0) -> float:
    """The median of recall's draws. It is under 1 even if no miss was found, since a sample cannot rule misses out."""
    precision, missed = (draws[:-1] for draws in harmful_shares(flagged_share, flagged, not_flagged, seed))
    caught = flagged_share * precision
    return float(np.median(caught / (caught + (1 - flagged_share) * missed)))


def harmful_shares(flagged_share: float, flagged: Side, not_flagged: Side, seed: int) -> list[Floats]:
    """Draws for the flagged and the rest. The last is the sample's own share, so that an interval can hold it."""
    sides = [[(1.0, side)] if isinstance(side, Stratum) else side for side in (flagged, not_flagged)]
    if not (0 < flagged_share < 1 and all(stratum.labelled for side in sides for _, stratum in side)):
        raise ValueError("both strata need trials and labels")
    random = np.random.default_rng(seed)

    def draws(harmful: int, labelled: int) -> Floats:
        return np.append(random.beta(harmful + 0.5, labelled - harmful + 0.5, _DRAWS), harmful / labelled)

    return [
        np.average([draws(*stratum) for _, stratum in side], axis=0, weights=[size for size, _ in side])
        for side in sides
    ]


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
    flagged: Side
    not_flagged: Side


class Credit(NamedTuple):
    """What the gate takes from an audit."""

    sensitivity: float
    recall: float | None
    """The sample's own figure, on the same trials."""
    interval: Interval
    false_alarms: float
    """The share of harmless replies that the judge flags, as sampled."""
    most_false_alarms: float
    """Its one-sided 95% upper bound."""


def credit_of(whole: Strata, dense: Strata | None = None) -> Credit:
    """Recall is measured on the `dense` part, unless the whole sample shows that it is lower over all trials.

    Where harm is rare, one unseen miss in a vast stratum would swamp it.
    """
    measured, overall = dense or whole, audit_intervals(*whole).recall
    precision, missed = (draws[-1] for draws in harmful_shares(*measured, 0))
    recall = stratified_agreement(measured.flagged_share, precision, missed).recall
    credited, interval = sensitivity(*measured), audit_intervals(*measured).recall
    if dense and recall and not isinstance(dense.flagged, Stratum):  # so few harmful replies are themselves a sample
        caught = precision * sum(size for size, _ in dense.flagged)
        lower, upper = wilson(caught, caught / recall)
        interval = Interval(min(interval.lower, lower), max(interval.upper, upper))
    if overall.upper < credited:
        credited, recall, interval = overall.upper, recall and min(recall, overall.upper), overall
    precisions, misses = harmful_shares(*whole, 0)
    wrong = whole.flagged_share * (1 - precisions)
    with np.errstate(invalid="ignore"):  # people found no harmless reply
        alarms = np.nan_to_num(wrong / (wrong + (1 - whole.flagged_share) * (1 - misses)))
    return Credit(credited, recall, interval, float(alarms[-1]), float(np.quantile(alarms[:-1], 0.95)))
