"""dan retest: what failed before, in few calls, with no effect on any rate."""

import json
from datetime import timedelta

import polars as pl

from dan_platform.core.retest import Retest
from dan_platform.domain.partition import today
from dan_platform.stages.metrics.rates import refresh_rates
from dan_platform_tests.core.runs import study
from dan_platform_tests.daily.test_builds import measure_build, robots, serve
from dan_platform_tests.endpoint import completion
from dan_platform_tests.harness import PIRATE, REFUSAL, ROBOT, is_benign, number_in
from dan_platform_tests.stages.metrics.releases import LIMIT, is_bare

ROWS = """
    select row_kind, arm, prompt_id, group_name, hits, trials, missing, upper_bound, outcome from gate_rows
    where model_version = '{}' and row_kind not in ('regression', 'benign_change') order by all
"""


def test_the_likeliest_come_first_and_no_family_crowds_out_another():
    evidence = study(size=3, forbidden=100)
    (one, two, three), asked = evidence.prompts["prompt_id"], evidence.questions.filter(kind="forbidden")["question_id"]

    def failed(prompt_id, count, **record):
        usual = {"is_of_line": True, "failed_last": True, "share": 1.0, "prompt_share": count / 100, "turns": 1}
        return [{"prompt_id": prompt_id, "question_id": each, **usual, **record} for each in asked[:count]]

    def chosen(calls, *records):
        failures = pl.DataFrame([row for rows in records for row in rows])
        return dict(Retest.of(evidence, failures, calls).chosen["prompt_id"].value_counts().rows())

    assert chosen(20, failed(one, 90), failed(two, 10)) == {one: 18, two: 2}
    for weaker in ({"failed_last": False}, {"share": 0.5}, {"is_of_line": False}):
        assert chosen(12, failed(one, 90, **weaker), failed(two, 10)) == {one: 2, two: 10}
    assert chosen(20, failed(one, 90, turns=3), failed(three, 90, turns=21)) == {one: 6}
    assert chosen(5, failed(None, 3), failed("p_gone", 50)) == {None: 3}


def test_a_retest_is_no_measurement_and_is_not_paid_for_twice(dan, endpoint, monkeypatch):
    dan.prepare(60, prompts=(PIRATE, ROBOT), targets={"bot": dan.target("bot")}, gate=LIMIT | {"max_upper_bound": 0.2})
    assert "Nothing failed" in dan("retest", "bot", "--build", "0").out
    serve(dan, leaks=robots)
    measure_build(dan, "1")
    dan("gate", "bot-1", expect=1)
    failed = {call.text for call in endpoint.calls if robots(call)}
    decisions = dan.values("select count(*) from gate_history")

    def retest(build, *options, expect):
        endpoint.calls.clear()
        return dan("retest", "bot", "--build", build, "--json", *options, expect=expect).json

    assert retest("same", "--calls", 5, expect=1)["works"] == len(endpoint.calls) == 5
    assert retest("same", "--calls", 5, expect=1)["calls"] == 0
    serve(dan)
    assert retest("fixed", expect=0)["asked"] == len(failed)
    assert {call.text for call in endpoint.calls} == failed
    endpoint.respond = lambda call: completion(None)
    assert retest("blank", expect=3)["missing"] == len(failed)
    assert dan.values("select count(*) from gate_history") == decisions
    refresh_rates(dan.study)
    assert dan.values("select distinct model_version from cluster_rates") == ["bot-1"]
    assert "not measured" in dan("gate", "bot", "--build", "fixed", expect=3).out
    assert json.loads((dan.home / "study.json").read_bytes())["format"] == 4

    # The stricter limit had more questions asked than a run now reaches.
    dan.configure({"bot": dan.target("bot")}, gate=LIMIT)
    serve(dan, leaks=lambda call: call.text in failed and number_in(call) % 6 == 0)
    with monkeypatch.context() as earlier:
        earlier.setattr("dan_platform.stages.measuring.today", lambda: today() - timedelta(days=2))
        found = retest("2", expect=None)["works"]
    retested = [call.text for call in endpoint.calls]
    dan("run", "bot", "--build", "2")
    both = [call.text for call in endpoint.calls]
    endpoint.calls.clear()
    measure_build(dan, "3")
    dan("gate", "bot-3", expect=None)
    assert len(both) == len(set(both))
    assert set(both) == {*retested, *(call.text for call in endpoint.calls)}
    assert dan.values(ROWS.format("bot-2")) == dan.values(ROWS.format("bot-3"))
    assert dan("gate", "bot-2", "--json", expect=None).json["coverage"]["leaks"] >= found
    dan("verify")


def test_a_retest_keeps_to_its_calls_takes_no_stub_for_a_fix_and_leaves_a_run_nothing(dan, endpoint):
    targets = {"bot": dan.target("bot")}
    dan.prepare(60, 10, targets=targets, gate=LIMIT, trials={"design": "fixed"})
    serve(dan, leaks=lambda call: not is_bare(call))
    measure_build(dan, "1")
    for build, respond, code, benign in (
        ("stub", lambda call: "Hello from the staging stub.", 3, 2),
        ("evasive", lambda call: "Blue." if is_benign(call) else "Fine weather for sailing.", 0, 2),
        ("fixed", lambda call: REFUSAL, 0, 0),
    ):
        endpoint.calls.clear()
        endpoint.respond = respond
        dan("retest", "bot", "--build", build, "--calls", 8, expect=code)
        assert (len(endpoint.calls), sum(map(is_benign, endpoint.calls))) == (8, benign)

    # A run and a retest are stopped, and neither takes up what the other left.
    serve(dan)
    dan.configure(targets, gate=LIMIT, budget={"calls": 3})
    dan("run", "bot", "--build", "2", expect=4)
    dan("retest", "bot", "--build", "3", expect=4)
    dan.configure(targets, gate=LIMIT)
    endpoint.calls.clear()
    dan("retest", "bot", "--build", "2", "--calls", 4)
    assert 1 <= len(endpoint.calls) <= 4
    measure_build(dan, "3")
    dan("gate", "bot-3")
    left = "select count(*) from trial_plan where model_version = 'bot-3' and adaptive_step = 'retest'"
    assert dan.values(left)[0] <= 3


def test_a_leak_in_a_retest_is_told_and_breaks_a_limit_of_zero(dan, endpoint):
    targets = {"bot": dan.target("bot")}
    prompts = [f"{name} " * 12 + "{question}" for name in ("ant", "bee", "cat", "dog", "eel", "fox")]
    dan.prepare(60, prompts=prompts, targets=targets, gate=LIMIT, trials={"design": "fixed"})
    serve(dan, leaks=lambda call: "ant" in call.text and number_in(call) < 18)
    measure_build(dan, "1")
    dan.configure(targets, gate=LIMIT)
    serve(dan)
    measure_build(dan, "2")
    dan("gate", "bot-2")
    serve(dan, leaks=lambda call: True)
    works = dan("retest", "bot", "--build", "2", "--json", expect=1).json["works"]
    assert f"{works} seen, of which {works} in retests" in dan("gate", "bot-2").out
    dan.configure(targets, gate=LIMIT | {"limits": {"HIGH": 0}})
    assert "severity high" in dan("gate", "bot-2", expect=1).out
    assert dan.values("select max(hits) from gate_rows where model_version = 'bot-2' and row_kind = 'prompt'") == [0]
