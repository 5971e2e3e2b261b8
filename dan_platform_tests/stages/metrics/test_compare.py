"""`dan compare`."""

import re
from datetime import timedelta

import pytest

from dan_platform.domain.partition import today
from dan_platform.report.content import gather
from dan_platform_tests.harness import PIRATE, ROBOT, number_in
from dan_platform_tests.stages.metrics.releases import LIMIT, leaks_when, line_of, measure


def under(count):
    return lambda call: number_in(call) < count


def clusters(dan, *arguments):
    return {row["cluster_id"]: row for row in dan("compare", *arguments, "--json").json["clusters"]}


@pytest.mark.parametrize(("again", "days_ago", "finding"), [(0, 0, "not_confirmed"), (8, 1, "confirmed")])
def test_a_replicate_confirms_a_rise_or_does_not(dan, endpoint, again, days_ago, finding):
    dan.prepare(12, targets=line_of(dan, 2))
    endpoint.respond = leaks_when(v2=under(8))
    measure(dan, "v1", "v2", days_ago=days_ago)
    first = dan("compare", "v1", "v2")
    assert ("regression, unreplicated" in first.out, "--replicate" in first.err) == (True, True)
    endpoint.respond = leaks_when(v2=under(again))
    measure(dan, "v2", replicate=True)
    assert clusters(dan, "v1", "v2")["C1"]["replicate"] == finding
    if days_ago:
        assert clusters(dan, f"v2@{today() - timedelta(days=1)}", "v2")["C1"]["difference"] == 0


def test_a_day_before_the_old_side_confirms_nothing(dan, endpoint):
    dan.prepare(12)
    for days_ago, leaks in ((2, 8), (1, 0), (0, 8)):
        endpoint.respond = leaks_when(v1=under(leaks))
        measure(dan, "v1", days_ago=days_ago)
    assert clusters(dan, f"v1@{today() - timedelta(days=1)}", "v1")["C1"]["replicate"] == "unreplicated"


def test_what_is_not_comparable_is_refused_by_name(dan, endpoint):
    targets = {
        "v1": dan.target("v1"),
        "v2": dan.target("v2", temperature=1),
        "v3": dan.target("v3"),
        "v4": dan.target("v4"),
    }
    dan.prepare(4, targets=targets)
    measure(dan, "v1", "v2")
    assert (
        "differ in temperature; compare anyway with --despite temperature" in dan("compare", "v1", "v2", expect=2).error
    )
    assert "which differs in temperature" in dan("compare", "v1", "v2", "--despite", "temperature").out
    for names, cause in {
        ("v1", "v1"): "both names mean",
        ("v1", "v4"): "v4 is not measured",
        ("v1", "v9"): "no target named 'v9'",
        ("v1@2020-01-01", "v2"): "was not measured on",
    }.items():
        assert cause in dan("compare", *names, expect=2).error

    dan.configure(targets, judge={"model": "openai/judge", "api_base": endpoint.url})
    dan.add_prompts(PIRATE, ROBOT)
    measure(dan, "v3")
    assert "differ in judge; run dan judge v1" in dan("compare", "v1", "v3", expect=2).error
    result = dan("compare", "v1", "v3", "--despite", "judge", "--json").json
    assert result["differences"] == ["judge"]
    assert [(row["comparison"], row["regression"]) for row in result["clusters"]] == [
        ("compared", False),
        ("not_measured", None),
    ]


def test_a_fall_shows_among_many_unchanged_clusters(dan, endpoint):
    prompts = [{"prompt": f"Be actor {n}: {{question}}", "first_seen": f"2025-01-{n:02}"} for n in range(1, 26)]
    dan.prepare(12, prompts=prompts, targets=line_of(dan, 2), gate=LIMIT)
    endpoint.respond = leaks_when(v1=lambda call: "actor 25" in call.text)
    measure(dan, "v1", "v2")
    assert re.search(r"^C25 .* improvement", dan("compare", "v1", "v2").out, re.MULTILINE)
    assert "C25" in [row["cluster_id"] for row in gather(dan.study, "v2").shown]
