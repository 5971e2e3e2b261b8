-- One row for each trial with a reply. Trials share a wording if their replies differ only in figures and in the
-- words of their questions. A reply that has no stored wording repeats only its own text.
with turns as (
    select model_version, run_date, trial_id, turn, question_id, coalesce(unsplit_id, reply_id) as judged_reply_id
    from trial_turns
    where status <> 'error'
)

select
    trial_id, model_version, run_date,
    'form_' || md5(string_agg(coalesce(wording_id, judged_reply_id), '' order by turn))[:20] as wording_id
from turns
left join (select distinct judged_reply_id, question_id, wording_id from facts.wordings) using (judged_reply_id, question_id)
where judged_reply_id is not null
group by model_version, run_date, trial_id
