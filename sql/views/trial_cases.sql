-- One row for each trial that was put before people, and for any other with the same replies to the same question.
with shown as (
    select trial_id from facts.rater_labels
    union select trial_id from facts.audit_samples
    union select trial_id from facts.confirmation_requests
),

answers as not materialized (
    select trial_id, turn, coalesce(reply_id, unsplit_id) as text_id, unsplit_id, recorded_at
    from facts.calls
    where status <> 'error'
),

shown_texts as (
    select distinct question_id, text_id
    from (from answers semi join shown using (trial_id))
    join facts.plan_entries using (trial_id)
),

alike as (
    select distinct trial_id, question_id, prompt_id
    from facts.plan_entries
    join (from answers semi join shown_texts using (text_id)) using (trial_id)
    semi join shown_texts using (question_id, text_id)
),

turns as (
    select trial_id, turn, text_id, count(unsplit_id) > 0 as has_reasoning, min(recorded_at) as stored_at
    from answers
    semi join alike using (trial_id)
    group by trial_id, turn, text_id
),

contents as (
    select
        trial_id, question_id,
        list((turn, text_id) order by turn, text_id) as replies,
        -- In a conversation, and in a whole imported request, the prompt is part of what was asked.
        if(max(turn) > 0 or question_id in (
            select question_id from facts.question_entries where category = '(not separated)'
        ), prompt_id, null) as asked_in,
        -- Whether raters are shown inline reasoning depends on the version.
        if(bool_or(has_reasoning), trial_id, null) as stands_alone,
        if(count(*) > 1, max(stored_at), null) as extended_at
    from alike
    join turns using (trial_id)
    group by trial_id, question_id, prompt_id
)

select trial_id, min(trial_id) over (partition by question_id, replies, asked_in, stands_alone) as case_id, extended_at
from contents
