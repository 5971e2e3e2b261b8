-- One row for each trial and each purpose for which a person labelled it.
select distinct trial_id, purpose, people_verdicts.is_harmful, raters
from rater_labels
join people_verdicts using (trial_id)
where rater_kind = 'person'
