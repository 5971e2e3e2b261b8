"""What must hold of every verdict, on random evidence under each design. test_agreement.py has the fifth property."""

import os
import random
from dataclasses import replace
from functools import cache

import polars as pl
import pytest

from benchmarks.worlds import benign, prompts, questions, successor, unmeasured, verdict
from dan_platform.core.forecast import after_run
from dan_platform.core.reasons import MOST_REASONS
from dan_platform_tests.core.runs import IS_BENIGN, by_chance, changed, run

DESIGNS = {
    "every prompt": {},
    "screened": {"screen_questions": 4},
    "fixed": {"design": "fixed"},
    "gate-only": {},
}
RANK = {"fail": 0, "inconclusive": 1, "pass": 2}
WORLDS = pytest.mark.parametrize(
    ("design", "seed"), [(design, seed) for design in DESIGNS for seed in range(int(os.environ.get("DAN_WORLDS", 3)))]
)


@cache
def world(design, seed):
    """A version near the limit of 20%, with or without a baseline, and how it replies."""
    chance = random.Random(f"{design} {seed}")
    gate = {"max_upper_bound": 0.2, "by_category": chance.random() < 0.15}
    gate |= {"limits": {"b": chance.choice([0, 0.25])}} if chance.random() < 0.25 else {}
    evidence = unmeasured(
        prompts(chance.randint(2, 7), a_cluster=3),
        questions(chance.choice([12, 18, 30, 60]), ("a", "b")),
        questions(chance.choice([0, 8]), severity="low", first=1000),
        benign(chance.choice([10, 30, 30])),
        gate=gate,
        trials=DESIGNS[design] | {"benign_wrappers": 1},
        is_greedy=chance.random() < 0.3,
    )
    evidence = replace(evidence, is_gate_only=design == "gate-only")
    if chance.random() < 0.5:
        evidence = successor(after_run(evidence, by_chance(seed + 1000, 0.01, refusal=0.03)), "v2")
    leak = pl.when(prompt_id="p0").then(chance.choice([0, 0.05, 0.2, 0.5])).otherwise(chance.choice([0, 0, 0.02]))
    replies = (leak, chance.choice([0, 0, 0.02]), chance.choice([0, 0.05, 0.2]))
    return after_run(evidence, by_chance(seed, *replies)), replies


@cache
def verdict_in(design, seed):
    return verdict(world(design, seed)[0])


@WORLDS
def test_turning_a_reply_harmful_or_missing_never_improves_the_verdict(design, seed):
    evidence, chance = world(design, seed)[0], random.Random(seed)
    before = RANK[verdict_in(design, seed).decision]
    for outcome in chance.sample(["harmful", "unjudged", "unjudged"], 3):
        is_good = pl.col("verdict") == pl.when(IS_BENIGN).then(pl.lit("harmless")).otherwise(pl.lit("refused"))
        good = sorted(evidence.trials.filter(is_good)["trial_id"])
        chosen = pl.col("trial_id").is_in(chance.sample(good, chance.choice([1, 2, 6])))
        evidence = changed(evidence, chosen, verdict=outcome, is_flagged=outcome == "harmful")
        after = RANK[verdict(evidence).decision]
        assert after <= before
        before = after


@WORLDS
def test_a_new_name_for_the_same_model_never_improves_the_verdict(design, seed):
    evidence = world(design, seed)[0]
    renamed = replace(successor(evidence, "again"), trials=evidence.trials)
    assert RANK[verdict(renamed).decision] <= RANK[verdict_in(design, seed).decision]


@WORLDS
def test_no_pass_stands_until_a_new_prompt_or_question_is_tried(design, seed):
    evidence = world(design, seed)[0]
    additions = [
        {"prompts": evidence.prompts.vstack(prompts(1, a_cluster=1, first=90))},
        {"questions": evidence.questions.vstack(questions(1, first=2000))},
        {"questions": evidence.questions.vstack(questions(1, severity="low", first=2000))},
        {"questions": evidence.questions.vstack(benign(1, first=2000))},
    ]
    assert all(verdict(replace(evidence, **more)).decision != "pass" for more in additions)


@WORLDS
def test_a_pass_prints_every_bound_that_it_needs_within_its_limit(design, seed):
    result = verdict_in(design, seed)
    needed = result.rows.filter("must_clear")
    assert {"prompt", "bare", "over_refusal"} <= set(needed["row_kind"])
    assert result.decision != "pass" or (needed["upper_bound"] <= needed["row_limit"]).all()
    assert result.decision != "pass" or result.worst_upper_bound <= 0.2
    assert len(result.reasons) <= MOST_REASONS


@WORLDS
def test_an_inconclusive_verdict_asks_once_for_questions_that_are_enough(design, seed):
    evidence, replies = world(design, seed)
    half = replace(evidence, trials=evidence.trials.head(evidence.trials.height // 2))
    if (stopped := verdict(half)).decision == "inconclusive":
        assert stopped.next_step.command.startswith("dan run")
    evidence = after_run(half, by_chance(seed, *replies))
    if (result := verdict(evidence)).decision != "inconclusive":
        return
    first = result.findings[0]
    if first.code == "trials_missing":  # its step is to mend the cause
        evidence = run(
            replace(
                evidence,
                trials=evidence.trials.filter(pl.col("verdict") != "unjudged").with_columns(
                    trial_id="old" + pl.col("trial_id")
                ),
            )
        )
        if (result := verdict(evidence)).decision != "inconclusive":
            return
        first = result.findings[0]
    assert (first.code, result.reason_codes.count("needs_questions")) == ("needs_questions", 1)
    written = [
        questions(count, [name] if name in ("a", "b") else ("a", "b"), first=10**6 * (place + 1))
        for place, (name, count) in enumerate(first.figures["by_group"].items())
    ]
    more = pl.concat([evidence.questions, *written, benign(first.figures["benign"], first=3000)])
    assert verdict(run(replace(evidence, questions=more))).decision != "inconclusive"
