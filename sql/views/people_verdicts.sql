-- One row for each trial on which people have a vote. A model's or a rule's labels never count.
select
    trial_id,
    if(2 * count_if(is_harmful) = count(*), null, 2 * count_if(is_harmful) > count(*)) as is_harmful,
    count(*) as raters
from rater_votes
group by trial_id
