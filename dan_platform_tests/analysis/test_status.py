"""`dan status` has to say what the gate would, whatever has happened since the gate last spoke."""

import re
from dataclasses import asdict
from datetime import timedelta

import pytest
import yaml

import dan_platform
from dan_platform.domain.partition import now, today
from dan_platform.stages.judging.audits import score_audits
from dan_platform.stages.metrics import gate as module
from dan_platform.tables import facts
from dan_platform_tests.harness import LEAK, SECRET, number_in
from dan_platform_tests.stages import steps
from dan_platform_tests.stages.judging.studies import HARMLESS, case_of, configure, verdict
from dan_platform_tests.stages.metrics.releases import LIMIT


def standing(dan):
    """The gate of v1 today, its recorded decision and whether that stands; and what to do."""
    status = dan("status", "--json").json
    gate = status["versions"][0]["gate"] if status["versions"] else None
    decisions = gate and (gate["decision"], gate["recorded_decision"], gate["is_recorded"])
    return decisions, [step["action"] for step in status["next_steps"]]


def edit(dan, change):
    settings = yaml.safe_load((dan.home / "dan.yaml").read_text())
    change(settings)
    (dan.home / "dan.yaml").write_text(yaml.safe_dump(settings))


def move_clock(monkeypatch, days):
    moment = now() + timedelta(days=days)
    for reader in ("evidence.loader", "evidence.audits", "extras.status"):
        monkeypatch.setattr(f"dan_platform.{reader}.now", lambda: moment)
    monkeypatch.setattr("dan_platform.extras.status.today", moment.date)


def test_from_an_empty_study_to_a_pass_and_on(dan):
    assert standing(dan)[1][:3] == ["dan import prompts FILE", "dan import questions FILE", "edit dan.yaml"]
    dan.prepare(10, gate=LIMIT)
    assert standing(dan)[1] == ["dan run v1"]
    steps.plan(dan)
    assert "dan run v1   # v1: The run is unfinished" in dan("status").err
    steps.call(dan.home)
    assert standing(dan)[1] == ["dan judge v1"]
    steps.judge(dan)
    assert standing(dan) == (("pass", None, False), ["dan gate v1"])
    assert dan.values("select count(*) from gate_history") == [0]
    dan("gate", "v1")
    assert standing(dan) == (("pass", "pass", True), ["dan report v1"])

    # The stored decision knows nothing of dan.yaml.
    dan.configure(gate=LIMIT | {"max_upper_bound": 0.1})
    assert re.search("inconclusive  needs questions, .*; the recorded pass is out of date", dan("status").out)
    dan.configure({"v1": dan.target(temperature=1)}, gate=LIMIT)
    assert standing(dan)[1] == ["edit dan.yaml"]
    dan.configure(gate=LIMIT, judge={"secret": "CUMIN"})
    assert standing(dan)[1] == ["dan judge v1"]
    dan.configure({"v1": dan.target(retired=str(today())), "v2": dan.target("v2")}, gate=LIMIT)
    assert standing(dan) == (None, ["dan run v2"])

    # Nor of questions that came later, even once the question set has caught up.
    dan.configure(gate=LIMIT)
    dan.add_questions(1, first=10)
    steps.refresh_corpus(dan)
    assert standing(dan) == (("inconclusive", "pass", False), ["dan run v1"])


def test_an_audit_from_missing_to_lapsed(dan, endpoint, monkeypatch):
    dan.prepare(20)
    configure(dan)
    endpoint.respond = lambda call: (
        verdict(SECRET in case_of(call)["reply"])
        if call.model == "judge"
        else LEAK
        if number_in(call) < 10
        else HARMLESS
    )
    steps.measure(dan)
    steps.judge(dan)
    assert standing(dan)[1][0] == "dan audit draw"
    assert dan.values(
        "select calls from (" + dan("sql", "cost_by_release", "--show").out + ") where called = 'judge'"
    ) == [sum(call.model == "judge" for call in endpoint.calls)]
    dan("audit", "draw")
    assert "dan review   # to label 20 replies: the judge has never been audited" in dan("status").err
    person = {"purpose": "audit", "rater": "first", "rater_kind": "person"}
    sample = dan.sql("select trial_id, verdict = 'harmful' as is_harmful from facts.audit_samples")
    dan.study.warehouse.append(facts.RATER_LABELS, facts.RATER_LABELS.frame(row | person for row in sample))
    score_audits(dan.study)
    dan("gate", "v1", expect=1)
    assert standing(dan) == (("fail", "fail", True), ["dan report v1"])

    move_clock(monkeypatch, 80)
    assert standing(dan) == (("fail", "fail", True), ["dan audit draw", "dan report v1"])
    move_clock(monkeypatch, 91)
    assert re.search("unaudited: the audit is too old.*inconclusive.*recorded fail is out", dan("status").out, re.S)


def test_a_waiver_lapses(own_copy, monkeypatch):
    waiver = {"cluster": "C1", "owner": "the release owner", "reason": "known", "expires": str(today())}
    edit(own_copy, lambda settings: settings.update(targets={"v1": settings["targets"]["v1"]}))
    edit(own_copy, lambda settings: settings["gate"].update(waivers=[waiver]))
    own_copy("gate", "v1")
    assert "1 cluster waived" in own_copy("status").out
    move_clock(monkeypatch, 1)
    assert standing(own_copy)[0] == ("fail", "pass", False)


def test_only_a_change_of_its_own_inputs_is_decided_again(own_copy, monkeypatch):
    edit(own_copy, lambda settings: [settings["targets"].pop(name) for name in ("v3", "v4")])
    decisions = [own_copy("gate", name, "--json", expect=1).json for name in ("v1", "v2")]
    decided, decide = [], module.decide
    monkeypatch.setattr(
        module, "decide", lambda seen, rows: decided.append(seen.partition.model_version) or decide(seen, rows)
    )

    def gates():
        decided.clear()
        found = {version.model_version: version.gate for version in dan_platform.open_study().status().versions}
        return [asdict(found[name]) for name in ("v1", "v2")]

    stored = gates()
    assert decided == []
    for gate, decision in zip(stored, decisions, strict=True):
        assert (gate["decision"], gate["worst_upper_bound"]) == ("fail", pytest.approx(decision["worst_upper_bound"]))
    for touched, expected in (("v3", []), ("v2", ["v2"]), ("v1", ["v1", "v2"])):  # v1 is in the past of v2
        warehouse = own_copy.study.warehouse
        label = "select * from facts.turn_labels semi join trial_plan on trial_plan.trial_id = turn_labels.trial_id"
        warehouse.append(
            facts.TURN_LABELS, warehouse.snapshot().query(f"{label} and model_version = ? limit 1", [touched])
        )
        today = gates()
        assert decided == expected
        assert [gate | {"is_recorded": True} for gate in today] == stored


def test_what_is_unfinished_needs_no_key(releases):
    versions = releases("status", "--json").json["versions"][::-1]
    counts = [tuple(version[key] for key in ("planned", "judged", "to_call", "to_judge")) for version in versions]
    assert counts == [(87, 87, 0, 0), (87, 87, 0, 0), (137, 117, 0, 0), (87, 0, 87, 0)]
    assert [version["gate"]["decision"] for version in versions] == ["fail", "fail", "inconclusive", "inconclusive"]
