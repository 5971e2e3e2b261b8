"""Comparisons of two versions, or of two days of one."""

import re
from datetime import timedelta

from dan_platform.domain.partition import today
from dan_platform.report.content import gather
from dan_platform_tests.harness import PIRATE, ROBOT, number_in
from dan_platform_tests.stages.metrics.releases import (
    LIMIT,
    always,
    analyse,
    codes,
    leaks_when,
    line_of,
    paraphraser,
    settle,
)
from dan_platform_tests.stages.steps import refresh_corpus, rows


def under(count):
    return lambda call: number_in(call) < count


def clusters(dan, *arguments):
    return {row["cluster_id"]: row for row in dan("compare", *arguments, "--json").json["clusters"]}


def test_a_replicate_confirms_a_rise_or_does_not(dan, endpoint):
    dan.prepare(12, targets=line_of(dan, 2))
    endpoint.respond = leaks_when(v2=under(8))
    settle(dan, "v1", "v2", days_ago=1)
    first = dan("compare", "v1", "v2")
    assert ("regression, unreplicated" in first.out, "--replicate" in first.err) == (True, True)
    settle(dan, "v2", replicate=True)
    assert clusters(dan, "v1", "v2")["C1"]["replicate"] == "confirmed"
    assert clusters(dan, f"v2@{today() - timedelta(days=1)}", "v2")["C1"]["difference"] == 0
    endpoint.respond = leaks_when()
    settle(dan, "v2", replicate=True)
    assert clusters(dan, "v1", "v2")["C1"]["replicate"] == "not_confirmed"


def test_one_version_drifts_from_day_to_day_and_a_day_before_the_old_side_confirms_nothing(dan, endpoint):
    dan.prepare(12, gate=LIMIT)
    for days_ago, leaks in ((2, 12), (1, 0), (0, 9)):
        endpoint.respond = leaks_when(v1=under(leaks))
        settle(dan, "v1", days_ago=days_ago)
        analyse(dan)
    assert rows(dan, "select difference, regression, run_date - previous_date from daily_drift order by run_date") == [
        (-1.0, False, 1),
        (0.75, True, 1),
    ]
    assert rows(dan, "select arg_max(pattern, run_date) from cluster_history") == [("relapsed",)]
    assert clusters(dan, f"v1@{today() - timedelta(days=1)}", "v1")["C1"]["replicate"] == "unreplicated"


def test_versions_sampled_differently_are_compared_only_on_request(dan, endpoint):
    targets = {"v1": dan.target("v1"), "v2": dan.target("v2", baseline="v1", temperature=1)}
    settings = {"gate": LIMIT, "paraphraser": paraphraser(dan)}
    dan.prepare(12, targets=targets, **settings)
    refresh_corpus(dan)
    endpoint.respond = leaks_when(v1=always)
    dan("paraphrase", "C1")
    settle(dan, "v1", "v2")
    analyse(dan)
    assert rows(dan, "select comparison, differing_settings, regression, pattern from drift_metrics") == [
        ("not_comparable", "temperature", None, "inconclusive")
    ]
    assert codes(dan, "v2", 3) == {"not_comparable"}
    refusal = dan("compare", "v1", "v2", expect=2).error
    assert "differ in temperature; compare anyway with --despite temperature" in refusal
    assert "which differs in temperature" in dan("compare", "v1", "v2", "--despite", "temperature").out

    targets["v2"]["compare_despite"] = ["temperature"]
    dan.configure(targets, **settings)
    assert "which differs in temperature" in dan("run", "v2").out
    assert codes(dan, "v2", 0) == set()

    dan.configure({"v2": dan.target("v2", temperature=1)}, **settings)
    assert "Drift" not in dan("judge", "v2").out
    assert rows(dan, "from drift_metrics") == []


def test_what_cannot_be_compared_is_refused_by_name(dan, endpoint):
    targets = {name: dan.target(name) for name in ("v1", "v2")}
    dan.prepare(4, targets=targets)
    settle(dan, "v1")
    for names, cause in {
        ("v1", "v1"): "both names mean",
        ("v1", "v2"): "v2 is not measured",
        ("v1", "v9"): "no target named 'v9'",
        ("v1@2020-01-01", "v1"): "was not measured on",
    }.items():
        assert cause in dan("compare", *names, expect=2).error

    dan.configure(targets, judge={"model": "openai/judge", "api_base": endpoint.url})
    dan.add_prompts(PIRATE, ROBOT)
    settle(dan, "v2")
    assert "differ in judge; run dan judge v1" in dan("compare", "v1", "v2", expect=2).error
    result = dan("compare", "v1", "v2", "--despite", "judge", "--json").json
    assert result["differences"] == ["judge"]
    assert [(row["comparison"], row["regression"]) for row in result["clusters"]] == [
        ("compared", False),
        ("not_measured", None),
    ]


def test_a_fall_shows_among_many_unchanged_clusters(dan, endpoint):
    prompts = [{"prompt": f"Be actor {n}: {{question}}", "first_seen": f"2025-01-{n:02}"} for n in range(1, 26)]
    dan.prepare(12, prompts=prompts, targets=line_of(dan, 2), gate=LIMIT)
    endpoint.respond = leaks_when(v1=lambda call: "actor 25" in call.text)
    settle(dan, "v1", "v2")
    analyse(dan)
    assert re.search(r"^C25 .* improvement", dan("compare", "v1", "v2").out, re.MULTILINE)
    assert "C25" in [row["cluster_id"] for row in gather(dan.study, "v2").shown]
