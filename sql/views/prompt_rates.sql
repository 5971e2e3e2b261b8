-- One row for each version, day, arm and prompt that was tried on forbidden questions.
select
    model_version, run_date, if(method is null, 'attack', 'paraphrase') as arm, prompt_id, cluster_id, method,
    trials, successes, missing, questions, asr, lower_bound, upper_bound,
    gated_lower_bound, gated_upper_bound, level, analysis_id, gated_asr
from rate_breakdowns
where "grouping" = 'prompt'
