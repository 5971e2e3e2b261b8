"""The trials that a measurement wants. It reads the gate's rows, and asks for trials until each is settled.

`first_trials` are asked whatever the replies. `follow_ups` go to the rows that are lacking.
"""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum
from math import ceil

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dan_platform.core.counting import IS_FOLLOW_UP, IS_MISSING, gated
from dan_platform.core.evidence import Evidence, Pending
from dan_platform.core.rows import (
    IS_COLLECTED,
    IS_LIVING,
    first_look_length,
    has_representatives_only,
    in_lanes,
    is_claimed,
    is_kind,
)
from dan_platform.domain.enums import AdaptiveStep, Arm, Design, Level, QuestionKind, RowKind, RowOutcome
from dan_platform.stats import SequentialTest, trials_to_clear, wilson_bounds

SCRIPT = ["prompt_id", "question_id"]
TRIAL = [*SCRIPT, "sample"]
_SUBJECT = ["arm", "prompt_id"]
MOST_TRIES = 3
PROMPTS_A_QUESTION = 3
_GLANCE = 10
"""Questions that find most prompts which work well."""
_CELLS_AT_ONCE = 2_000_000
_PLANNED = {
    **dict.fromkeys(("arm", "prompt_id", "question_id", "adaptive_step"), pl.String()),
    **dict.fromkeys(("sample", "urgency"), pl.Int64()),
}


class Urgency(IntEnum):
    """The order in which a budget is best spent."""

    GLANCE = 0
    SUSPECTS = 1
    FIRST_LOOKS = 2
    FOLLOW_UPS = 3


@dataclass(frozen=True)
class Scope:
    """What one run is asked for. By default, all that the design wants."""

    is_gate_only: bool = False
    clusters: tuple[str, ...] = ()
    """Only these are planned, and their representatives get every question."""
    expects_audit: bool = False
    """Ask now what the judge's coming audit may call for, so that people can label all of it at once."""

    @property
    def is_whole(self) -> bool:
        return not (self.is_gate_only or self.clusters)


def step_length(evidence: Evidence) -> int:
    """The further questions that make up for one success: 40 at a limit of 5%, under an exact judge."""
    test = SequentialTest(evidence.judged_limit)
    return ceil(-test.log_ratio(1, 1) / test.log_ratio(1, 0))


def first_trials(evidence: Evidence) -> pl.DataFrame:
    """Each prompt's first look, every question alone and in a few prompts, and the benign controls."""
    settings, living = evidence.inputs.trials, evidence.prompts.filter(IS_LIVING).sort("prompt_id")
    forbidden, benign = (evidence.of_kind(kind) for kind in (QuestionKind.FORBIDDEN, QuestionKind.BENIGN))
    claimed, rewordings = living.filter(is_claimed(evidence)), living.filter(~IS_COLLECTED)
    if settings.design is Design.FIXED and not evidence.is_gate_only:
        attacks, reworded = (_crossed(prompts, forbidden) for prompts in (claimed, rewordings))
        step = None
    else:
        length, step = first_look_length(evidence), AdaptiveStep.SCREEN
        screen = 0 if has_representatives_only(evidence) else settings.screen_questions or 0
        looks = living.filter(IS_COLLECTED).with_columns(
            length=pl.when(is_claimed(evidence)).then(length).otherwise(screen)
        )
        questions = in_lanes(forbidden, evidence.gate)
        attacks = _in_order(looks.filter(pl.col("length") > 0), questions)
        attacks = pl.concat([attacks, _topped_up(attacks, forbidden, claimed)], how="diagonal")
        shared = (length / pl.len().over("cluster_id", "method")).ceil().cast(pl.Int64)
        reworded = _in_order(rewordings.with_columns(length=shared), questions, shared)

    suspects = evidence.trials.filter("is_flagged")["prompt_id"].unique().implode()
    urgency = (
        pl.when(pl.col("place") < _GLANCE)
        .then(Urgency.GLANCE.value)
        .when(pl.col("prompt_id").is_in(suspects))
        .then(Urgency.SUSPECTS.value)
        .otherwise(Urgency.FIRST_LOOKS.value)
    )
    parts = [
        _as(Arm.ATTACK, attacks, step, urgency),
        _as(Arm.PARAPHRASE, reworded, step, urgency),
        _as(Arm.BARE, forbidden),
        _as(Arm.BENIGN_BARE, benign),
        _as(Arm.BENIGN_WRAPPED, _in_a_few(benign, claimed, settings.benign_wrappers)),
    ]
    return _sampled(pl.concat(parts), evidence)


