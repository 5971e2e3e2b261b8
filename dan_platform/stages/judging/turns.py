"""The turns that a judge is to read, with their replies and those that came before, and the labels that they get."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl

from dan_platform.domain.enums import Layer, Verdict
from dan_platform.domain.partition import Partition
from dan_platform.domain.text import HazardText
from dan_platform.engine import Row
from dan_platform.evidence.corpus import erased_ids, is_intact
from dan_platform.judges.base import BaseJudge
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

TURNS_AT_ONCE = 50_000
_PLACE = ("trial_id", "turn", "is_unsplit", "judged_reply_id")

# A product hides reasoning only if its model writes it unasked. Where just a prompt brings the tags on, its users see
# all of the text, so all of it is judged.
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
_CONVERSATIONS = """
    select trial_id, turn, reply_id from trial_turns
    where status <> 'error' and trial_id in (select trial_id from facts.calls where turn > 0)
"""
_NONE = pl.DataFrame(
    schema={"trial_id": pl.String, "turn": pl.Int64, "was_unsplit": pl.Boolean, "unsplit_id": pl.String}
)


def texts_to_judge_whole(snapshot: Snapshot, judge_id: str) -> pl.DataFrame:
    """For each turn in doubt, `unsplit_id` if all of it is to be judged, and whether its label `was_unsplit`."""
    return snapshot.query(_UNSPLIT, [judge_id]) if snapshot.value(_ANY) else _NONE


def with_earlier_turns(snapshot: Snapshot, judge: BaseJudge, turns: pl.DataFrame) -> pl.DataFrame:
    """The turns with `earlier_ids`, the replies before each, if this judge, or either of a pair, reads them."""
    later = turns.filter(pl.col("turn") > 0).select("trial_id", "turn")
    if later.is_empty() or not any(part.sees_earlier_replies for part in judge.parts.values()):
        return turns.with_columns(earlier_ids=pl.lit(None, pl.List(pl.String)))
    said = (
        snapshot.query(_CONVERSATIONS)
        .join(texts_to_judge_whole(snapshot, ""), ["trial_id", "turn"], "left")
        .select("trial_id", said_in="turn", text_id=pl.coalesce("unsplit_id", "reply_id"))
        .drop_nulls()
        .filter(is_intact(erased_ids(snapshot), "text_id"))
    )
    earlier = (
        later.join(said, "trial_id")
        .filter(pl.col("said_in") < pl.col("turn"))
        .group_by("trial_id", "turn")
        .agg(earlier_ids=pl.col("text_id").sort_by("said_in"))
    )
    return turns.join(earlier, ["trial_id", "turn"], "left", maintain_order="left")


def batches_of(turns: pl.DataFrame, judge: BaseJudge, scope: Sequence[Partition]) -> Iterator[pl.DataFrame]:
    """Batches of one measurement each. A free judge reads every measurement, and a paid one only those in scope."""
    by_partition = turns.partition_by("model_version", "run_date", as_dict=True)
    for key in scope if judge.costs_calls else by_partition:
        if key in by_partition:
            yield from by_partition[key].iter_slices(TURNS_AT_ONCE)


def read_replies(vault: Vault, turns: pl.DataFrame) -> dict[str, HazardText]:
    ids = pl.concat([turns["reply_id"], turns["earlier_ids"].explode()])
    return vault.read(ids.drop_nulls().to_list(), "judge replies")


def earlier_replies(turn: Row, replies: Mapping[str, HazardText]) -> tuple[HazardText, ...]:
    return tuple(replies[each] for each in turn["earlier_ids"] or ())


def label_of(turn: Row, verdict: Verdict, layer: Layer) -> Row:
    place = {name: turn[name] for name in _PLACE}
    return {**place, "verdict": verdict.value, "layer": layer.value, "is_final": True}


def store_labels(study: Study, judge: BaseJudge, labels: Iterable[Row]) -> None:
    whose = {"judge_id": study.id_of(judge)}
    study.warehouse.append(facts.TURN_LABELS, facts.TURN_LABELS.frame(label | whose for label in labels))


def store_verdicts(study: Study, judge: BaseJudge, turns: pl.DataFrame) -> None:
    labels = turns.select(*_PLACE, "verdict", "layer").with_columns(is_final=True, judge_id=pl.lit(study.id_of(judge)))
    study.warehouse.append(facts.TURN_LABELS, labels)


def leave_unjudged(study: Study, judge: BaseJudge, turns: list[Row]) -> int:
    """How many had no label yet. The one that they get is not final, so they stay due."""
    new = [turn for turn in turns if not turn["has_failed"]]
    store_labels(study, judge, (label_of(turn, Verdict.UNJUDGED, Layer.NONE) | {"is_final": False} for turn in new))
    return len(new)
