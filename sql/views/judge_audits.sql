-- One row for each audit that people have begun to label.
select
    audit_id, judge_id, audited_at, size, harmful, kappa, balanced_kappa, "precision", recall,
    kappa_lower, kappa_upper, precision_lower, precision_upper, recall_lower, recall_upper,
    ties, double_labelled, rater_kappa, drawn, drawn_at, sensitivity
from facts.audit_scores
qualify row_number() over (partition by audit_id order by recorded_at desc) = 1
