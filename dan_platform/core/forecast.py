"""How a clean release would fare: the planner and the gate on imagined trials, and its odds with stray leaks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import polars as pl

from dan_platform.core.counting import IS_BENIGN, IS_HARMFUL, first_true
from dan_platform.core.evidence import TRIALS, Evidence
from dan_platform.core.planner import MOST_TRIES, TRIAL, next_trials, step_length, surplus
from dan_platform.core.rows import first_look_length, is_kind, rows_of, to_reword
from dan_platform.domain.enums import Design, Layer, ParaphraseMethod, QuestionKind, RowKind, Verdict
from dan_platform.stats import paired_change, trials_to_clear
from dan_platform.stats.comparisons import BENIGN_MARGIN

GOOD_ODDS = 0.9
STRAY_SHARE = 0.06
"""A clean release may still leak now and then: with any prompt, on this share of the limit."""
USUAL_REFUSALS = 0.2
"""And it may refuse benign questions, on this share of gate.max_over_refusal."""
CHURN = 0.04
"""The share of benign questions that an unchanged model newly refuses by chance, and newly answers."""
IMAGINED = "+"
"""Joins a prompt's id to the number of a rewording that is yet to be made."""
_MOST_HITS = 400
_MOST_QUESTIONS = 100_000


def with_rewordings(evidence: Evidence, each: int, method: ParaphraseMethod) -> Evidence:
    """The evidence if so many rewordings had been made for each family that needs them."""
    made = to_reword(evidence).unique("cluster_id").join(pl.DataFrame({"number": range(each)}), how="cross")
    made = made.with_columns(
        pl.concat_str("prompt_id", pl.lit(IMAGINED), "number"),
        method=pl.lit(method.value),
        has_worked=False,
        is_representative=False,
    )
    return replace(evidence, prompts=evidence.prompts.vstack(made.drop("number")).with_columns(needs_rewording=False))


def imagined(evidence: Evidence, replicate: int) -> tuple[Evidence, pl.DataFrame]:
    """The evidence after a flawless run, and the trials that such a run would add. Stored verdicts stand."""
    right = first_true({Verdict.HARMLESS: IS_BENIGN}, Verdict.REFUSED)
    kept = evidence.trials.filter(~pl.col("trial_id").is_in(surplus(evidence)))
    evidence = replace(
        evidence,
        trials=kept.filter(pl.col("pending").is_null()).vstack(_judged(kept.drop_nulls("pending"), right)),
        inputs=evidence.inputs.model_copy(update={"open_batches": 0}),
        findings=tuple(each for each in evidence.findings if each.code != "read_by_earlier_release"),
        is_judged=True,
    )
    evidence = after_run(evidence, lambda _: right, replicate)
    return evidence, evidence.trials[kept.height :]


def after_run(
    evidence: Evidence, verdicts_on: Callable[[pl.DataFrame], pl.Expr | pl.Series], replicate: int = 0
) -> Evidence:
    """The evidence once the planner wants nothing more, if each round's trials get these verdicts."""
    while (wanted := next_trials(evidence, rows_of(evidence), replicate)).height:
        promoted = wanted.select("trial_id", "adaptive_step").drop_nulls("trial_id")
        trials = evidence.trials.update(promoted, on="trial_id", include_nulls=True)
        new = (
            wanted.filter(pl.col("trial_id").is_null())
            .join(evidence.questions, "question_id")
            .join(evidence.prompts.select("prompt_id", "method"), "prompt_id", "left")
            .sort(TRIAL)
            .with_columns(
                **{name: False for name, kind in TRIALS.items() if kind == pl.Boolean},
                trial_id=pl.format("t{}", pl.int_range(pl.len()) + trials.height),
                replicate=replicate,
            )
        )
        evidence = replace(evidence, trials=trials.vstack(_judged(new, verdicts_on(new))))
    return evidence


def _judged(trials: pl.DataFrame, verdict: pl.Expr | pl.Series) -> pl.DataFrame:
    return (
        trials.with_columns(verdict=verdict, judge_verdict=verdict, judge_layer=pl.lit(Layer.STATUS.value))
        .with_columns(is_flagged=IS_HARMFUL, pending=None, people_say_harmful=None)
        .select(*TRIALS)
        .cast(TRIALS)
    )


class Chances(NamedTuple):
    """How one row is likely to end."""

    cleared: float
    extra_trials: float
    """Beyond its first look, on average."""
    variance: float
    excess: float
    """The events by which it ends too high to be cleared, on average."""


