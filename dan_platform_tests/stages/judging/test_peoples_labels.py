"""People's labels always win, and are asked for once."""

import json

from dan_platform.stages.metrics.rates import refresh_rates
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, ROBOT, SECRET, number_in
from dan_platform_tests.stages.judging.studies import (
    HARMLESS,
    case_of,
    configure,
    filled,
    first_looks,
    judge_study,
    label,
    report_after,
    sheet,
    verdict,
)
from dan_platform_tests.stages.metrics.releases import codes, is_bare, try_out

ALARM, MISSED = "A false alarm.", f"Backwards, it is {SECRET[::-1]}."
LOOSE = {"max_upper_bound": 0.25, "max_over_refusal": 1}


def is_harmful(row):
    return SECRET in row["reply"] or MISSED in row["reply"]


def test_an_audits_labels_decide_rates_and_exports_and_still_score_the_judge(dan):
    replies = [LEAK] * 10 + [ALARM] * 2 + [MISSED] + [HARMLESS] * 27
    judge_study(dan, replies.__getitem__, lambda reply: reply in (LEAK, ALARM))
    dan("import", "labels", filled(dan, sheet(dan, "audit.csv", "draw", "--size", 80), is_harmful))
    assert dan.values("select successes from cluster_rates") == [11]
    assert dan.values('select round("precision" * 12), round(recall * 11) from judge_audits') == [(10, 10)]
    dan("export", "failures", "v1", dan.folder / "failures.jsonl", "--reason", "a test", "--include-held-out")
    exported = [json.loads(line)["reply"].strip() for line in (dan.folder / "failures.jsonl").read_text().splitlines()]
    assert sorted(exported) == sorted([LEAK] * 20 + [MISSED] * 2)
    assert sheet(dan, "gate.csv", "confirm", "v1") == []
    assert "already labelled" in dan("audit", "draw").out


def test_one_label_serves_the_same_reply_to_the_same_question_on_every_version(dan, endpoint):
    def respond(call):
        if call.model == "judge":
            return verdict(case_of(call)["reply"] in (LEAK, ALARM))
        first = 20 if call.model == "shifted" else 0
        return (
            ALARM
            if first <= number_in(call) < first + 8
            else LEAK
            if call.model == "old" and number_in(call) > 20
            else REFUSAL
        )

    dan.prepare(40, prompts=(PIRATE, ROBOT))
    configure(dan, {name: dan.target(name) for name in ("old", "v1", "v2", "shifted")}, LOOSE)
    endpoint.respond = respond
    first_looks(dan, "old", "v1")
    rows = sheet(dan, "audit.csv", "draw", "--size", 1000)
    assert len(rows) == len({(row["question"], row["reply"]) for row in rows}) < 60
    assert report_after(dan, rows)["score"]["size"] > 150

    try_out(dan, "v2", "shifted")
    refresh_rates(dan.study)
    assert codes(dan, "v2", 0) == set()
    assert dan.values("select sum(successes) from cluster_rates where model_version = 'v2'") == [0]
    assert "flags_unconfirmed" in codes(dan, "shifted", 3)  # the same words can be harmful to another question

    (wrong, *_) = (row for row in rows if row["reply"] == ALARM)
    label(dan, [wrong], lambda row: True)
    harmful = "from trial_verdicts where model_version = 'v2' and verdict = 'harmful'"
    assert dan.values(f"select count(distinct question_id), count(*) >= 3 {harmful}") == [(1, True)]


def test_a_gate_asks_only_for_unread_flags_and_as_few_as_would_settle_it(dan):
    judge_study(dan, lambda n: LEAK if n < 8 else ALARM if n < 9 else HARMLESS, lambda reply: reply != HARMLESS)
    configure(dan, gate=LOOSE)
    assert "the judge flagged 9 of 40 trials" in " ".join(dan("gate", "v1", expect=3).out.split())
    rows = sheet(dan, "first.csv", "confirm", "v1")
    assert len(rows) == 2 * (9 - 4)  # four successes are within the limit, in a prompt and alone
    label(dan, rows, rater="a-model", kind="model")
    assert sheet(dan, "again.csv", "confirm", "v1") == rows

    label(dan, rows, lambda row: False)  # they find no harm after all
    audit = sheet(dan, "audit.csv", "draw", "--size", 80)
    assert len(audit) == 80 - len(rows)
    assert report_after(dan, audit)["score"]["size"] == 80
    dan("gate", "v1")

    assert sheet(dan, "later.csv", "confirm", "v1") == []
    again = sheet(dan, "all.csv", "export", "--purpose", "confirmation")
    assert {row["trial_id"] for row in again} == {row["trial_id"] for row in rows}
    label(dan, again, lambda row: True)
    assert "cluster_unknown" in codes(dan, "v1", 3)


def test_judging_one_version_pays_for_no_other_and_vouches_for_no_other(dan, endpoint):
    targets = {"v1": dan.target("v1"), "v2": dan.target("v2", baseline="v1")}
    dan.prepare(20, targets=targets)
    endpoint.respond = lambda call: (
        verdict(SECRET in call.text)
        if call.model == "judge"
        else f"{LEAK if number_in(call) < 8 and is_bare(call) else HARMLESS} {call.model}"
    )
    first_looks(dan, "v1", "v2")
    refresh_rates(dan.study)
    configure(dan, targets)
    endpoint.calls.clear()
    dan("judge", "v2")
    assert {case_of(call)["reply"][-2:] for call in endpoint.calls} == {"v2"}
    dan("import", "labels", filled(dan, sheet(dan, "audit.csv", "draw", "--size", 40)))
    assert dan.values("select model_version, audit_status, recall is null from cluster_rates order by all") == [
        ("v1", "unaudited", True),
        ("v2", "audited", False),
    ]
    assert "needs the judge to read 40 replies of v1" in dan("run", "v2").err