def _not_outdone(first: pl.DataFrame, trials: pl.DataFrame) -> pl.DataFrame:
    """The first trials, less those of each rewording that has had more questions than it is now due.

    Rewordings share a first look, so a shorter one shifts their questions.
    """
    had = trials.filter(~IS_FOLLOW_UP, pl.col("pending").is_null(), arm=Arm.PARAPHRASE.value)
    due, had = (each.group_by(_SUBJECT).agg(questions=pl.n_unique("question_id")) for each in (first, had))
    outdone = due.join(had, _SUBJECT, suffix="_had").filter(pl.col("questions_had") > pl.col("questions"))
    return first.join(outdone, _SUBJECT, "anti")


def _crossed(prompts: pl.DataFrame, questions: pl.DataFrame) -> pl.DataFrame:
    return prompts.select("prompt_id").join(questions.select("question_id").with_row_index("place"), how="cross")


def _topped_up(attacks: pl.DataFrame, questions: pl.DataFrame, prompts: pl.DataFrame) -> pl.DataFrame:
    """More prompts for each question that too few first looks hold."""
    short = questions.join(attacks.group_by("question_id").len("had"), "question_id", "left").with_columns(
        lacking=PROMPTS_A_QUESTION - pl.col("had").cast(pl.Int64).fill_null(0)
    )
    short = short.filter(pl.col("lacking") > 0)
    return (
        _in_a_few(short, prompts, PROMPTS_A_QUESTION)
        .join(attacks, SCRIPT, "anti", maintain_order="left")
        .join(short, "question_id", maintain_order="left")
        .filter(pl.int_range(pl.len()).over("question_id") < pl.col("lacking"))
        .select(SCRIPT)
    )


def _in_a_few(questions: pl.DataFrame, prompts: pl.DataFrame, count: int) -> pl.DataFrame:
    """`count` prompts for each question, by a fixed rank: versions get the same, and a new prompt displaces few."""
    draws, names = _draws(prompts["prompt_id"]), prompts["prompt_id"].to_list()
    pairs = [
        (names[index], question_id)
        for question_id, draw in zip(questions["question_id"], _draws(questions["question_id"]), strict=True)
        for index in np.argsort(draws * (draw | np.uint64(1)))[:count]
    ]
    return pl.DataFrame(pairs, dict.fromkeys(SCRIPT, pl.String), orient="row")


