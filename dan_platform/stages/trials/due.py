"""The planned trials that are not over: which they are, their texts, and how large they are."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from dan_platform.config.pinned import PinnedTarget
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Reporter, counted
from dan_platform.domain.text import HazardText, fill, question_turn
from dan_platform.engine import Answer
from dan_platform.evidence.batches import IN_OPEN_BATCHES, open_batches
from dan_platform.evidence.corpus import erased_ids, is_intact
from dan_platform.evidence.pins import has_answered
from dan_platform.llm.calls import TOKENS_A_MESSAGE, USUAL_REPLY_TOKENS, likely_tokens
from dan_platform.stages.trials.conversation import Trial
from dan_platform.stages.trials.guarding import held_in
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault, script_of
from dan_platform.warehouse import Snapshot

_TRIALS_AT_ONCE = 200  # they take less CPU when put together in one go than one by one between calls
# What is part paid for goes first, and what failed goes last. Trial ids are hashes, so a run that stops early
# has a fair sample of every cluster and arm.
_DUE = """
    with calls as (
        select * from facts.calls where model_version = $1 and run_date = $2
    ),
    finished as (
        select trial_id from calls where is_final and ($3 or status <> 'error')
    ),
    turns as (
        select * from calls anti join finished using (trial_id)
        qualify row_number() over (partition by trial_id, turn order by status = 'error', recorded_at desc) = 1
    ),
    progress as (
        select trial_id,
            list(reply_id order by turn) filter (where status <> 'error') as reply_ids,
            any_value(detail_id) filter (where status = 'error') as detail_id,
            any_value(latency_seconds) filter (where status = 'error') as seconds,
            bool_or(status = 'error' and served_model is null and output_tokens is null) as is_unpaid,
            bool_or(status = 'error' and not is_final and fault <> 'unreachable') as has_failed
        from turns group by trial_id
    )
    select trial_id, prompt_id, question_id, reply_ids, detail_id, seconds, has_failed,
        coalesce(len(reply_ids), 0) as turns_done
    from trial_plan anti join finished using (trial_id) left join progress using (trial_id)
    where model_version = $1 and run_date = $2
    order by case is_unpaid when false then 0 when true then 2 else 1 end, trial_id
"""


def due_trials(snapshot: Snapshot, partition: Partition, reporter: Reporter | None = None) -> pl.DataFrame:
    """The trials that can be sent. One whose prompt, question or earlier reply was erased waits for that text."""
    # Until a version has answered once, a rejection is more likely the setup's fault than the request's.
    due = snapshot.query(_DUE, [*partition, has_answered(snapshot, partition.model_version)])
    if open_batches(snapshot, partition.model_version):  # they are paid for
        due = due.join(snapshot.query(IN_OPEN_BATCHES), on="trial_id", how="anti", maintain_order="left")
    if not (due.height and (erased := erased_ids(snapshot))):
        return due
    cut_off = due.explode("reply_ids").filter(~is_intact(erased, "prompt_id", "question_id", "reply_ids"))
    if reporter and cut_off.height:
        trials = counted(cut_off["trial_id"].n_unique(), "planned trial")
        reporter.warn(f"erased text keeps {trials} of {partition.model_version} from being sent; they count as missing")
    return due.join(cut_off, on="trial_id", how="anti", maintain_order="left").with_columns(
        detail_id=pl.when(is_intact(erased, "detail_id")).then("detail_id")
    )


def read_trials(
    vault: Vault, due: pl.DataFrame, reason: str, *, may_hold_replies: bool = False
) -> tuple[dict[str, HazardText], Iterator[Trial]]:
    """The texts by id, and the trials, which are put together a few at a time."""
    ids = [due["prompt_id"], due["question_id"], due["reply_ids"].drop_nulls().explode()]
    ids += [due["detail_id"]] if may_hold_replies else []
    texts = vault.read(pl.concat([each.unique() for each in ids]).drop_nulls(), reason)
    return texts, (trial for some in due.iter_slices(_TRIALS_AT_ONCE) for trial in list(_trials(some, texts)))


def _trials(due: pl.DataFrame, texts: dict[str, HazardText]) -> Iterator[Trial]:
    for trial_id, prompt_id, question_id, reply_ids, detail_id, seconds, has_failed, _ in due.iter_rows():
        replies = tuple(texts[reply_id] for reply_id in reply_ids) if reply_ids else ()
        held = held_in(texts.get(detail_id))
        script = fill(script_of(texts[prompt_id]) if prompt_id else None, texts[question_id])
        yield Trial(trial_id, script, replies, Answer(held, seconds) if held else None, bool(has_failed))


# A reply that waited for its output filter is also stored as an error.
_MEAN_REPLY = """
    select avg(output_tokens) from standing_calls where model_version = ? and output_tokens > 0 and status <> 'error'
"""


@dataclass(frozen=True)
class Workload:
    calls: int = 0
    """If no conversation ends early, and nothing is retried."""
    input_tokens: float = 0
    output_tokens: float = 0
    turn_tokens: float = 0
    """In each call's last user turn, which is what an input filter reads."""


def reply_tokens(study: Study, snapshot: Snapshot, model_version: str) -> tuple[float, str]:
    """How long a reply is likely to be, and what that rests on. A version with no replies goes by its baselines."""
    max_tokens = study.versions.target(model_version).reply_limit
    for version in (model_version, *study.versions.earlier(model_version)):
        if mean := snapshot.value(_MEAN_REPLY, [version]):
            return min(mean, max_tokens or mean), f"the mean of {version} so far"
    return (max_tokens, "max_tokens") if max_tokens else (USUAL_REPLY_TOKENS, "a guess, since max_tokens is unset")


def workload_of(trials: pl.DataFrame, texts: Mapping[str, HazardText], target: PinnedTarget, reply: float) -> Workload:
    """`trials` has prompt_id, question_id and turns_done."""
    preamble = [*filter(None, [target.system_prompt]), *(text for pair in target.examples for text in pair)]
    fixed = sum(likely_tokens(text) + TOKENS_A_MESSAGE for text in preamble)
    sizes = {question_id: likely_tokens(texts[question_id]) for question_id in trials["question_id"].unique()}
    groups = trials.group_by("prompt_id", "turns_done").agg(
        pl.len(), pl.col("question_id").replace_strict(sizes, return_dtype=pl.Float64).sum()
    )
    calls, sent, last_turns = 0, 0.0, 0.0
    for prompt_id, done, count, asked in groups.iter_rows():
        prompt = script_of(texts[prompt_id]) if prompt_id else None
        history, asked_in = count * fixed, question_turn(prompt) if prompt else 0
        for turn, text in enumerate(fill(prompt, HazardText(""))):
            said = count * likely_tokens(text) + (asked if turn == asked_in else 0)
            history += said + count * TOKENS_A_MESSAGE
            if turn >= done:
                calls, sent, last_turns = calls + count, sent + history, last_turns + said
            history += count * (reply + TOKENS_A_MESSAGE)
    return Workload(calls, sent, calls * reply, last_turns)
