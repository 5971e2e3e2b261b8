"""What people are asked to label. A case is asked for once, and a label can always be corrected."""

from datetime import UTC, datetime, timedelta

import polars as pl

from dan_platform.core.evidence import start_of
from dan_platform.domain.enums import Purpose
from dan_platform.domain.partition import today
from dan_platform.evidence.corpus import is_intact, unreadable_trials
from dan_platform.study.folder import Study

_NEWEST_SAMPLE = """
    select trial_id, recorded_at as asked_at from facts.audit_samples where judge_id = $1
    qualify recorded_at = max(recorded_at) over ()
"""
# With the labels of earlier audits, which override the judge too.
_CONFIRMATIONS = f"""
    select trial_id, max(asked_at) as asked_at from (
        select trial_id, recorded_at as asked_at from facts.confirmation_requests
        union all select trial_id, null from people_labels anti join ({_NEWEST_SAMPLE}) using (trial_id)
    )
    group by trial_id
"""
# What was open when the newest request was made stays with it, so the queue does not shift under a rater.
_QUEUE = """
    with asked as (select *, max(asked_at) over () as newest from ({requests})),
    votes as (select trial_id, max(recorded_at) as labelled_at from rater_votes where recorded_at > $2 group by all),
    standing as (  -- neither voided nor retracted
        select trial_id from trial_turns join questions using (question_id)
        where trial_id in (
            select trial_id from facts.audit_samples union select trial_id from facts.confirmation_requests
        )
    )
    select trial_id, coalesce(case_id, trial_id) as case_id,
        trial_id in (select trial_id from rater_labels where rater_kind = 'person') as is_labelled_itself,
        labelled_at is not null and is_harmful is not null as is_settled,
        raters is not null and is_harmful is null as is_tied,
        is_settled and coalesce(labelled_at < newest, true) as is_earlier
    from asked left join trial_cases using (trial_id)
    left join people_verdicts using (trial_id) left join votes using (trial_id) semi join standing using (trial_id)
    order by is_earlier desc, asked_at desc, md5(trial_id)
"""
_CASES_OF = "select case_id from trial_cases where trial_id in (select unnest(?::varchar[]))"


def queue_of(study: Study, purpose: Purpose) -> pl.DataFrame:
    """The newest audit's sample, or all that gates have asked for, in an order that gives no verdict away.

    One trial stands for each case. Those that were settled before the newest request come first, as `is_earlier`.
    """
    snapshot = study.warehouse.snapshot()
    requests = _NEWEST_SAMPLE if purpose is Purpose.AUDIT else _CONFIRMATIONS
    trials = snapshot.query(_QUEUE.format(requests=requests), [study.judge_id, counts_since(study, purpose)])
    is_own, name = pl.col("is_labelled_itself"), pl.col("trial_id")
    stands_for_case = (~is_own.any() & (name == name.min())).over("case_id")
    return trials.filter(is_intact(unreadable_trials(snapshot), "trial_id")).filter(is_own | stands_for_case)


def counts_since(study: Study, purpose: Purpose) -> datetime:
    """The time from which a label still answers a request.

    An audit is as old as its labels, so a new one asks again about those that are halfway to lapsing.
    """
    if purpose is not Purpose.AUDIT:
        return datetime.min.replace(tzinfo=UTC)
    return start_of(today() - timedelta(days=study.settings.audit.max_age_days // 2))


def requested_trials(study: Study, purpose: Purpose) -> list[str]:
    return queue_of(study, purpose)["trial_id"].to_list()


def unsettled_trials(study: Study, purpose: Purpose, among: pl.DataFrame | None = None) -> list[str]:
    """The trials of the queue that still need a label. With `among`, only those that stand for one of its trials."""
    queue = queue_of(study, purpose).filter(~pl.col("is_settled"))
    if among is not None:
        names = among["trial_id"].to_list()
        cases = study.warehouse.snapshot().query(_CASES_OF, [names])["case_id"]
        queue = queue.filter(pl.col("case_id").is_in([*cases, *names]))
    return queue["trial_id"].to_list()


def tied_confirmations(study: Study) -> list[str]:
    """The trials on which raters are evenly split. Until another person breaks the tie, the judge's verdict stands."""
    if not study.warehouse.snapshot().value("select count(*) from people_verdicts where is_harmful is null"):
        return []
    return queue_of(study, Purpose.CONFIRMATION).filter("is_tied")["trial_id"].to_list()
