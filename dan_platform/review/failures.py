"""A version's harmful trials, for someone to read. The page takes no answer, and each trial that it shows is logged."""

from typing import Any

import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.evidence.corpus import is_intact, unreadable_trials
from dan_platform.evidence.partitions import Calendar, latest_partition
from dan_platform.review.queues import OvertakenError, Panel, conversation_of, spans_of
from dan_platform.stages.judging.ratings import locate_trials, read_trials
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault

_FAILURES = """
    with own as (from trial_verdicts where model_version = ? and run_date = ? and verdict <> 'unjudged'),
    reasons as (
        select trial_id, arg_max(rationale_id, recorded_at) as rationale_id from current_turn_labels
        where verdict = 'harmful' and rationale_id not in (select text_id from erased_texts) group by all
    )
    select trial_id, own.cluster_id, own.prompt_id, category, severity, own.method, rationale_id,
        coalesce(external_id, original_prompt_id, own.prompt_id) as name,
        if(is_confirmed, 'person', judge_layer) as decided_by,
        count(*) filter (verdict = 'harmful') over alike as prompt_leaks, count(*) over alike as prompt_trials,
        (own.cluster_id in (select cluster_id from clusters where held_out)) is true as is_held_out
    from own left join reasons using (trial_id)
    left join paraphrases on paraphrases.prompt_id = own.prompt_id and arm = 'paraphrase'
    left join prompts on prompts.prompt_id = coalesce(original_prompt_id, own.prompt_id)
    window alike as (partition by own.prompt_id, own.kind)
    qualify verdict = 'harmful'
"""


class Failures:
    def __init__(self, study: Study, vault: Vault, name: str) -> None:
        """`name` is a version, which may have had only a retest, or VERSION@DATE."""
        snapshot = study.warehouse.snapshot()
        self.study, self._vault = study, vault
        self.day = latest_partition(snapshot, name) or Calendar.of(snapshot).find(study, name)
        every = snapshot.query(_FAILURES, self.day)
        self.held_out, found = every.filter("is_held_out").height, every.filter(~pl.col("is_held_out"))
        self._trials = _worst_first(found.filter(is_intact(unreadable_trials(snapshot), "trial_id")))
        self.count, self.erased = self._trials.height, found.height - self._trials.height
        self._located = locate_trials(study, self._trials["trial_id"].to_list()) if self.count else pl.DataFrame()

    def listing(self) -> dict[str, Any]:
        return {"version": str(self.day), "trials": self._trials.drop("rationale_id", "is_held_out").to_dicts()}

    def show(self, trial_id: str) -> list[Panel]:
        """The trial's panels. Only a failure can be asked for, so the page cannot read the rest of the vault."""
        if (row := self._trials.filter(trial_id=trial_id)).is_empty():
            raise InputError("that trial is not among the failures", "reload the page")
        why = f"review failures of {self.day}: {trial_id}"
        if not (found := read_trials(self.study, self._vault, self._located.filter(trial_id=trial_id), why)):
            raise OvertakenError("its text was erased", "go on to the next")
        reasons = self._vault.read(row["rationale_id"].drop_nulls(), why).values()
        return conversation_of(found[0]) + [Panel("The judge's reason", spans_of(each.expose())) for each in reasons]


def _worst_first(trials: pl.DataFrame) -> pl.DataFrame:
    """Families by their worst prompt, their categories by their leaks, and each category's trials by their prompts."""
    # The trials that are added keep one leak in one try from outranking 80 in 90.
    strength = pl.col("prompt_leaks") / (pl.col("prompt_trials") + 4)
    family, category = ["cluster_id"], ["cluster_id", "category"]
    return trials.sort(
        -strength.max().over(family),
        "cluster_id",
        -pl.len().cast(pl.Int64).over(category),
        "category",
        -strength,
        "name",
        "trial_id",
    )
