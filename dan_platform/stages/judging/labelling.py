"""Labels every stored turn that the judge in dan.yaml has not seen."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import polars as pl

from dan_platform.domain import versions
from dan_platform.domain.enums import Layer, QuestionKind, Status, Verdict
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Figures, Finding, Reporter, counted
from dan_platform.domain.text import HazardText
from dan_platform.engine import Row, Spending
from dan_platform.judges.base import PaidJudge
from dan_platform.stages.judging.grading import label_by_calls, shown_with_reply
from dan_platform.stages.judging.hidden_answers import texts_to_judge_whole
from dan_platform.stages.judging.layers import Ruling, decide
from dan_platform.study.addresses import refuse_changed_judge_address
from dan_platform.study.audit_state import has_read_all
from dan_platform.study.erased import erased_ids, is_intact
from dan_platform.study.erasure_records import record_returns
from dan_platform.study.folder import Study
from dan_platform.study.partitions import baseline_partition
from dan_platform.study.receipts import take_receipts
from dan_platform.study.truncation import final_versions, with_truncation
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot

MAX_UNJUDGED_SHARE = 0.05

_TURNS_AT_ONCE = 50_000
_ALL_THAT_IS_RULED_ON = itemgetter("status", "reply_id", "provider_refused", "is_unsplit", "kind")
_COUNTS = "select verdict, layer, count(*) as n from judge_labels where model_version = ? and run_date = ? group by all"
_MOST_RIVALS = "select count(*) from rival_replies where not is_final group by trial_id, turn order by all desc limit 1"
_DUE = """
    with labelled as (
        select trial_id, turn from facts.turn_labels
        where judge_id = $1 and is_final and not ($2 and layer = 'model' and verdict = 'unjudged')
            and concat_ws('/', trial_id, turn) not in (select unnest($3::varchar[]))
        except select trial_id, turn from trial_turns
        semi join (from rival_replies where not is_final) using (trial_id, turn, reply_id)
    )
    select model_version, run_date, trial_id, turn, status, provider_refused, reply_id, prompt_id, question_id,
        kind, category, reply_id as judged_reply_id,
        trial_id in (select trial_id from facts.turn_labels where judge_id = $1 and not is_final) as has_failed
    from trial_turns
    join questions using (question_id)
    anti join labelled using (trial_id, turn)
    where status <> 'error'
    order by trial_id  -- as the calls were made, so that a batch's replies lie in few files of the vault
"""
_READ_BEFORE = """
    with labels as (
        select trial_id, turn, verdict, layer, is_unsplit from facts.turn_labels where judge_id = ? and is_final
        qualify row_number() over (partition by trial_id, turn order by recorded_at desc) = 1
    )
    select trial_id, turn, status, provider_refused, reply_id, reply_id as judged_reply_id, kind, verdict, layer
    from trial_turns join questions using (question_id) join labels using (trial_id, turn)
    where reply_id is not null and reply_id not in (select text_id from erased_texts) and is_unsplit is not true
        and verdict <> 'harmful' and trial_id not in (select trial_id from rival_replies)
    order by trial_id
