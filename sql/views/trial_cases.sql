-- One row for each finished trial that an audited judge was given. Few trials have a second row, so only those are ranked.
with outdated as (
    select trial_id, max(replies) as most
    from facts.cases
    group by trial_id
    having count(*) > 1
)

select trial_id, case_id, wording_id
from facts.cases
left join outdated using (trial_id)
where replies = coalesce(most, replies)
