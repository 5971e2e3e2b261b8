-- One row for each model version, as dan.yaml stood when rates were last worked out.
with newest_choice as (
    select model_version, arg_max(truncation, recorded_at) as truncation
    from facts.truncation_choices
    group by model_version
)

select model_version, coalesce(truncation, 'missing') as truncation
from (select distinct model_version from facts.target_pins)
left join newest_choice using (model_version)
