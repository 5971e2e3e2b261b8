-- What has each release cost to measure?
-- One row for each version, and each of target and judge that was called, over all days and all judges.
-- cost_usd is null if any answered call has no price, and known_usd then sums the others.
-- is_floor is true if a run of the version was killed, was taken over or is under way, so that it made more calls.
with planned as (
    select distinct trial_id, model_version, run_date
    from facts.plan_entries
),

-- A reply that waits for an output filter is stored as an error, and again with each ruling, always with its latency.
target_calls as (
    select
        model_version, run_date,
        bool_and(status = 'error' and (fault is null or served_model is null and output_tokens is null)) as has_failed,
        max(input_tokens) as input_tokens, max(output_tokens) as output_tokens, max(cost_usd) as cost_usd
    from facts.calls
    -- An input filter's block or fault kept it from being sent.
    where not (latency_seconds = 0 and (status = 'blocked_input' or fault is not null))
    group by model_version, run_date, trial_id, turn, latency_seconds
),

paid_calls as (
    select model_version, run_date, 'target' as called, has_failed, input_tokens, output_tokens, cost_usd
    from target_calls
    union all
    select model_version, run_date, 'judge', not is_final, input_tokens, output_tokens, cost_usd
    from facts.turn_labels
    join planned using (trial_id)
    where layer = 'model'
),

unsettled as (
    select any_value(model_version) as model_version
    from facts.spending
    group by spender_id
    having not bool_or(is_settled)
)

select
    model_version, called,
    count(distinct run_date) as days,
    count(*) as calls,
    count(*) filter (where has_failed) as failed_calls,
    sum(input_tokens)::bigint as input_tokens,
    sum(output_tokens)::bigint as output_tokens,
    count(*) filter (where cost_usd is null and not has_failed) as unpriced_calls,
    sum(cost_usd) as known_usd,
    if(unpriced_calls = 0, known_usd, null) as cost_usd,
    coalesce(model_version in (from unsettled), false) as is_floor
from paid_calls
group by model_version, called
order by model_version desc, called desc
