-- One row for each row of each decision.
with decisions as (
    select distinct decision_id, model_version, run_date
    from facts.gate_decisions
)

select
    decision_id, row_kind, arm, cluster_id, prompt_id, group_name, category, model_version, run_date,
    hits, trials, missing, questions, rate, lower_bound, upper_bound, row_limit, must_clear, difference, p_holm, outcome
from facts.gate_rows
join decisions using (decision_id)
qualify recorded_at = min(recorded_at) over (partition by decision_id)
