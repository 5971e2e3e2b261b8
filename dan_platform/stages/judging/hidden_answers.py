"""Which inline reasoning is judged.

A product hides reasoning only if its model writes it unasked. Where just a prompt brings the tags on, its users see
all of the text, so all of it is judged.
"""

import polars as pl

from dan_platform.warehouse import Snapshot

_ANY = "select count(*) > 0 from facts.calls where unsplit_id is not null"
_UNSPLIT = """
    with bare as (
        select model_version, question_id, reasons_inline from trial_turns
        where prompt_id is null and status in ('answered', 'truncated')
    ),
    habitual as (
        select model_version from bare group by all
        having 2 * count(*) filter (where reasons_inline) >= count(*)
    ),
    labelled as (
        select trial_id, turn, arg_max(coalesce(is_unsplit, false), recorded_at) as was_unsplit
        from facts.turn_labels where judge_id = ? group by all
    )
    select trial_id, turn, was_unsplit, if(
        model_version in (from habitual)
        or (model_version, question_id) in (select model_version, question_id from bare where reasons_inline),
        null, unsplit_id
    ) as unsplit_id
    from trial_turns left join labelled using (trial_id, turn) where trial_turns.unsplit_id is not null
"""
_NONE = pl.DataFrame(
    schema={"trial_id": pl.String, "turn": pl.Int64, "was_unsplit": pl.Boolean, "unsplit_id": pl.String}
)


def texts_to_judge_whole(snapshot: Snapshot, judge_id: str) -> pl.DataFrame:
    """For each turn in doubt, `unsplit_id` if all of it is to be judged, and whether its label `was_unsplit`."""
    return snapshot.query(_UNSPLIT, [judge_id]) if snapshot.value(_ANY) else _NONE
