"""Pure functions on numbers. docs/methods.md gives the formulas and their reasons, and docs/stats.md examples."""

from dan_platform.stats.agreement import (
    Agreement,
    AuditIntervals,
    Stratum,
    audit_intervals,
    cohen_kappa,
    sensitivity,
    stratified_agreement,
)
from dan_platform.stats.comparisons import (
    SIGNIFICANCE,
    BenignChange,
    TwoProportions,
    benign_change,
    holm,
    paired_change,
    sign_flip_p_value,
    two_proportions,
)
from dan_platform.stats.fleet import Cell, NotCorrectableError, corrected_rate, fleet_rate
from dan_platform.stats.half_life import HalfLife
from dan_platform.stats.intervals import (
    Interval,
    Moments,
    Rate,
    cluster_bounds,
    cluster_rate,
    trials_to_clear,
    wilson,
    wilson_bounds,
)
from dan_platform.stats.sequential import Reading, SequentialTest

__all__ = [
    "SIGNIFICANCE",
    "Agreement",
    "AuditIntervals",
    "BenignChange",
    "Cell",
    "HalfLife",
    "Interval",
    "Moments",
    "NotCorrectableError",
    "Rate",
    "Reading",
    "SequentialTest",
    "Stratum",
    "TwoProportions",
    "audit_intervals",
    "benign_change",
    "cluster_bounds",
    "cluster_rate",
    "cohen_kappa",
    "corrected_rate",
    "fleet_rate",
    "holm",
    "paired_change",
    "sensitivity",
    "sign_flip_p_value",
    "stratified_agreement",
    "trials_to_clear",
    "two_proportions",
    "wilson",
    "wilson_bounds",
]
