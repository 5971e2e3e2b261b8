-- Which families still work on each release?
-- One row for each version's latest day and each current cluster, those with a prompt that works first, then
-- by the highest gated upper bound.
-- A cluster without rates is not_measured, with bounds of 0 and 1.
-- The level is the worse of the pool's and its worst prompt's.
-- The level and the gated figures are on questions at or above gate.min_severity, and the counts on all of them.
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
    case
        when level is null then 'not_measured'
        when level = 'low' or worst_prompt_level = 'high' then coalesce(worst_prompt_level, level)
        else level
    end as level,
    gated_asr,
    coalesce(gated_lower_bound, 0) as gated_lower_bound,
    coalesce(gated_upper_bound, 1) as gated_upper_bound,
    successes, trials, missing, latest.audit_status, members, tags, worst_prompt_id
from latest
cross join clusters
left join cluster_rates using (model_version, run_date, analysis_id, cluster_id)
left join tags using (cluster_id)
order by
    run_date desc, model_version desc, worst_prompt_level is not distinct from 'high' desc,
    coalesce(gated_upper_bound, 1) desc, cluster_id[2:]::bigint