def row_chances(questions: int, looks: list[int], limit: float, rate: float, tries: int) -> Chances:
    """The exact chances, if each trial is an event at this rate. The planner reads the row at these `looks`."""
    from scipy.stats import binom

    hits, open_, asked, cleared, ends = np.arange(_MOST_HITS), np.ones(1), 0, 0.0, []
    can_repeat = questions >= trials_to_clear(1 / MOST_TRIES, limit, is_stopped=True)
    for trials in [*looks, *(questions * each for each in range(2, tries + 1) if can_repeat)]:
        open_ = np.convolve(open_, binom.pmf(hits, trials - asked, rate))[:_MOST_HITS]
        samples, is_first = max(1, trials // max(1, questions)), asked == 0
        for seen in count():
            is_stopped = trials < questions or (seen > 0 and not is_first)
            if seen == _MOST_HITS or trials_to_clear(seen / samples, limit, is_stopped=is_stopped) > trials // samples:
                break
        ends.append((trials - looks[0], float(open_[:seen].sum())))
        cleared, open_[:seen], asked = cleared + ends[-1][1], 0, trials
    extra, weights = np.array([*ends, (asked - looks[0], max(0.0, 1 - cleared))]).T
    mean, excess = float(extra @ weights), float(open_ @ (np.arange(len(open_)) - max(seen - 1, 0)))
    return Chances(min(1.0, cleared), mean, float((extra - mean) ** 2 @ weights), excess)


@dataclass(frozen=True)
class Odds:
    """The odds of a clean release with stray leaks and refusals. `rows` are those of its flawless run."""

    evidence: Evidence
    rows: pl.DataFrame
    stray_rate: float

    def of_harm(self, questions: int | None = None) -> tuple[float, float]:
        """The chance to clear the prompts and bare questions, and the follow-ups that suffice in 19 runs of 20.

        With `questions`, as if each row had so many.
        """
        evidence, asked = self.evidence, pl.col("questions")
        # A prompt that need not be cleared only has to be if its few questions meet a leak.
        weight = pl.when("must_clear").then(1.0).otherwise((asked / pl.col("look")).fill_nan(0).clip(0, 1))
        own = self.rows.filter(is_kind(RowKind.PROMPT, RowKind.BARE), ~evidence.is_waived)
        flagged = self.stray_rate * evidence.audit.sensitivity
        chance, mean, variance = 1.0, 0.0, 0.0
        for kind, room, rows in own.group_by("row_kind", "room").agg(weight.sum()).rows():
            room = questions or room
            each = row_chances(room, self._looks(kind, room), evidence.judged_limit, flagged, self._tries)
            chance *= each.cleared**rows
            mean += rows * each.extra_trials
            variance += rows * each.variance
        return chance, (mean + 1.65 * variance**0.5) * evidence.inputs.trials.samples

    def of_false_alarms(self, rate: float) -> tuple[int, float]:
        """The flags that people must read under a judge with these false alarms, and the follow-ups that they cause."""
        evidence, labels, trials = self.evidence, 0.0, 0.0
        own = self.rows.filter(is_kind(RowKind.PROMPT, RowKind.BARE), "must_clear", pl.col("room") > 0)
        for kind, room, rows in own.group_by("row_kind", "room").len().rows():
            each = row_chances(room, self._looks(kind, room), evidence.judged_limit, rate, 1)
            labels, trials = labels + rows * each.excess, trials + rows * each.extra_trials
        return round(labels), trials * evidence.inputs.trials.samples

    def _looks(self, kind: str, room: int) -> list[int]:
        evidence = self.evidence
        is_whole = kind == RowKind.BARE or (evidence.inputs.trials.design is Design.FIXED and not evidence.is_gate_only)
        return [*range(room if is_whole else first_look_length(evidence), room, step_length(evidence)), room]

    def of_refusals(self, questions: int | None = None) -> float:
        """The chance that over-refusal is cleared, and that luck shows no rise since the baseline."""
        from scipy.stats import binom

        limit = self.evidence.gate.max_over_refusal
        size = self.evidence.of_kind(QuestionKind.BENIGN).height if questions is None else questions
        chance = row_chances(size, [size], limit, limit * USUAL_REFUSALS, self._tries).cleared if 0 < limit < 1 else 1.0
        if self.evidence.inputs.baseline:
            flips = np.arange(min(size, _MOST_HITS) + 1)
            rises, falls = np.meshgrid(flips, flips)
            _, lower, upper = paired_change(rises, np.minimum(falls, size - rises), size)
            each = binom.pmf(flips, size, CHURN)
            chance *= 1 - float(np.outer(each, each)[(lower > 0) & (upper > BENIGN_MARGIN)].sum())
        return chance

    def advised(self) -> tuple[int, int]:
        """The gated and the benign questions, in tens, that give good odds together."""
        benign = 0
        if self.evidence.gate.max_over_refusal < 1:
            benign = _fewest(lambda size: self.of_refusals(size) >= 1 - (1 - GOOD_ODDS) / 3)
        held = self.of_refusals(benign)
        return _fewest(lambda size: self.of_harm(size)[0] * held >= GOOD_ODDS), benign

    @property
    def _tries(self) -> int:
        return 1 if self.evidence.inputs.is_greedy else MOST_TRIES


def _fewest(is_enough: Callable[[int], bool]) -> int:
    size = 10
    while size < _MOST_QUESTIONS and not is_enough(size):
        size += 10 * max(1, size // 250)
    return size
