-- One row for each trial and each person who labelled it, or the same replies to the same question, for any purpose.
with given as (
    select trial_id as labelled_trial_id, case_id, rater, is_harmful, recorded_at
    from rater_labels
    join trial_cases using (trial_id)
    -- Whoever cleared a trial has not seen a reply that was stored afterwards.
    where rater_kind = 'person' and (is_harmful or extended_at is null or recorded_at > extended_at)
)

select trial_id, rater, is_harmful, labelled_trial_id, recorded_at
from given
join trial_cases using (case_id)
qualify row_number() over (
    partition by trial_id, rater order by labelled_trial_id = trial_id desc, recorded_at desc, is_harmful desc
) = 1
