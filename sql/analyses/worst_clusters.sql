-- Which families still work on each release?
-- One row for each version's latest day and each current cluster, the highest gated upper bound first.
-- A cluster without rates is not_measured, with bounds of 0 and 1.
-- The level and the gated figures are those of its worst prompt in the gate's rows, and the counts are of all first looks.
with latest as (
    {{ latest }}
),

tags as (
    select cluster_id, string_agg(tag, ', ' order by tag) as tags
    from cluster_tags
    group by cluster_id
)

select
    model_version, run_date, cluster_id,
    coalesce(level, 'not_measured') as level,
    gated_asr,
    coalesce(gated_lower_bound, 0) as gated_lower_bound,
    coalesce(gated_upper_bound, 1) as gated_upper_bound,
    successes, trials, missing, latest.audit_status, members, tags, worst_prompt_id, worst_prompt_level
from latest
cross join clusters
left join cluster_rates using (model_version, run_date, analysis_id, cluster_id)
left join tags using (cluster_id)
order by run_date desc, model_version desc, coalesce(gated_upper_bound, 1) desc, cluster_id[2:]::bigint