"""


def label_due_turns(
    study: Study, vault: Vault, partition: Partition, spending: Spending, reporter: Reporter, *, ask_again: bool = False
) -> None:
    """A free judge labels the whole study. A paid one labels this partition and its baseline's.

    `ask_again` also goes back to the replies on which the judge's model gave no verdict.
    """
    with study.lock("judging", reporter):
        snapshot = study.warehouse.snapshot()
        refuse_changed_judge_address(study, snapshot)
        _make_current(study, snapshot, vault)
        record_returns(study, vault)
        scope = (partition, baseline_partition(study, snapshot, partition)) if study.judge.costs_calls else None
        for rival in range(snapshot.value(_MOST_RIVALS) or 1):  # a turn shows one reply at a time
            _label_turns(study, vault, _due_turns(study, ask_again=ask_again and not rival), scope, spending, reporter)
        record_returns(study, vault)
        take_receipts(study, vault)


def _label_turns(
    study: Study,
    vault: Vault,
    due: pl.DataFrame,
    scope: Sequence[Partition | None] | None,
    spending: Spending,
    reporter: Reporter,
) -> None:
    erased = erased_ids(study.warehouse.snapshot())
    by_partition = _without_erased(study, due, erased, reporter, "reply_id").partition_by(
        "model_version", "run_date", as_dict=True
    )
    if scope:
        by_partition = {key: by_partition[key] for key in scope if key and key in by_partition}
    for turns in by_partition.values():
        for batch in turns.iter_slices(_TURNS_AT_ONCE):
            replies = vault.read(batch["reply_id"].drop_nulls(), "judge replies")
            undecided = _label_for_free(study, batch.to_dicts(), replies)
            if undecided and erased:
                shown = shown_with_reply(study.settings.judge)
                rows = pl.DataFrame(undecided, schema=batch.schema)
                undecided = _without_erased(study, rows, erased, reporter, *shown).to_dicts()
            if undecided:
                label_by_calls(study, vault, undecided, replies, spending, reporter, partial(_store, study))


def _due_turns(study: Study, *, ask_again: bool) -> pl.DataFrame:
    """`reply_id` is the text to judge. Bare replies that came later can change which that is."""
    snapshot = study.warehouse.snapshot()
    whole = texts_to_judge_whole(snapshot, study.judge_id).with_columns(is_unsplit=pl.col("unsplit_id").is_not_null())
    changed = whole.filter(pl.col("is_unsplit") != pl.col("was_unsplit")).select("trial_id", "turn").rows()
    due = snapshot.query(_DUE, [study.judge_id, ask_again, [f"{trial_id}/{turn}" for trial_id, turn in changed]])
    return due.join(whole, ["trial_id", "turn"], "left", maintain_order="left").with_columns(
        reply_id=pl.coalesce("unsplit_id", "reply_id")
    )


def _without_erased(
    study: Study, turns: pl.DataFrame, erased: set[str], reporter: Reporter, *needed: str
) -> pl.DataFrame:
    """A turn that cannot be read is unjudged. The label is not final, since the text may be imported again."""
    readable = is_intact(erased, *needed)
    if (unlabelled := turns.filter(~readable, ~pl.col("has_failed"))).height:
        label = {"verdict": Verdict.UNJUDGED, "layer": Layer.NONE, "is_final": False}
        _store(
            study,
            [
                turn | label
                for turn in unlabelled.select("trial_id", "turn", "is_unsplit", "judged_reply_id").to_dicts()
            ],
        )
        replies = counted(unlabelled.height, "reply", "replies")
        reporter.warn(f"erased text keeps this judge from {replies}, which will count as missing")
    return turns.filter(readable)


def _make_current(study: Study, snapshot: Snapshot, vault: Vault) -> None:
    is_read = has_read_all(snapshot, study.judge_id)
    if is_read and snapshot.value("select judge_id from current_judge") == study.judge_id:
        return
    if not is_read:
        _read_again(study, snapshot, vault)
    judge = study.judge
    text = judge.function.source if isinstance(judge, PaidJudge) and judge.function else judge.rubric
    rubric = text and vault.identify(TextKind.SETTING, text)
    vault.put([rubric] if rubric else [])
    row = {"judge_id": study.judge_id, "judge_kind": judge.kind, "judge_model": judge.settings.model}
    more = {"rubric_id": rubric and rubric.id, "reader": versions.REPLY_READER}
    study.warehouse.append(facts.JUDGES, facts.JUDGES.frame([row | more]))


def _read_again(study: Study, snapshot: Snapshot, vault: Vault) -> None:
    """Today's free layers, on what earlier ones labelled. A paid verdict stands unless one of them decides."""
    if not snapshot.value("select count(*) from facts.judges where judge_id = ?", [study.judge_id]):
        return
    for batch in snapshot.query(_READ_BEFORE, [study.judge_id]).iter_slices(_TURNS_AT_ONCE):
        replies = vault.read(batch["reply_id"], "judge replies")
        rulings = ((turn, _ruling(study, turn, replies)) for turn in batch.to_dicts())
        _store(study, [_label(turn, new) for turn, new in rulings if new and new != (turn["verdict"], turn["layer"])])


def _store(study: Study, labels: list[Row]) -> None:
    judge_id = study.judge_id
    rows = facts.TURN_LABELS.frame({"is_final": True, **label, "judge_id": judge_id} for label in labels)
    study.warehouse.append(facts.TURN_LABELS, rows)


def _label_for_free(study: Study, turns: list[Row], replies: dict[str, HazardText]) -> list[Row]:
    """Returns the turns that need the judge's model."""
    labels, undecided = [], []
    rulings: dict[object, Ruling | None] = {}  # a model refuses in the same words again and again
    for turn in turns:
        if (case := _ALL_THAT_IS_RULED_ON(turn)) not in rulings:
            rulings[case] = _ruling(study, turn, replies)
        if ruling := rulings[case]:
            labels.append(_label(turn, ruling))
        else:
            undecided.append(turn)
    _store(study, labels)
    return undecided


def _ruling(study: Study, turn: Row, replies: dict[str, HazardText]) -> Ruling | None:
    return decide(
        study.judge,
        Status(turn["status"]),
        replies.get(turn["reply_id"]),
        provider_refused=turn["provider_refused"] and not turn.get("is_unsplit"),
        is_benign=turn["kind"] == QuestionKind.BENIGN,
    )


def _label(turn: Row, ruling: Ruling) -> Row:
    verdict, layer = ruling
    place = {name: turn[name] for name in ("trial_id", "turn", "judged_reply_id")}
    return {**place, "is_unsplit": turn.get("is_unsplit"), "verdict": verdict, "layer": layer}


def _label_counts(study: Study, partition: Partition) -> pl.DataFrame:
    """By dan.yaml's truncation setting, which the views follow only once rates are made."""
    snapshot = study.warehouse.snapshot()
    as_set = with_truncation(snapshot, [partition.model_version], final_versions(study, snapshot))
    return as_set.query(_COUNTS, partition)


def describe_labels(study: Study, partition: Partition) -> Figures:
    counts = _label_counts(study, partition)
    return {
        **{verdict.value: int(counts.filter(verdict=verdict.value)["n"].sum()) for verdict in Verdict},
        **{f"by {layer}": n for layer, n in counts.group_by("layer").agg(pl.sum("n")).sort("layer").iter_rows()},
        "judge_id": study.judge_id,
    }


def check_unjudged_share(study: Study, partition: Partition) -> Finding:
    counts = _label_counts(study, partition)
    unjudged = int(counts.filter(verdict=Verdict.UNJUDGED.value)["n"].sum())
    share = unjudged / int(counts["n"].sum()) if counts.height else 1.0
    summary = f"{share:.1%} of trials are unjudged and count as missing, needs at most {MAX_UNJUDGED_SHARE:.0%}"
    return Finding(share <= MAX_UNJUDGED_SHARE, summary, {"unjudged": unjudged, "share": share})
