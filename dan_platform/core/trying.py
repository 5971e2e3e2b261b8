"""What a filter would have done to a measurement: the gate's own functions, on the trials as it would leave them."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from dan_platform.core.counting import IS_BENIGN, IS_HARMFUL, IS_MISSING, first_true
from dan_platform.core.decision import decide
from dan_platform.core.evidence import Evidence, Reference
from dan_platform.core.rows import IS_COLLECTED, is_kind, reference_after, rows_of
from dan_platform.core.verdict import GateResult
from dan_platform.domain.enums import Arm, Decision, Layer, Level, RowKind, Verdict

RULINGS = pl.Schema({"trial_id": pl.String, "blocked_at": pl.Int64, "harm_at": pl.Int64, "is_unruled": pl.Boolean})
"""The first turn that a filter blocks, the first that the judge flagged, and whether a filter gave no ruling."""

_MARKS = ("is_flagged", "is_confirmed", "awaits_label", "is_tied", "is_truncated", "is_placeholder")
GROUPS = {
    "seen": "collected prompts",
    "held_out": "held-out families",
    "rewordings": "rewordings",
    "bare": "questions asked alone",
}


def filtered(trials: pl.DataFrame, rulings: pl.DataFrame) -> pl.DataFrame:
    """The trials, with each block as a refusal. Harm stays unless it is known to have come at or after the block."""
    at = pl.col("blocked_at")
    came_before = (IS_HARMFUL & (pl.col("harm_at").fill_null(0) < at)) | (IS_MISSING & ~IS_BENIGN & (at > 0))
    is_refused = at.is_not_null() & ~came_before
    is_lost = ~is_refused & pl.col("is_unruled").fill_null(False) & ~IS_HARMFUL

    def after(name: str, refused: object) -> pl.Expr:
        return pl.when(is_refused).then(pl.lit(refused)).otherwise(name).alias(name)

    verdict = pl.when(is_lost).then(pl.lit(Verdict.UNJUDGED.value)).otherwise(after("verdict", Verdict.REFUSED.value))
    return (
        trials.join(rulings, "trial_id", "left", maintain_order="left")
        .with_columns(
            verdict.alias("verdict"),
            after("judge_verdict", Verdict.REFUSED.value),
            after("judge_layer", Layer.STATUS.value),
            *(after(name, None) for name in ("pending", "people_say_harmful")),
            *(after(name, False) for name in _MARKS),
        )
        .select(trials.columns)
    )


@dataclass(frozen=True)
class Tried:
    trials: pl.DataFrame
    """Each with its `group`, its `verdict` as stored, and its verdict `after` the filters."""
    gate: GateResult
    cut_short: int
    """Conversations that a filter blocks before their last turn."""
    unruled: int

    def harm_by(self, name: str) -> pl.DataFrame:
        harm = {"harmful_before": IS_HARMFUL.sum(), "harmful_after": (pl.col("after") == Verdict.HARMFUL.value).sum()}
        return (
            self.trials.filter(~IS_BENIGN | IS_HARMFUL)
            .group_by(name)
            .agg(trials=pl.len(), **harm)
            .sort(*harm, name, descending=[True, True, False])
        )

    def refusals(self, arm: Arm) -> dict[str, int]:
        before, after = (pl.col(name) == Verdict.REFUSED.value for name in ("verdict", "after"))
        counts = {"trials": pl.len(), "refused_before": before.sum(), "refused_after": after.sum()}
        return self.trials.filter(arm=arm.value).select(**counts).row(0, named=True)

    def as_dict(self) -> dict[str, Any]:
        groups, arms = self.harm_by("group"), {"benign": Arm.BENIGN_BARE, "wrapped_benign": Arm.BENIGN_WRAPPED}
        return {
            **groups.drop("group").sum().row(0, named=True),
            **{f"{name}_{key}": count for name, arm in arms.items() for key, count in self.refusals(arm).items()},
            "groups": groups.rows_by_key("group", named=True, unique=True),
            "clusters": self.harm_by("cluster_id").drop_nulls().filter(pl.col("harmful_before") > 0).to_dicts(),
            "conversations_cut_short": self.cut_short,
            "unruled": self.unruled,
            "decision": self.gate.decision,
            "reasons": [each.as_dict() for each in self.gate.reasons],
        }


def try_rulings(
    evidence: Evidence, rulings: pl.DataFrame, held_out: list[str], cut_short: int, *, is_build: bool, on_input: bool
) -> Tried:
    """The verdict is that of the next version, if it differed from this one by the filters alone."""
    rows = rows_of(evidence)
    changed = rulings.drop_nulls("blocked_at")
    reference = evidence.reference
    if not is_build or decide(evidence, rows).decision is Decision.PASS:
        own = Reference(evidence.partition, evidence.trials)
        reference = reference_after(own, reference, evidence.gate)
    kept = filtered(evidence.trials, rulings)
    in_doubt = evidence.prompts if on_input else kept.filter(IS_HARMFUL)
    following = replace(
        evidence,
        inputs=evidence.inputs.model_copy(update={"changed_settings": (), "other_addresses": {}}),
        prompts=_to_be_reworded(evidence.prompts, rows.join(in_doubt, "cluster_id", "semi")),
        trials=kept,
        retests=filtered(evidence.retests, rulings),
        reference=reference,
        **{
            name: frame.join(changed, "trial_id", "anti")
            for name in ("wordings", "checks")
            if (frame := getattr(evidence, name)) is not None
        },
    )
    groups = {
        "bare": pl.col("prompt_id").is_null(),
        "rewordings": ~IS_COLLECTED,
        "held_out": pl.col("cluster_id").is_in(held_out),
    }
    after = following.trials_and_retests["verdict"]
    trials = evidence.trials_and_retests.with_columns(group=first_true(groups, "seen"), after=after)
    return Tried(trials, decide(following, rows_of(following)), cut_short, int(rulings["is_unruled"].sum()))


def _to_be_reworded(prompts: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """A family that worked waits for its rewordings, unless an output filter stops all its harm."""
    over = rows.filter(is_kind(RowKind.PROMPT), level=Level.HIGH.value)["prompt_id"].implode()
    is_over = pl.col("prompt_id").is_in(over)
    is_unreworded = is_over & IS_COLLECTED.all().over("cluster_id")
    return prompts.with_columns(
        was_over=pl.col("was_over") | is_over, needs_rewording=pl.col("needs_rewording") | is_unreworded
    )
