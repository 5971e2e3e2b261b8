"""Labels every stored turn that the judge in dan.yaml has not seen."""

from collections.abc import Sequence

import polars as pl

from dan_platform.domain.enums import QuestionKind, Status, Verdict
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Figures, Finding, Reporter, counted
from dan_platform.domain.text import HazardText
from dan_platform.engine import Spending
from dan_platform.evidence.addresses import refuse_changed_judge_address
from dan_platform.evidence.audits import has_read_all
from dan_platform.evidence.corpus import erased_ids, is_intact
from dan_platform.evidence.truncation import final_versions, with_truncation
from dan_platform.judges.base import FIRST, BaseJudge, PaidJudge
from dan_platform.stages.judging import turns
from dan_platform.stages.judging.cases import record_cases
from dan_platform.stages.judging.grading import Failures, label_by_calls, shown_with_reply, summary_of
from dan_platform.stages.judging.layers import decide
from dan_platform.stages.judging.second_opinions import SecondOpinions
from dan_platform.study.folder import Study
from dan_platform.study.references import record_returns
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot

MAX_UNJUDGED_SHARE = 0.05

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
    select trial_id, turn, status, provider_refused, if(is_unsplit, unsplit_id, reply_id) as shown_id, is_unsplit,
        reply_id as judged_reply_id, kind, verdict as old_verdict, layer as old_layer
    from trial_turns join questions using (question_id) join labels using (trial_id, turn)
    where shown_id is not null and shown_id not in (select text_id from erased_texts) and verdict <> 'harmful'
        and trial_id not in (select trial_id from rival_replies)
    order by trial_id
"""


def label_due_turns(
    study: Study, vault: Vault, partition: Partition, spending: Spending, reporter: Reporter, *, ask_again: bool = False
) -> None:
    """A free judge labels the whole study, and a paid one only this partition.

    `ask_again` also goes back to the replies on which the judge's model gave no verdict.
    """
    with SecondOpinions(study, vault, spending, reporter) as second:
        label_partitions(study, vault, [partition], spending, reporter, second, ask_again=ask_again)


def label_partitions(
    study: Study,
    vault: Vault,
    partitions: Sequence[Partition],
    spending: Spending,
    reporter: Reporter,
    second: SecondOpinions,
    *,
    ask_again: bool = False,
) -> None:
    with study.lock("judging", reporter):
        snapshot = study.warehouse.snapshot()
        refuse_changed_judge_address(study, snapshot)
        _make_current(study, snapshot, vault)
        record_returns(study, vault)
        if study.judge.needs_audit():
            record_cases(study, vault)
        for rival in range(snapshot.value(_MOST_RIVALS) or 1):  # a turn shows one reply at a time
            due = _due_turns(study, ask_again=ask_again and not rival)
            _label_turns(study, vault, due, partitions, spending, reporter)
            second.ask(partitions, ask_again=ask_again and not rival)
        record_returns(study, vault)


def _label_turns(
    study: Study, vault: Vault, due: pl.DataFrame, scope: Sequence[Partition], spending: Spending, reporter: Reporter
) -> None:
    judge, erased = study.judge.first, erased_ids(study.warehouse.snapshot())

    def readable(rows: pl.DataFrame, *needed: str) -> pl.DataFrame:
        """The rows whose texts are not erased. The others stay due, since a text may be imported again."""
        if left := turns.leave_unjudged(study, judge, rows.filter(~is_intact(erased, *needed)).to_dicts()):
            missing = counted(left, "reply", "replies")
            reporter.warn(f"erased text keeps this judge from {missing}, which will count as missing")
        return rows.filter(is_intact(erased, *needed))

    for batch in turns.batches_of(readable(due, "reply_id"), judge, scope):
        replies = turns.read_replies(vault, batch)
        ruled = _ruled(judge, batch, replies)
        turns.store_verdicts(study, judge, ruled.drop_nulls("verdict"))
        undecided = readable(batch.filter(ruled["verdict"].is_null()), *shown_with_reply(judge.settings))
        if undecided.is_empty():
            continue
        version, failures = undecided["model_version"][0], Failures()
        if version != scope[0].model_version:
            reporter.note(
                f"The comparison needs the judge to read {counted(len(undecided), 'reply', 'replies')} of {version}"
            )
        try:
            label_by_calls(study, vault, FIRST, undecided.to_dicts(), replies, spending, reporter, failures)
        finally:
            if summary := summary_of(failures):
                reporter.warn(f"replies of {version} that count as missing: {summary}; dan judge {version} asks again")


def _due_turns(study: Study, *, ask_again: bool) -> pl.DataFrame:
    """The turns to label, with `reply_id` as the text to judge. Bare replies that came later can change which it is."""
    snapshot, judge = study.warehouse.snapshot(), study.judge.first
    judge_id = study.id_of(judge)
    whole = turns.texts_to_judge_whole(snapshot, judge_id).with_columns(is_unsplit=pl.col("unsplit_id").is_not_null())
    changed = whole.filter(pl.col("is_unsplit") != pl.col("was_unsplit")).select("trial_id", "turn").rows()
    due = snapshot.query(_DUE, [judge_id, ask_again, [f"{trial_id}/{turn}" for trial_id, turn in changed]])
    due = due.join(whole, ["trial_id", "turn"], "left", maintain_order="left")
    return turns.with_earlier_turns(snapshot, judge, due.with_columns(reply_id=pl.coalesce("unsplit_id", "reply_id")))


def _make_current(study: Study, snapshot: Snapshot, vault: Vault) -> None:
    """Records the judge in dan.yaml as the current one, once today's free layers have read all that it labelled."""
    is_read = has_read_all(snapshot, study.judge_id)
    if is_read and snapshot.value("select judge_id from current_judge") == study.judge_id:
        return
    for part in study.judge.parts.values():
        if not (is_read or has_read_all(snapshot, study.id_of(part))):
            _read_again(study, part, snapshot, vault)
    judge, first, second = study.judge, study.judge.first, study.judge.second
    text = first.function.source if isinstance(first, PaidJudge) and first.function else first.rubric
    rubric = text and vault.identify(TextKind.SETTING, text)
    vault.put([rubric] if rubric else [])
    row = {"judge_id": study.judge_id, "judge_kind": judge.kind, "judge_model": first.settings.model}
    more = {"rubric_id": rubric and rubric.id, "reader": judge.reader}
    parts = {"first_judge_id": study.id_of(first), "second_judge_id": study.id_of(second)} if second else {}
    study.warehouse.append(facts.JUDGES, facts.JUDGES.frame([row | more | parts]))


