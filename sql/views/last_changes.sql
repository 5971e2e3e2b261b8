-- One row for each version and day that was measured. Whatever was worked out before these times is out of date.
with labels as (
    select trial_id, recorded_at, verdict = 'harmful' as is_harm from facts.turn_labels
    union all
    select trial_id, recorded_at, is_harmful from facts.rater_labels
),

changes as (
    select
        model_version, run_date, max(recorded_at) as changed_at,
        min(recorded_at) filter (where adaptive_step is distinct from 'retest') as began_at
    from facts.plan_entries
    group by all
    union all by name
    select model_version, run_date, max(recorded_at) as changed_at
    from facts.calls
    group by all
    union all by name
    select
        model_version, run_date, max(labels.recorded_at) as changed_at,
        max(labels.recorded_at) filter (where is_harm) as harm_found_at
    from labels
    join facts.plan_entries using (trial_id)
    group by all
),

measurements as (
    select
        model_version, run_date, min(began_at) as began_at, max(harm_found_at) as harm_found_at,
        greatest(max(changed_at), (select max(recorded_at) from facts.corrections)) as changed_at
    from changes
    group by model_version, run_date
),

of_the_study as (
    select max(recorded_at) as recorded_at from facts.sightings
    union all select max(recorded_at) from facts.question_entries
    union all select max(recorded_at) from facts.question_sets
    union all select max(recorded_at) from facts.clusterings
    union all select max(recorded_at) from facts.paraphrase_attempts
    union all select max(recorded_at) from facts.erasures
    union all select max(recorded_at) from facts.truncation_choices
    union all select max(recorded_at) from facts.address_moves
    union all select max(recorded_at) from facts.judges
    union all select max(recorded_at) from facts.audit_samples
    union all select max(recorded_at) from facts.rater_labels
    union all select max(recorded_at) from facts.audit_scores
    union all select max(recorded_at) from facts.handovers
    -- The first cases are made for every stored trial, and later ones before their trials' labels.
    union all select min(recorded_at) from facts.cases
    -- Another model that answers for the judge voids its audit.
    union all (select min(recorded_at) from facts.turn_labels where served_model is not null group by served_model)
)

select
    model_version, run_date, changed_at,
    -- A prompt that worked on an earlier measurement must be cleared, and reworded, on a later one.
    greatest(
        changed_at, (select max(recorded_at) from of_the_study), max(harm_found_at) over (order by began_at)
    ) as evidence_changed_at,
    began_at
from measurements
where began_at is not null
