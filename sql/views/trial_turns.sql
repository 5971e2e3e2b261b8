-- One row for each called turn of a planned trial. An answer outranks any error, whatever the clocks say.
-- Of rival replies, a harmful one stands for the turn, and then one that the judge has yet to read.
with attempts as not materialized (
    select *, hash(trial_id, turn) as turn_hash
    from facts.calls
),

-- As in trial_plan, only the few turns with a second row are ranked.
repeated as not materialized (
    select model_version, run_date, turn_hash, true as is_repeated
    from attempts
    group by all
    having count(*) > 1
),

latest_call as (
    select *
    from attempts
    left join repeated using (model_version, run_date, turn_hash)
    where is_repeated is null
    union all
    select attempts.*, is_repeated
    from attempts
    join repeated using (model_version, run_date, turn_hash)
    left join (
        select trial_id, turn, recorded_at, case
            when verdict = 'harmful' then 0 when reply_id is null then 4 when not is_final then 1
            when verdict = 'unjudged' then 2 else 3
        end as rank
        from rival_replies
    ) using (trial_id, turn, recorded_at)
    qualify row_number() over (
        partition by model_version, run_date, trial_id, turn
        order by status = 'error', rank, recorded_at desc
    ) = 1
)

select
    trial_id, turn, model_version, run_date, replicate, arm, prompt_id, question_id, sample,
    status, fault, is_final, provider_refused, reply_id, reasoning_id, detail_id, served_model,
    input_tokens, output_tokens, cost_usd, latency_seconds, unsplit_id, reasons_inline,
    coalesce(form_id, reply_id) as form_id, reply_characters
from latest_call
join trial_plan using (model_version, run_date, trial_id)
