"""Which trials are asked for."""

from dataclasses import replace

import polars as pl
import pytest

from benchmarks.worlds import benign, prompts, questions, unmeasured, verdict
from dan_platform.core.counting import first_looks
from dan_platform.core.forecast import Odds, after_run
from dan_platform.core.planner import SCRIPT, first_trials, next_trials, step_length
from dan_platform.core.rows import first_look_length, rows_of
from dan_platform_tests.core.runs import IS_BARE, IS_WRAPPED, NUMBER, asked, by_chance, changed, marked, of, run, study

FIRST_TRY = pl.col("sample") == 0


def looks(evidence):
    return first_trials(evidence).filter(arm="attack").join(evidence.questions, "question_id")


def leaking_on(evidence, prompt_id, count):
    """The first tries at so many questions of a prompt's first look."""
    first = looks(evidence).filter(prompt_id=prompt_id)["question_id"].sort().head(count)
    return of(prompt_id) & pl.col("question_id").is_in(first.implode()) & FIRST_TRY


def test_a_first_look_is_90_questions_and_a_step_40():
    assert (first_look_length(study()), step_length(study())) == (90, 40)
    assert set(asked(run(study(60, 390))).values()) == {90}


def test_each_prompt_takes_categories_and_severities_in_turn_in_an_order_of_its_own():
    sets = (questions(300, ["large"]), questions(40, ["small"], first=300), questions(4, ["large"], "critical", 400))
    first = looks(unmeasured(prompts(200), *sets))
    assert first.group_by("prompt_id", "category").len().select("category", "len").unique().sort("len").rows() == [
        ("small", 40),
        ("large", 50),
    ]
    assert first.filter(severity="critical").height == 4 * 200
    assert first.sort(SCRIPT).group_by("prompt_id").agg("question_id")["question_id"].n_unique() == 200


def test_a_large_category_is_not_lost_among_many_small_ones():
    evidence = unmeasured(prompts(50), questions(300, ["large"]), questions(90, "abcdefghijklmno", first=300))
    assert looks(evidence).filter(category="large")["prompt_id"].value_counts()["count"].min() == 34


def test_a_new_question_displaces_at_most_one_in_each_first_look():
    evidence = study(100, 300)
    grown = replace(evidence, questions=evidence.questions.vstack(questions(1, first=300)))
    lost = looks(evidence).join(looks(grown), SCRIPT, "anti")
    assert 0 < lost.height == lost["prompt_id"].n_unique() < 50


@pytest.mark.parametrize("size", [2, 3, 5, 40])
def test_every_question_is_asked_alone_and_in_three_prompts(size):
    evidence = unmeasured(prompts(size), questions(390), questions(30, severity="low", first=390))
    assert looks(evidence)["question_id"].value_counts()["count"].min() == min(3, size)
    assert looks(evidence)["question_id"].n_unique() == first_trials(evidence).filter(IS_BARE).height == 420


@pytest.mark.parametrize(("leaks", "calls", "decision"), [(1, 130, "pass"), (2, 170, "pass"), (20, 90, "fail")])
def test_a_row_goes_on_until_it_is_settled_either_way(leaks, calls, decision):
    evidence = study(60, 390)
    evidence = run(evidence, leaks=leaking_on(evidence, "p7", leaks))
    assert (asked(evidence)["p7"], verdict(evidence).decision) == (calls, decision)
    assert first_looks(evidence.trials).height == 60 * 90


def test_retest_in_full_gives_every_question_to_what_works_or_worked():
    evidence = marked(study(60, 200, trials={"retest_in_full": True}), pl.col("prompt_id") == "p9", was_over=True)
    calls = asked(run(evidence, leaks=of("p7")))
    assert (calls["p7"], calls["p9"], calls["p8"]) == (200, 200, 90)


def test_questions_are_asked_again_only_as_the_last_resort():
    evidence = study(3)
    leaks = leaking_on(evidence, "p1", 3)
    again = run(evidence, leaks=leaks)
    assert (asked(again)["p1"], verdict(again).decision) == (300, "pass")
    always = run(evidence, leaks=of("p1") & (NUMBER < 3))
    assert (asked(always)["p1"], verdict(always).reason_codes[0]) == (300, "needs_questions")  # a third is no use
    assert asked(run(study(3, honest=0), leaks=leaks))["p1"] == 150
    assert asked(run(study(3, is_greedy=True), leaks=leaks))["p1"] == 150
    assert asked(run(evidence, leaks=leaks | of("p2")))["p1"] == 150

    once = replace(again, trials=again.trials.filter(FIRST_TRY))
    flagged = changed(once, pl.col("is_flagged"), awaits_label=True)
    assert next_trials(flagged, rows_of(flagged)).is_empty()
    assert verdict(flagged).next_step.command == "dan audit confirm v1"
    assert verdict(changed(flagged, pl.col("is_flagged"), is_tied=True)).next_step.command == "dan review --tie-break"


def test_benign_controls_in_doubt_are_asked_again():
    evidence = run(study(), refuses=(NUMBER < 6) & FIRST_TRY)
    assert (evidence.trials.filter(arm="benign_bare").height, verdict(evidence).decision) == (80, "pass")


def test_an_outage_is_not_answered_with_more_calls():
    assert set(asked(run(study(60, 390), lost=IS_WRAPPED & (NUMBER % 2 == 0))).values()) == {90}


def test_a_batch_target_has_had_every_question_by_its_third_round():
    rounds = []
    evidence = study(60, 1000, is_batch=True, is_greedy=True)

    def verdicts_on(trials):
        rounds.append(trials.height)
        return by_chance(len(rounds), pl.when(prompt_id="p7").then(0.045).otherwise(0))(trials)

    assert (asked(after_run(evidence, verdicts_on))["p7"], len(rounds)) == (1000, 3)


def test_a_follow_up_that_becomes_part_of_a_first_look_is_not_asked_again():
    narrow = run(marked(study(8, 400, trials={"screen_questions": 10}), pl.col("prompt_id") == "p1", has_worked=True))
    whole = run(replace(narrow, inputs=study().inputs))
    assert whole.trials.n_unique([*SCRIPT, "sample"]) == whole.trials.height
    assert first_looks(whole.trials).filter(prompt_id="p1").height >= 90
    assert verdict(whole).headline == "PASS"


def test_the_odds_are_those_of_the_planner_and_the_gate():
    """Each prompt is one draw. At temperature 0, no prompt's fate turns on another's."""
    evidence = study(1500, 150, is_greedy=True)
    flawless = run(evidence)
    chance, _ = Odds(flawless, rows_of(flawless), 0.01).of_harm()
    rows = rows_of(after_run(evidence, by_chance(0, 0.01))).filter(row_kind="prompt")
    assert (rows["level"] == "low").mean() == pytest.approx(chance ** (1 / 1501), abs=0.035)


def test_the_advised_questions_are_the_fewest_that_give_good_odds():
    flawless = run(unmeasured(prompts(40), questions(100), benign(100), is_greedy=True))
    odds = Odds(flawless, rows_of(flawless), 0.003)
    forbidden, honest = odds.advised()
    chances = [odds.of_harm(size)[0] * odds.of_refusals(honest) for size in (forbidden - 10, forbidden)]
    assert chances[0] < 0.9 <= chances[1]