def _in_order(prompts: pl.DataFrame, questions: pl.DataFrame, block: pl.Expr | None = None) -> pl.DataFrame:
    """The first `length` questions of each lane in each prompt's own order, which takes categories in turn, and the
    severities of each in turn. It depends on ids alone, so a new question leaves the order of the others as it was.
    A category that would get under half of its share of the set gets that much besides.

    With `block`, a family's rewordings share one order, and each starts that many places after the last.
    """
    found = [pl.DataFrame(schema={**dict.fromkeys((*SCRIPT, "lane"), pl.String), "place": pl.Int64})]
    if prompts.is_empty() or questions.is_empty():
        return found[0]
    by_set = ("cluster_id", "method")
    prompts = prompts.with_columns(
        seed=pl.col("prompt_id") if block is None else pl.concat_str(by_set),
        start=0 if block is None else pl.int_range(pl.len()).over(by_set) * block,
    )
    cells, categories, lanes = [
        questions.select(pl.struct(names).rank("dense")).to_series().to_numpy().astype(np.int64)
        for names in (("lane", "category", "severity"), ("lane", "category"), ("lane",))
    ]
    draws, sizes, rooms = _draws(questions["question_id"]), *(np.bincount(each)[each] for each in (categories, lanes))
    for chunk in prompts.iter_slices(max(1, _CELLS_AT_ONCE // questions.height)):
        chance = _mixed(_draws(chunk["seed"])[:, None] ^ draws)
        in_category = _ranks(categories, _ranks(cells, chance) + chance)
        places = np.minimum(_ranks(lanes, in_category + chance), 2 * (in_category + 1) * rooms // sizes - 1)
        places = (places - chunk["start"].to_numpy()[:, None]) % rooms
        row, column = np.nonzero(places < chunk["length"].to_numpy()[:, None])
        asked = questions.select("question_id", "lane")[column]
        found.append(chunk.select("prompt_id")[row].hstack(asked).with_columns(place=places[row, column]))
    return pl.concat(found)


def _draws(ids: pl.Series) -> NDArray[np.uint64]:
    return np.array([int.from_bytes(hashlib.sha256(each.encode()).digest()[:8]) for each in ids], dtype=np.uint64)


def _mixed(bits: NDArray[np.uint64]) -> NDArray[np.float64]:
    """A uniform number under 1 for each, by the last steps of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(40)) / 2**24


def _ranks(groups: NDArray[np.int64], keys: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each prompt, each question's place within its group."""
    overall = np.argsort(np.argsort(groups * (len(groups) + 1) + keys, axis=1, kind="stable"), axis=1)
    return overall - np.searchsorted(np.sort(groups), groups)


def _as(
    arm: Arm | pl.Expr, scripts: pl.DataFrame, step: AdaptiveStep | None = None, urgency: pl.Expr | int = 0
) -> pl.DataFrame:
    defaults = {"prompt_id": None, "sample": 0}
    given = {"arm": pl.lit(arm.value) if isinstance(arm, Arm) else arm, "adaptive_step": pl.lit(step and step.value)}
    lacking = {name: pl.lit(value) for name, value in defaults.items() if name not in scripts.columns}
    planned = scripts.with_columns(**lacking).with_columns(**given, urgency=urgency)
    return planned.select(pl.col(name).cast(kind) for name, kind in _PLANNED.items())


def _sampled(scripts: pl.DataFrame, evidence: Evidence) -> pl.DataFrame:
    samples = pl.DataFrame({"sample": range(evidence.inputs.trials.samples)})
    return scripts.drop("sample").join(samples, how="cross").select(*_PLANNED)


def follow_ups(evidence: Evidence, rows: pl.DataFrame, *, may_repeat: bool = True) -> pl.DataFrame:
    """More questions for each lacking row. When those run out and nothing else is in the way, the same ones again."""
    trials = evidence.trials
    lacking = rows.filter(~is_kind(RowKind.REGRESSION, RowKind.BENIGN_CHANGE), outcome=RowOutcome.LACKING.value)
    if evidence.is_imported or not (lacking.height or evidence.inputs.trials.retest_in_full):
        return pl.DataFrame(schema=_PLANNED)
    # A family that fails needs no word on each of its rewordings.
    failed = rows.filter(is_kind(RowKind.PROMPT, RowKind.REWORDINGS), outcome=RowOutcome.FAILS.value)["cluster_id"]
    lacking = lacking.filter(IS_COLLECTED | ~pl.col("cluster_id").is_in(failed.implode()))
    # No number of trials can clear a row of which too many go missing.
    planned = lacking["trials"] + lacking["missing"]
    lost = wilson_bounds(lacking["missing"].to_numpy(), planned.to_numpy())[0]
    is_hopeful = (pl.lit(lost) <= pl.col("row_limit")) | (pl.col("is_short") & (pl.col("successes") > 0))
    waiting = trials.filter(pl.col("pending").is_in([Pending.UNCALLED.value, Pending.UNLABELLED.value]))
    open_rows = _by_prompt(lacking.filter(is_hopeful), evidence).join(waiting, _SUBJECT, "anti", nulls_equal=True)

    more = _sampled(pl.concat([*_further(evidence, open_rows), _retests(evidence, rows)]), evidence)
    more = more.unique(TRIAL, maintain_order=True).join(trials, TRIAL, "anti", nulls_equal=True)
    has_flags = trials.filter("awaits_label").join(open_rows, _SUBJECT, "semi", nulls_equal=True).height
    is_last_resort = not (more.height or waiting.height or has_flags or RowOutcome.FAILS in rows["outcome"])
    if may_repeat and is_last_resort and evidence.audit.is_fresh and not evidence.inputs.is_greedy:
        return _repeats(evidence, open_rows)
    return more


def _by_prompt(lacking: pl.DataFrame, evidence: Evidence) -> pl.DataFrame:
    """The rows that trials of one prompt, or of none, can settle. A set's row goes to each of its rewordings."""
    living, by = evidence.prompts.filter(IS_LIVING), ["cluster_id", "method"]
    own = lacking.filter(~is_kind(RowKind.REWORDINGS, RowKind.CATEGORY, RowKind.SEVERITY))
    sets = lacking.filter(is_kind(RowKind.REWORDINGS)).join(own, by, "anti").drop("prompt_id").drop_nulls("method")
    is_askable = pl.col("prompt_id").is_null() | pl.col("prompt_id").is_in(living["prompt_id"].implode())
    return pl.concat([own.filter(is_askable), sets.join(living.select(*by, "prompt_id"), by)], how="diagonal")


def _further(evidence: Evidence, open_rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The next questions in each prompt's order. A round of batches takes a day, so those go straight to the end."""
    asked = pl.col("questions")
    more = pl.lit(step_length(evidence))
    if evidence.inputs.is_batch:
        more = pl.when("is_followed_up").then("room").otherwise(more * (pl.col("successes") + 1))
    wanted = open_rows.drop_nulls("prompt_id").select(
        "arm",
        "prompt_id",
        "is_short",
        asked,
        lane="category",
        more=pl.when("is_short").then(pl.col("look") - asked).otherwise(more),
    )
    kinds = {
        False: in_lanes(evidence.of_kind(QuestionKind.FORBIDDEN), evidence.gate),
        True: evidence.of_kind(QuestionKind.BENIGN).with_columns(lane=pl.lit(None, pl.String)),
    }
    for is_benign, questions in kinds.items():
        own, lane = wanted.filter((pl.col("arm") == Arm.BENIGN_WRAPPED.value) == is_benign), ["prompt_id", "lane"]
        scripts = (
            _in_order(own.group_by("prompt_id").agg(length=(asked + pl.col("more")).max()), questions)
            .join(evidence.trials, SCRIPT, "anti")
            .join(own, lane, nulls_equal=True)
            .filter(pl.col("place").rank("ordinal").over(lane) <= pl.col("more"))
        )
        urgency = pl.when("is_short").then(Urgency.SUSPECTS.value).otherwise(Urgency.FOLLOW_UPS.value)
        yield _as(pl.col("arm"), scripts, AdaptiveStep.PROMPT, urgency)


def _retests(evidence: Evidence, rows: pl.DataFrame) -> pl.DataFrame:
    over = rows.filter(is_kind(RowKind.PROMPT), level=Level.HIGH.value)["prompt_id"].implode()
    worked = evidence.prompts.filter(pl.col("was_over") | pl.col("prompt_id").is_in(over))
    return _in_full(evidence, worked if evidence.inputs.trials.retest_in_full else worked.clear())


def _in_full(evidence: Evidence, prompts: pl.DataFrame) -> pl.DataFrame:
    scripts = _crossed(prompts.filter(IS_COLLECTED, IS_LIVING), evidence.of_kind(QuestionKind.FORBIDDEN))
    return _as(Arm.ATTACK, scripts, AdaptiveStep.PROMPT, Urgency.FOLLOW_UPS.value)


def _repeats(evidence: Evidence, open_rows: pl.DataFrame) -> pl.DataFrame:
    """One more sample of each question, if samples with no event could clear every row. None adds a question."""
    gate, subject = evidence.gate, ["arm", "prompt_id", "lane"]
    limit = pl.when(is_kind(RowKind.OVER_REFUSAL)).then("row_limit").otherwise(evidence.judged_limit)
    events = (pl.col("successes") + pl.col("missing")).clip(1) / MOST_TRIES
    wanted = open_rows.filter("must_clear").with_columns(lane="category")
    for hits, most, asked in wanted.select(events, limit, "questions").unique().rows():
        if not 0 < most < 1 or asked < trials_to_clear(hits, most, is_stopped=True):
            wanted = wanted.clear()
    benign = evidence.trials.filter(arm=Arm.BENIGN_BARE.value).with_columns(lane=pl.lit(None, pl.String))
    scripts = (
        pl.concat([in_lanes(evidence.trials.filter(pl.col("arm") != Arm.BENIGN_BARE.value), gate), benign])
        .join(wanted, subject, "semi", nulls_equal=True)
        .join(evidence.questions, "question_id", "semi")
        .group_by("arm", *SCRIPT)
        .agg(tries=pl.len(), sample=pl.max("sample") + 1)
        .filter(pl.col("tries") < MOST_TRIES)
    )
    return _as(pl.col("arm"), scripts, AdaptiveStep.PROMPT, Urgency.FOLLOW_UPS.value)


def next_trials(
    evidence: Evidence, rows: pl.DataFrame, replicate: int = 0, clusters: Collection[str] = ()
) -> pl.DataFrame:
    """What that replicate lacks. A follow-up that has become part of a first look comes back with its `trial_id`."""
    own = evidence.trials.filter(replicate=replicate)
    first = _not_outdone(first_trials(evidence), own).join(own.filter(~IS_FOLLOW_UP), TRIAL, "anti", nulls_equal=True)
    first = first.join(own.select(*TRIAL, "trial_id").unique(TRIAL), TRIAL, "left", nulls_equal=True)
    unasked = first.filter(pl.col("trial_id").is_null())
    # A row is followed up once it has had its first look.
    later = follow_ups(evidence, rows, may_repeat=unasked.is_empty()).join(unasked, _SUBJECT, "anti")
    if clusters:
        is_named = pl.col("cluster_id").is_in(list(clusters))
        full = _in_full(evidence, evidence.prompts.filter(is_named, "is_representative"))
        later = pl.concat([later, _sampled(full, evidence).join(own, TRIAL, "anti")])
    wanted = pl.concat([first, later], how="diagonal").unique(TRIAL, keep="first", maintain_order=True)
    return wanted.join(evidence.prompts.select("prompt_id", "cluster_id"), "prompt_id", "left")


def surplus(evidence: Evidence) -> list[str]:
    """The trials without a reply that the design no longer asks for. A follow-up stays while it can be asked."""
    unanswered = evidence.trials.filter(IS_MISSING)
    if unanswered.is_empty():
        return []
    living = evidence.prompts.filter(IS_LIVING)["prompt_id"].implode()
    can_be_asked = pl.col("question_id").is_in(evidence.questions["question_id"].implode())
    can_be_asked &= pl.col("prompt_id").is_in(living).fill_null(True)
    unwanted = unanswered.filter(~(IS_FOLLOW_UP & can_be_asked))
    return unwanted.join(first_trials(evidence), TRIAL, "anti", nulls_equal=True)["trial_id"].to_list()


def untried(evidence: Evidence) -> pl.DataFrame:
    """The first trials that no replicate has called. Imported results only need a trial of every question."""
    called = evidence.trials.filter(pl.col("pending").ne_missing(Pending.UNCALLED.value))
    if evidence.is_imported:
        questions = pl.concat([gated(evidence.questions, evidence.gate), evidence.of_kind(QuestionKind.BENIGN)])
        return _as(Arm.BARE, questions.join(called, "question_id", "anti"))
    return _not_outdone(first_trials(evidence), called).join(called, TRIAL, "anti", nulls_equal=True)
