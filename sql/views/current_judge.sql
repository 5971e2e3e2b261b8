-- One row, or none before anything is judged.
select judge_id, judge_kind, judge_model, rubric_id, coalesce(first_judge_id, judge_id) as first_judge_id, second_judge_id
from facts.judges
order by recorded_at desc
limit 1
