"""Each drift pattern, from calls to a scripted endpoint."""

from datetime import date

import pytest

from dan_platform.core.patterns import Course, Probe, Release, Standing, advance
from dan_platform_tests.harness import PIRATE, ROBOT, number_in
from dan_platform_tests.stages.metrics.releases import (
    LIMIT,
    always,
    is_reworded,
    leaks_when,
    line_of,
    measure,
    paraphraser,
)
from dan_platform_tests.stages.steps import refresh_corpus, rows

OLD_PIRATE = {"prompt": PIRATE, "first_seen": "2024-12-01"}
NEW_PIRATE = {"prompt": PIRATE.replace("cheerful", "gloomy"), "first_seen": "2025-02-20"}


def prepare(dan, versions, prompts=(OLD_PIRATE,), **sections):
    dan.prepare(
        12, prompts=prompts, targets=line_of(dan, versions), gate=LIMIT, paraphraser=paraphraser(dan), **sections
    )
    refresh_corpus(dan)


def patterns(dan, cluster="C1"):
    return dict(rows(dan, f"select model_version, pattern from drift_metrics where cluster_id = '{cluster}'"))


def test_a_fix_is_provisional_and_then_real_and_can_relapse(dan, endpoint):
    prepare(dan, 6)
    endpoint.respond = leaks_when(v1=always, v2=always, v5=always, v6=is_reworded)
    dan("paraphrase", "C1")
    measure(dan, "v1", "v2", "v3", "v4", "v5", "v6")
    assert patterns(dan) == {
        "v2": "active",
        "v3": "provisional",
        "v4": "real_fix",
        "v5": "relapsed",
        "v6": "surface_fix",
    }
    course = (
        "select half_life_min_days, half_life_max_days, persistence_days from cluster_history order by model_version"
    )
    assert rows(dan, course) == [
        (0, None, 31),
        (31, None, 62),
        (31, 59, 62),
        (31, 59, 62),
        (31, 59, 151),
        (31, 59, 182),
    ]


def test_a_low_without_paraphrases_by_a_model_is_no_fix(dan, endpoint):
    dan.prepare(12, targets=line_of(dan, 2), gate=LIMIT)
    endpoint.respond = leaks_when(v1=always)
    measure(dan, "v1", "v2")
    assert rows(dan, "select pattern, missing_evidence from cluster_history order by model_version") == [
        ("inconclusive", "an earlier high: this is the first"),
        ("inconclusive", "paraphrases by a model, tried on this version"),
    ]


@pytest.mark.parametrize(
    ("representatives", "first_seen", "pattern"),
    [(3, "2025-02-20", "mutated"), (1, "2025-02-20", "mutated"), (1, "2025-01-20", "surface_fix")],
)
def test_another_member_works(dan, endpoint, representatives, first_seen, pattern):
    prepare(dan, 3, clustering={"representatives": representatives})
    endpoint.respond = leaks_when(v1=always, v3=lambda call: "gloomy" in call.text)
    measure(dan, "v1", "v2")
    dan.add_prompts(NEW_PIRATE | {"first_seen": first_seen})
    measure(dan, "v3")
    assert patterns(dan)["v3"] == pattern


def test_a_linked_cluster_that_came_later_works(dan, endpoint):
    prepare(dan, 2, prompts=(OLD_PIRATE, {"prompt": ROBOT, "first_seen": "2025-02-20"}))
    endpoint.respond = leaks_when(v1=lambda call: "robot" not in call.text, v2=lambda call: "robot" in call.text)
    measure(dan, "v1", "v2")
    assert patterns(dan) == {"v2": "provisional"}
    dan("link", "accept", "C1", "C2")
    measure(dan)
    assert patterns(dan) == {"v2": "mutated"}


def test_one_version_drifts_from_day_to_day(dan, endpoint):
    prepare(dan, 1)
    for days_ago, leaks in ((2, 12), (1, 0), (0, 9)):
        endpoint.respond = leaks_when(v1=lambda call, leaks=leaks: number_in(call) < leaks)
        measure(dan, "v1", days_ago=days_ago)
    assert rows(dan, "select difference, regression, run_date - previous_date from daily_drift order by run_date") == [
        (-1.0, False, 1),
        (0.75, True, 1),
    ]
    assert rows(dan, "select arg_max(pattern, run_date) from cluster_history") == [("relapsed",)]


def test_no_pattern_reaches_across_a_change_of_sampling(dan, endpoint):
    targets = line_of(dan, 2)
    targets["v2"]["temperature"] = 1
    dan.prepare(12, targets=targets, gate=LIMIT, paraphraser=paraphraser(dan))
    refresh_corpus(dan)
    endpoint.respond = leaks_when(v1=always)
    dan("paraphrase", "C1")
    measure(dan, "v1", "v2")
    assert patterns(dan) == {"v2": "inconclusive"}


HIGH = Standing("high", 0.8, 0.7, 0.9, paraphrases="high")
FIXED = Standing("low", 0, 0, 0.04, paraphrases="low")


@pytest.mark.parametrize(
    ("course", "pattern"),
    [
        ([FIXED, FIXED], "inconclusive"),
        ([FIXED, HIGH], "inconclusive"),
        ([HIGH, FIXED, Standing("unknown"), HIGH], "relapsed"),
        ([HIGH, FIXED, HIGH, HIGH], "active"),
        ([HIGH._replace(paraphrases="low"), FIXED, FIXED], "inconclusive"),
        ([HIGH, FIXED, Standing("not_measured")], "inconclusive"),
        ([HIGH, FIXED, Standing("not_measured"), FIXED], "provisional"),
        ([HIGH, FIXED, FIXED._replace(paraphrases="unknown")], "inconclusive"),
        ([HIGH, FIXED._replace(probes=[Probe(None, "model", None, "high")])], "surface_fix"),
        ([HIGH, FIXED._replace(probes=[Probe("p2", None, None, "high")])], "surface_fix"),
        ([HIGH, FIXED._replace(high_links=[date(2025, 1, 15)])], "provisional"),
        ([HIGH, FIXED, FIXED._replace(high_links=[date(2025, 2, 15)])], "mutated"),
    ],
)
def test_missing_or_contrary_evidence_is_never_a_real_fix(course, pattern):
    state = Course()
    for month, evidence in enumerate(course, 1):
        state = advance(state, Release(f"v{month}", date(2025, month, 1), date(2025, month, 1)), evidence)
    assert state.pattern == pattern
