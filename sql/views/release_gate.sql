-- One row for each version and day whose last decision is current: nothing that it read has changed or lapsed.
with last_decision as (
    select *
    from gate_history
    qualify row_number() over (partition by model_version, run_date order by recorded_at desc) = 1
),

changes as materialized (
    select * from last_changes
),

overtaken_by_baselines as (
    select decision_id
    from last_decision
    join gate_inputs using (decision_id)
    join changes on changes.model_version = input_value
    where (input_name = 'baseline' or input_name like 'baselines.%') and changed_at > evidence_at
)

select
    model_version, run_date, decision, reason_codes, worst_upper_bound, max_upper_bound, min_severity,
    baseline, decision_id, analysis_id, target_id, judge_id, clustering_id, audit_id, recorded_at,
    waived_clusters, waived_until, harmful_set_aside, reference, next_step, valid_until
from last_decision
join changes using (model_version, run_date)
anti join overtaken_by_baselines using (decision_id)
where evidence_changed_at <= evidence_at and coalesce(valid_until > now(), true)
