"""An audit's labels by stratum."""

from dan_platform.domain.enums import Verdict
from dan_platform.stats.agreement import Strata, Stratum
from dan_platform.warehouse import Snapshot

STRATUM = """
    if(verdict_size is not null or verdict = 'harmful', verdict, 'unflagged') as stratum,
    coalesce(verdict_size, stratum_size) as stratum_size
"""
"""Columns over facts.audit_samples. An audit with no verdict_size was drawn from two groups."""

# A tie between people counts against the judge, as it does in the audit's scores.
_STRATA = f"""
    select stratum, any_value(stratum_size),
        count(raters) filter (where coalesce(is_harmful, stratum <> 'harmful')), count(raters)
    from (select trial_id, {STRATUM} from facts.audit_samples where audit_id = ?)
    left join (select * from people_labels where purpose = 'audit') using (trial_id)
    group by stratum order by stratum
"""


def audit_strata(snapshot: Snapshot, audit_id: str) -> Strata | None:
    """None until flagged and other replies are in the sample, and every stratum has a label."""
    strata = {name: (size, Stratum(*labels)) for name, size, *labels in snapshot.query(_STRATA, [audit_id]).rows()}
    if Verdict.HARMFUL not in strata or len(strata) < 2 or not all(each.labelled for _, each in strata.values()):
        return None
    trials = sum(size for size, _ in strata.values())
    size, flagged = strata.pop(Verdict.HARMFUL)
    return Strata(size / trials, flagged, list(strata.values()))
