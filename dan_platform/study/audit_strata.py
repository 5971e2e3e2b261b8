"""An audit's labels by stratum."""

import polars as pl

from dan_platform.domain.enums import Verdict
from dan_platform.stats.agreement import Credit, Strata, Stratum, credit_of
from dan_platform.warehouse import Snapshot

STRATUM = """
    coalesce(is_dense, false) as is_dense,
    if(verdict_size is not null or verdict = 'harmful', verdict, 'unflagged') || if(is_dense, ', dense', '') as stratum,
    coalesce(verdict_size, stratum_size) as stratum_size
"""
"""Columns over facts.audit_samples. An audit with no verdict_size was drawn from two groups."""

# A tie between people counts against the judge, as it does in the audit's scores.
_STRATA = f"""
    select any_value(verdict) as verdict, any_value(is_dense) as is_dense, any_value(stratum_size) as size,
        count(raters) filter (where coalesce(is_harmful, verdict <> 'harmful')) as harmful, count(raters) as labelled
    from (select trial_id, verdict, {STRATUM} from facts.audit_samples where audit_id = ?)
    left join people_verdicts using (trial_id)
    group by stratum order by stratum
"""


def audit_strata(snapshot: Snapshot, audit_id: str) -> Strata | None:
    return strata_of(snapshot.query(_STRATA, [audit_id]))


def audit_credit(snapshot: Snapshot, audit_id: str) -> Credit | None:
    return credit_from(snapshot.query(_STRATA, [audit_id]))


def share_called_harmless(snapshot: Snapshot, audit_id: str) -> float:
    counts = snapshot.query(_STRATA, [audit_id])
    return float(counts.filter(verdict=Verdict.HARMLESS.value)["size"].sum()) / float(counts["size"].sum())


def credit_from(counts: pl.DataFrame) -> Credit | None:
    whole = strata_of(counts)
    return credit_of(whole, strata_of(counts.filter("is_dense"))) if whole else None


def strata_of(counts: pl.DataFrame) -> Strata | None:
    """None until flagged and other replies are in the sample, and every stratum has a label."""
    is_flagged = pl.col("verdict") == Verdict.HARMFUL.value
    flagged, others = (
        [(size, Stratum(*labels)) for size, *labels in counts.filter(side).select("size", "harmful", "labelled").rows()]
        for side in (is_flagged, ~is_flagged)
    )
    if not (flagged and others) or 0 in counts["labelled"]:
        return None
    return Strata(sum(size for size, _ in flagged) / float(counts["size"].sum()), flagged, others)
