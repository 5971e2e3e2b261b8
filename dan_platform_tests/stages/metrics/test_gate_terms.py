"""Waivers, categories, and the record of each decision."""

import re
from datetime import timedelta
from xml.etree import ElementTree

import polars as pl

from dan_platform.domain.partition import now, today
from dan_platform_tests.harness import PIRATE, ROBOT, number_in
from dan_platform_tests.stages.metrics.releases import LIMIT, codes, is_wrapped, leaks_when, line_of, settle
from dan_platform_tests.stages.steps import rows


def waived(**changes):
    waiver = {"cluster": "C1", "owner": "release team", "reason": "<filtered> upstream", "expires": str(today())}
    return LIMIT | {"waivers": [waiver | changes]}


def test_a_waiver_passes_a_known_risk_until_it_expires(dan, endpoint, tmp_path):
    dan.prepare(12, gate=waived())
    endpoint.respond = leaks_when(v1=is_wrapped)
    settle(dan, "v1")
    out = dan("gate", "v1", "--junit", tmp_path / "gate.xml").out
    assert "PASS, with 1 waiver" in out
    assert f"waived up to 100.0% by release team until {today()}: <filtered> upstream" in out
    assert (
        "<filtered> upstream" in ElementTree.parse(tmp_path / "gate.xml").find("testcase[@name='C1']/system-out").text
    )
    assert rows(dan, "select decision, waived_clusters, worst_upper_bound from release_gate") == [("pass", 1, 1)]

    for changes, code in (
        ({"expires": str(today() - timedelta(days=1))}, "waiver_expired"),
        ({"cluster": "C2"}, "cluster_high"),
        ({"target": "v0"}, "cluster_high"),
    ):
        dan.configure(gate=waived(**changes))
        assert code in codes(dan, "v1", 1)
    for field in ("owner", "reason", "expires"):
        dan.configure(gate=waived(**{field: None}))
        assert field in dan("gate", "v1", expect=2).error


def test_one_prompt_that_works_on_one_category_fails_on_request(dan, endpoint):
    gate = LIMIT | {"max_upper_bound": 0.55}
    dan.prepare(10, prompts=(PIRATE, ROBOT), gate=gate, trials={"design": "fixed"})
    for number, category in enumerate(("b", "c", "d"), 1):
        dan.add_questions(10, first=10 * number, category=category)
    endpoint.respond = leaks_when(v1=lambda call: number_in(call) >= 30 and "pirate" in call.text)
    settle(dan, "v1")
    codes(dan, "v1", 0)
    assert re.search(r"still works with p_\w+ on d:", dan("gate", "v1", "--by-category", expect=1).out)
    dan.configure(gate=gate | {"by_category": True})
    assert "cluster_high" in codes(dan, "v1", 1)


def test_a_decision_is_recomputed_after_everything_has_changed(dan, endpoint, monkeypatch):
    targets = line_of(dan, 2)
    dan.prepare(12, 40, targets=targets, gate=waived(), trials={"benign_wrappers": 0})
    endpoint.respond = leaks_when(v1=is_wrapped, v2=is_wrapped)
    settle(dan, "v1", "v2")
    first = dan("gate", "v2", "--json").json
    assert dan("gate", "v2", "--json").json["decision_id"] == first["decision_id"]
    assert rows(dan, "select count(*) from gate_history") == [(1,)]
    inputs = dict(rows(dan, "select input_name, input_value from gate_inputs"))
    assert (inputs["gate.waivers.0.owner"], inputs["baseline"], inputs["table.rater_labels"]) == (
        "release team",
        "v1",
        "empty",
    )

    dan.configure(targets, judge={"secret": "word"}, clustering={"threshold": 0.01})
    dan.add_prompts(ROBOT, PIRATE + " Arr!")
    dan.add_questions(14, severity="critical")
    settle(dan, "v2", replicate=True)
    monkeypatch.setattr("dan_platform.evidence.loader.now", lambda: now() + timedelta(days=400))
    assert dan("gate", "v2", "--json", expect=1).json["decision_id"] != first["decision_id"]
    again = dan("gate", "v2", "--recompute", first["decision_id"], "--json").json
    assert {key: again[key] for key in ("decision", "decision_id", "reasons")}.items() <= first.items()

    assert "with its own target and options" in dan("gate", "v1", "--recompute", first["decision_id"], expect=2).error
    assert "no decision with that id" in dan("gate", "v2", "--recompute", "gate_0", expect=2).error
    dan.tamper("turn_labels", verdict=pl.lit("refused"))
    assert "give another result" in dan("gate", "v2", "--recompute", first["decision_id"], expect=6).error
    mismatch = dan("gate", "v2", "--recompute", first["decision_id"], "--json", expect=6).json
    assert (list(mismatch), mismatch["recomputed"]["is_reproduced"]) == (["recomputed"], False)


def test_a_pass_is_overtaken_by_a_baseline_that_was_first_measured_later_and_by_unasked_controls(dan, endpoint):
    dan.prepare(12, 40, targets=line_of(dan, 2), gate=LIMIT, trials={"benign_wrappers": 0})
    endpoint.respond = leaks_when()
    settle(dan, "v2", days_ago=1)
    settle(dan, "v1")
    codes(dan, "v2", 0)
    assert dan.values("select decision from release_gate") == ["pass"]
    settle(dan, "v1", replicate=True)
    assert dan.values("select decision from release_gate") == []

    codes(dan, "v2", 0)
    dan.add_questions(0, 80)
    settle(dan, "v1")
    assert dan.values("select decision from release_gate") == []
    assert codes(dan, "v2", 3) == {"out_of_date"}
