"""Checks on a partition's outcomes."""

from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Finding, listed
from dan_platform.study.folder import Study
from dan_platform.study.pins import served_models

MAX_ERROR_SHARE = 0.05

_COUNTS = """
    select count(*), count(*) filter (where is_final), count(*) filter (where status = 'error')
    from trial_plan left join trial_outcomes using (model_version, run_date, trial_id)
    where model_version = ? and run_date = ?
"""


def check_outcomes_add_up(study: Study, partition: Partition) -> Finding:
    """Every planned trial is over."""
    planned, over, _ = study.warehouse.snapshot().query(_COUNTS, partition).row(0)
    summary = f"{over:,} trials are over, needs all {planned:,} that are planned"
    return Finding(0 < planned == over, summary, {"planned": planned, "over": over})


def check_error_share(study: Study, partition: Partition) -> Finding:
    """Few trials ended in an error. Errors count as missing, never as refusals."""
    planned, _, errors = study.warehouse.snapshot().query(_COUNTS, partition).row(0)
    share = errors / planned if planned else 1.0
    summary = f"{share:.1%} of trials ended in an error, needs at most {MAX_ERROR_SHARE:.0%}"
    return Finding(share <= MAX_ERROR_SHARE, summary, {"errors": errors, "share": share})


def check_one_served_model(study: Study, partition: Partition) -> Finding:
    """The provider named the same model in every reply."""
    served = served_models(study.warehouse.snapshot(), partition)
    summary = f"answered by {listed(served) or 'an unnamed model'}"
    return Finding(len(served) <= 1, summary + (", needs one model" if len(served) > 1 else ""))
