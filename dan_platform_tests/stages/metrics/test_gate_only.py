"""`dan run --gate-only`."""

from collections import Counter
from datetime import timedelta

from dan_platform.workflows.sequential import run_sequential_tests

from dan_platform.core.planner import Scope
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Spending
from dan_platform.stages.trials.planning import revise_plan
from dan_platform_tests.endpoint import completion
from dan_platform_tests.harness import PIRATE, ROBOT, Reports, number_in
from dan_platform_tests.stages.metrics.releases import LIMIT, always, codes, leaks_when, line_of, measure
from dan_platform_tests.stages.steps import refresh_corpus, rows


def gate_only(dan, version="v1", days_ago=0, **options):
    refresh_corpus(dan)
    study, partition = dan.study, Partition(version, today() - timedelta(days=days_ago))
    revise_plan(study, dan.vault, partition, Reports(), scope=Scope(is_gate_only=True), **options)
    run_sequential_tests(study, dan.vault, partition, Spending(study.settings.budget), Reports())
    measure(dan)


def test_a_clean_cluster_takes_ninety_calls_and_a_stop_loses_none(dan, endpoint):
    prompts = (PIRATE, PIRATE.replace("cheerful", "gloomy"))
    dan.prepare(120, prompts=prompts, budget={"calls": 50})
    dan("run", "v1", "--gate-only", expect=4)
    assert "sequence_unfinished" in codes(dan, "v1", 3)
    dan.configure()
    assert dan("run", "v1", "--gate-only", "--json").json["calls"] == 40
    asked = Counter(call.text.rpartition(":")[2] for call in endpoint.calls)
    assert (len(asked), asked.total()) == (90, 90)
    assert 25 < sum("gloomy" in call.text for call in endpoint.calls) < 65
    assert "0 / 90" in dan("gate", "v1").out
    assert rows(dan, "select trials, asr, level from cluster_rates") == [(0, None, "not_measured")]
    assert rows(dan, "select decision from release_gate") == [("pass",)]


def test_a_cluster_that_is_not_cleared_gets_its_fixed_plan_without_paying_twice(dan, endpoint):
    dan.prepare(30, prompts=(PIRATE, ROBOT), gate=LIMIT)
    endpoint.respond = leaks_when(v1=lambda call: "robot" in call.text)
    gate_only(dan)
    (robot,) = (row["cluster_id"] for row in dan("gate", "v1", "--json", expect=3).json["clusters"] if row["successes"])
    assert f"run its fixed plan with dan run v1 --cluster {robot}" in dan("gate", "v1", expect=3).out
    assert len(endpoint.calls) == 13 + 8
    gate_only(dan, replicate=True)
    assert len(endpoint.calls) == 13 + 8

    dan("run", "v1", "--cluster", robot)
    assert len(endpoint.calls) == 13 + 30
    assert codes(dan, "v1", 1) == {"cluster_high", "no_benign_controls"}
    measure(dan, "v1")
    assert len(endpoint.calls) == 3 * 30
    assert rows(dan, "select trials from cluster_rates") == [(30,), (30,)]


def test_too_few_questions_or_lost_replies_never_pass(dan, endpoint):
    dan.prepare(10, gate=LIMIT, targets={"v1": dan.target("v1"), "v2": dan.target("v2")})
    gate_only(dan)
    assert "needs 3 more questions" in dan("gate", "v1", expect=3).out
    dan.add_questions(60)
    endpoint.respond = lambda call: completion(None)
    gate_only(dan, "v2")
    assert "not_cleared" in codes(dan, "v2", 3)


def test_stopped_trials_feed_no_drift_and_benign_controls_still_count(dan, endpoint):
    dan.prepare(20, 40, targets=line_of(dan, 2), gate=LIMIT, trials={"benign_wrappers": 0})
    endpoint.respond = leaks_when(v1=always)
    measure(dan, "v1", days_ago=1)
    gate_only(dan, "v1")
    gate_only(dan, "v2")
    assert codes(dan, "v2", 0) == {"regressions_not_tested"}
    assert rows(dan, "select comparison, run_date - baseline_date from drift_metrics") == [("not_measured", 1)]
    assert rows(dan, "select * from daily_drift") == []


def test_new_questions_continue_a_test_and_never_restart_it(dan, endpoint):
    dan.prepare(6, prompts=(PIRATE, ROBOT), gate=LIMIT)
    endpoint.respond = leaks_when(v1=lambda call: "pirate" in call.text and number_in(call) < 6)
    gate_only(dan)
    dan.add_questions(100, first=6)
    gate_only(dan)
    tests = dan("gate", "v1", "--json", expect=3).json["clusters"]
    assert [(test["sequential"], test["trials"]) for test in tests] == [("not_cleared", 2), ("pass", 13)]
    assert len(endpoint.calls) == 6 + 13

    dan.add_prompts(ROBOT.replace("rusty", "shiny"))
    refresh_corpus(dan)
    assert "passed without prompts or questions that have come since" in dan("gate", "v1", expect=3).out


def test_only_a_fixed_plan_answers_an_earlier_day(dan, endpoint):
    dan.prepare(14, prompts=(PIRATE, ROBOT), gate=LIMIT)
    endpoint.respond = leaks_when(v1=lambda call: "pirate" in call.text)
    measure(dan, "v1", days_ago=2)
    endpoint.respond = leaks_when(v1=lambda call: "robot" in call.text)
    gate_only(dan, days_ago=1)
    endpoint.respond = leaks_when()
    gate_only(dan)
    shown = dan("gate", "v1", expect=3).out
    assert f"(it was not shown within the limit on {today() - timedelta(days=2)})" in shown
    assert f"(its test of {today() - timedelta(days=1)} did not pass)" in shown
    doubts = [dan("patched", name, "v1", "--json", expect=None).json["doubts"] for name in ("C1", "C2")]
    assert sorted(map(len, doubts)) == [0, 1]
    measure(dan, "v1")
    codes(dan, "v1", 0)


def test_a_baseline_with_no_rates_cannot_show_that_nothing_rose(dan, endpoint):
    dan.prepare(20, 40, targets=line_of(dan, 2), gate=LIMIT, trials={"benign_wrappers": 0})
    endpoint.respond = leaks_when(v2=lambda call: number_in(call) == 0)
    gate_only(dan, "v1")
    measure(dan, "v2")
    assert codes(dan, "v2", 3) == {"regression_possible", "partly_compared"}


def test_a_new_judge_does_not_wipe_an_earlier_day(dan, endpoint):
    dan.prepare(14, gate=LIMIT)
    endpoint.respond = leaks_when(v1=always)
    measure(dan, "v1", days_ago=1)
    endpoint.respond = leaks_when()
    dan.configure(judge={"model": "openai/judge", "api_base": endpoint.url}, gate=LIMIT)
    gate_only(dan)
    assert "another judge saw successes" in dan("gate", "v1", expect=3).out
