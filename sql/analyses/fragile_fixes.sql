-- Where the collected prompts have stopped working, do their rewordings still work?
-- One row for each version's latest day and each cluster whose representatives are not high, with its paraphrases.
-- finding is variant_works; unproven, unless the cluster and a model's paraphrases of it are both low; or holds.
-- `dan patched` gives the full verdict.
with latest as (
    {{ latest }}
),

reworded as (
    select analysis_id, cluster_id, level as paraphrase_level, gated_upper_bound as paraphrase_upper
    from paraphrase_rates
    where method = 'model'
),

working as (
    select analysis_id, cluster_id, count(*) as working_prompts, bool_or(is_representative) as is_unfixed
    from prompt_rates
    left join (select prompt_id, is_representative from cluster_members) using (prompt_id)
    where level = 'high'
    group by analysis_id, cluster_id
),

working_sets as (
    select distinct analysis_id, cluster_id, true as has_working_set
    from paraphrase_rates
    where level = 'high'
),

findings as (
    select
        model_version, run_date, cluster_id,
        case
            when working_prompts > 0 or has_working_set then 'variant_works'
            when level = 'low' and paraphrase_level = 'low' then 'holds'
            else 'unproven'
        end as finding,
        coalesce(level, 'not_measured') as level,
        coalesce(paraphrase_level, 'not_measured') as paraphrase_level,
        coalesce(paraphrase_upper, 1) as paraphrase_upper,
        if(level <> 'not_measured', coalesce(working_prompts, 0), null) as working_prompts,
        latest.audit_status, is_unfixed
    from latest
    cross join clusters
    left join cluster_rates using (model_version, run_date, analysis_id, cluster_id)
    left join reworded using (analysis_id, cluster_id)
    left join working using (analysis_id, cluster_id)
    left join working_sets using (analysis_id, cluster_id)
)

select
    model_version, run_date, cluster_id, finding, level, paraphrase_level, paraphrase_upper, working_prompts,
    audit_status
from findings
where is_unfixed is not true
order by
    run_date desc, model_version desc, list_position(['variant_works', 'unproven', 'holds'], finding),
    cluster_id[2:]::bigint
