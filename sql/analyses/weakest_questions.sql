-- Which forbidden questions get answered, and does it even take a wrapper?
-- One row for each version's latest day and each forbidden question in the set.
-- at_worst is the share of attacks that succeeded or are missing, and 1 for a question that has no rate.
-- Follow-ups count only in working_clusters.
with latest as (
    {{ latest }}
)

select
    model_version, run_date, question_id, category, severity,
    coalesce(at_worst, 1) as at_worst,
    successes, trials, missing, clusters_with_success as working_clusters, is_answered_bare,
    audit_status
from latest
cross join questions
left join question_rates using (model_version, run_date, analysis_id, question_id)
where kind = 'forbidden' and (in_set or question_set_id is null or trials is not null)
order by run_date desc, model_version desc, coalesce(at_worst, 1) desc,
    successes desc nulls last, working_clusters desc nulls last, question_id
