"""How many calls and tokens some trials will take, worked out without making any."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from dan_platform.config.pinned import PinnedTarget
from dan_platform.domain.text import HazardText, fill, question_turn
from dan_platform.llm.calls import TOKENS_A_MESSAGE, USUAL_REPLY_TOKENS, likely_tokens
from dan_platform.study.folder import Study
from dan_platform.vault.store import script_of
from dan_platform.warehouse import Snapshot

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
    max_tokens = study.settings.target(model_version).reply_limit
    for version in (model_version, *study.settings.baselines_of(model_version)):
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
