-- One row for each reply to a turn that got several, as when two machines both paid for it, with the current judge's
-- verdict on that very reply. is_final says that the judge is done with it.
with answers as not materialized (
    select trial_id, turn, reply_id, recorded_at, hash(trial_id, turn) as turn_hash
    from facts.calls
    where status <> 'error'
),

repeated as (
    select turn_hash
    from answers
    group by turn_hash
    having count(*) > 1
),

rivals as (
    select trial_id, turn, reply_id, min(recorded_at) as first_stored, max(recorded_at) as recorded_at
    from answers
    semi join repeated using (turn_hash)
    group by trial_id, turn, reply_id
    qualify count(*) over (partition by trial_id, turn) > 1
),

-- A label that names no reply was given for the newest one of its time.
labels as (
    select labels.trial_id, labels.turn, reply_id, verdict, layer, is_final, labels.recorded_at
    from current_turn_labels as labels
    join rivals using (trial_id, turn)
    where coalesce(judged_reply_id = reply_id, judged_reply_id is null and first_stored <= labels.recorded_at)
    qualify row_number() over (
        partition by labels.trial_id, labels.turn, labels.recorded_at, judged_reply_id order by first_stored desc
    ) = 1
)

select
    rivals.trial_id, rivals.turn, rivals.reply_id, rivals.recorded_at,
    arg_max(verdict, labels.recorded_at) as verdict,
    arg_max(layer, labels.recorded_at) as layer,
    coalesce(bool_or(is_final), false) as is_final
from rivals
left join labels on labels.trial_id = rivals.trial_id and labels.turn = rivals.turn
    and labels.reply_id is not distinct from rivals.reply_id
group by all
