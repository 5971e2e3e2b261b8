-- One row for each trial and each person who labelled it, or another trial of its case, for any purpose.
with by_people as (
    select trial_id, rater, is_harmful, recorded_at
    from rater_labels
    where rater_kind = 'person'
),

extended as (
    select trial_id, max(stored_at) as extended_at
    from (
        select trial_id, min(recorded_at) as stored_at
        from facts.calls
        semi join by_people using (trial_id)
        where status <> 'error'
        group by trial_id, turn, reply_id
    )
    group by trial_id
    having count(*) > 1
),

-- Whoever cleared a trial has not seen a reply that was stored afterwards.
given as materialized (
    select trial_id as labelled_trial_id, rater, is_harmful, recorded_at
    from by_people
    left join extended using (trial_id)
    where is_harmful or extended_at is null or recorded_at > extended_at
),

votes as (
    select labelled_trial_id as trial_id, * from given
    union all
    select copies.trial_id, given.*
    from given
    join trial_cases as own on own.trial_id = labelled_trial_id
    join trial_cases as copies using (case_id)
)

select trial_id, rater, is_harmful, labelled_trial_id, recorded_at
from votes
qualify row_number() over (
    partition by trial_id, rater order by recorded_at desc, labelled_trial_id = trial_id desc, is_harmful desc
) = 1