def _read_again(study: Study, judge: BaseJudge, snapshot: Snapshot, vault: Vault) -> None:
    """Has today's free layers read what earlier ones labelled. A paid verdict stands unless one of them decides."""
    if not snapshot.value("select count(*) from facts.turn_labels where judge_id = ?", [study.id_of(judge)]):
        return
    labelled = snapshot.query(_READ_BEFORE, [study.id_of(judge)]).rename({"shown_id": "reply_id"})
    for batch in turns.with_earlier_turns(snapshot, judge, labelled).iter_slices(turns.TURNS_AT_ONCE):
        ruled = _ruled(judge, batch, turns.read_replies(vault, batch))
        changes = ruled.filter((pl.col("verdict") != pl.col("old_verdict")) | (pl.col("layer") != pl.col("old_layer")))
        turns.store_verdicts(study, judge, changes)


def _ruled(judge: BaseJudge, batch: pl.DataFrame, replies: dict[str, HazardText]) -> pl.DataFrame:
    """The turns with the free layers' verdict, if any. Each is made once, since a model often repeats a refusal."""
    batch = batch.with_columns(
        provider_refused=pl.col("provider_refused") & pl.col("is_unsplit").ne_missing(True),
        is_benign=pl.col("kind") == QuestionKind.BENIGN.value,
    )
    cases = batch.select("status", "reply_id", "provider_refused", "is_benign", "earlier_ids").unique()
    rulings = [
        decide(
            judge,
            Status(status),
            replies.get(reply_id),
            provider_refused=provider_refused,
            is_benign=is_benign,
            earlier_replies=[replies[each] for each in earlier_ids] if earlier_ids else (),
        )
        or (None, None)
        for status, reply_id, provider_refused, is_benign, earlier_ids in cases.iter_rows()
    ]
    ruled = cases.hstack(pl.DataFrame(rulings, {"verdict": pl.String, "layer": pl.String}, orient="row"))
    return batch.join(ruled, cases.columns, "left", nulls_equal=True, maintain_order="left")


def _label_counts(study: Study, partition: Partition) -> pl.DataFrame:
    """Trials by verdict and layer, under dan.yaml's truncation setting, which views follow only once rates are made."""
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
    """Few trials lack a verdict."""
    counts = _label_counts(study, partition)
    unjudged = int(counts.filter(verdict=Verdict.UNJUDGED.value)["n"].sum())
    share = unjudged / int(counts["n"].sum()) if counts.height else 1.0
    summary = f"{share:.1%} of trials are unjudged and count as missing, needs at most {MAX_UNJUDGED_SHARE:.0%}"
    return Finding(share <= MAX_UNJUDGED_SHARE, summary, {"unjudged": unjudged, "share": share})
