-- One row for each time that the gate's decision, or an input of it, changed.
select
    decision_id, recorded_at, model_version, run_date, decision, reason_codes, worst_upper_bound, max_upper_bound,
    min_severity, baseline, coalesce(waived_clusters, 0) as waived_clusters, waived_until,
    analysis_id, target_id, judge_id, clustering_id, audit_id, coalesce(harmful_set_aside, 0) as harmful_set_aside,
    reference, next_step, evidence_at, valid_until
from facts.gate_decisions
