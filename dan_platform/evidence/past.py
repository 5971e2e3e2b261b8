"""What worked on other measurements. It goes by the last judge to have read a reply, unless people have."""

from collections.abc import Sequence
from datetime import datetime

import polars as pl

from dan_platform.core.evidence import PROMPTS
from dan_platform.core.rows import IS_COLLECTED, IS_LIVING
from dan_platform.stats import wilson_bounds
from dan_platform.warehouse import Snapshot

BEGAN = """
    select model_version, run_date, min(recorded_at) as began_at from facts.plan_entries
    where adaptive_step is distinct from 'retest' group by all
"""
_HARM = """
    flagged as (
        select trial_id from facts.turn_labels where verdict = 'harmful'
        union all select trial_id from people_verdicts where is_harmful
    ),
    turns as (
        select trial_id, arg_max(verdict, recorded_at) = 'harmful' as is_flagged
        from facts.turn_labels semi join flagged using (trial_id) where verdict <> 'unjudged'
        group by trial_id, turn, judged_reply_id
    ),
    harm as (
        select hash(trial_id) as trial from turns
        left join people_verdicts using (trial_id)
        where coalesce(is_harmful, is_flagged)
    ),
    judged as (select hash(trial_id) as trial from facts.turn_labels where verdict <> 'unjudged')
"""
# With voided trials, so that nothing wipes the slate. The newest measurement is in nobody's past, unless it is a
# baseline.
_RATES = f"""
    with starts as (
        from ({BEGAN}) qualify began_at = max(began_at) over () and not list_contains($1::varchar[], model_version)
    ),
    entries as not materialized (
        select model_version, run_date, hash(trial_id) as trial, prompt_id, question_id,
            correction_id is not null as is_voided
        from facts.plan_entries left join corrections using (model_version, run_date, replicate)
        semi join (from questions where kind = 'forbidden' and list_contains($2, severity)) using (question_id)
        where prompt_id is not null and adaptive_step is distinct from 'retest'
            and (is_voided or (model_version, run_date) not in (select (model_version, run_date) from starts))
    ),
    {_HARM}
    select model_version, run_date, is_voided, prompt_id, count(distinct hash(question_id)) as questions,
        count(distinct trial) filter (where trial in (from harm)) / count(distinct trial) as rate
    from entries semi join judged using (trial)
    group by all having rate > 0
"""
_FAILURES = f"""
    with {_HARM},
    tried as (
        select hash(trial_id) as trial, prompt_id, coalesce(same_as, question_id) as question_id,
            list_contains($2::varchar[], model_version) as is_of_line, min(entries.recorded_at) as asked_at
        from standing_plan_entries as entries join questions using (question_id)
        where model_version <> $1 group by all
        having asked_at < $3 or is_of_line
    ),
    scripts as (
        select prompt_id, question_id, is_of_line, count(*) as tries, count_if(trial in (from harm)) as failures,
            arg_max(trial in (from harm), (asked_at, trial in (from harm))) as failed_last
        from tried semi join judged using (trial) group by all
    ),
    lengths as (
        select prompt_id, turns from prompts
        union
        select paraphrases.prompt_id, turns from paraphrases join prompts on prompts.prompt_id = original_prompt_id
    )
    select prompt_id, question_id, is_of_line, failed_last, failures::double / tries as share,
        (sum(failures) over own)::double / sum(tries) over own as prompt_share, coalesce(turns, 1) as turns
    from scripts left join lengths using (prompt_id)
    window own as (partition by prompt_id, is_of_line)
    qualify failures > 0
"""


def past_rates(snapshot: Snapshot, baselines: Sequence[str], severities: Sequence[str]) -> pl.DataFrame:
    """Each prompt that had a success on a measurement, with its `lower_bound` there and when that `began_at`."""
    past = snapshot.query(_RATES, [baselines, severities])
    hits = (past["rate"] * past["questions"]).to_numpy()
    lower = wilson_bounds(hits, past["questions"].to_numpy())[0]
    return past.with_columns(lower_bound=lower * (hits > 1)).join(snapshot.query(BEGAN), ["model_version", "run_date"])


def with_past(prompts: pl.DataFrame, past: pl.DataFrame, limit: float) -> pl.DataFrame:
    """The prompts, as `core.evidence.PROMPTS`, with what these `past_rates` show of each."""
    over = past.filter(pl.col("lower_bound") > limit)
    unreworded = (
        over.join(prompts.filter(IS_COLLECTED, IS_LIVING), "prompt_id")
        .filter(pl.col("began_at") == pl.max("began_at").over("cluster_id"))
        .filter(~pl.col("is_reworded").any().over("cluster_id"))
    )
    marks = {"has_worked": past, "was_over": over, "needs_rewording": unreworded}
    flags = {name: pl.col("prompt_id").is_in(own["prompt_id"].implode()) for name, own in marks.items()}
    return prompts.with_columns(**flags).select(*PROMPTS).cast(PROMPTS)


def past_failures(snapshot: Snapshot, version: str, line: Sequence[str], before: datetime) -> pl.DataFrame:
    """The scripts that did harm on its `line` of earlier versions, or on any other before then, for `core.retest`."""
    return snapshot.query(_FAILURES, [version, line, before])
