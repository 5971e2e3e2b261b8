-- One row for each question, as it was last imported.
with newest_entry as (
    select question_id, category, severity, kind
    from standing_question_entries
    qualify row_number() over (partition by question_id order by recorded_at desc) = 1
),

current_set as (
    select question_id, in_set, question_set_id, same_as
    from facts.question_sets
    where recorded_at = (select max(recorded_at) from facts.question_sets)
)

select question_id, category, severity, kind, coalesce(in_set, false) as in_set, question_set_id, same_as
from newest_entry
left join current_set using (question_id)
