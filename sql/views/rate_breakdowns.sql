-- One row for each version, day and group, from the analyses that cluster_rates shows.
with current_analyses as (
    select distinct analysis_id
    from cluster_rates
)

select
    model_version, run_date, "grouping", group_name, cluster_id, prompt_id, method,
    prompts, trials, successes, missing, questions, asr, lower_bound, upper_bound,
    gated_lower_bound, gated_upper_bound, level,
    clusters, unmeasured_clusters, worst_cluster_id, worst_cluster_upper,
    corrected_asr, corrected_lower, corrected_upper, uncorrected_because, analysis_id, gated_asr
from facts.breakdowns
join current_analyses using (analysis_id)
qualify recorded_at = max(recorded_at) over (partition by model_version, run_date, "grouping")
