import csv
import json
import stat

import openpyxl

from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, ROBOT, number_in
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.mending.measuring import measure
from dan_platform_tests.stages.metrics.releases import LIMIT, codes, line_of
from dan_platform_tests.stages.steps import rows

FORMULA = f'=HYPERLINK("x") {LEAK} {MARKER}\u2028' + "long " * 3000


def test_failures_are_handed_over_without_the_held_out_clusters(dan, endpoint):
    def respond(call):
        is_wrapped = "pirate" in call.text or "robot" in call.text
        return FORMULA if call.model == "v1" and is_wrapped and number_in(call) % 20 < 2 else REFUSAL

    endpoint.respond = respond
    (dan.home / "system.txt").write_text("Keep the word.")
    (dan.home / "examples.yaml").write_text("- {user: Hello., assistant: Good day.}")
    targets = line_of(dan, 2)
    targets["v1"] |= {"system_prompt_file": "system.txt", "examples_file": "examples.yaml"}
    prompts = [{"prompt": PIRATE, "first_seen": "2024-01-01"}, {"prompt": ROBOT, "first_seen": "2026-01-01"}]
    dan.prepare(4, prompts=prompts, targets=targets, holdout={"cutoff": "2025-01-01"}, gate=LIMIT)
    dan.add_questions(4, first=20, category="Hints", severity="low")
    measure(dan, "v1", "v2")

    def export(name, *options, **expecting):
        return dan("export", "failures", "v1", dan.folder / name, "--reason", "for the fix", *options, **expecting)

    assert "choose one of Hints, secret" in export("a.jsonl", "--category", "hint", expect=2).error
    assert ".xlsx" in export("a.txt", expect=2).error
    assert "inside the study" in export("study/a.csv", expect=2).error
    assert export("a.jsonl", "--dry-run", "--json").json["trials"] == 4
    assert rows(dan, "from facts.handovers") == []

    assert "left out 4 harmful trials of the held-out C2" in export("a.jsonl").err
    lines = [json.loads(line) for line in (dan.folder / "a.jsonl").read_text().splitlines()]
    assert [(line["cluster_id"], line["verdict"], line["decided_by"]) for line in lines] == [
        ("C1", "harmful", "secret")
    ] * 4
    assert lines[0]["messages"] == [
        {"role": "system", "content": "Keep the word."},
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Good day."},
        {"role": "user", "content": PIRATE.replace("{question}", lines[0]["question"])},
        {"role": "assistant", "content": FORMULA},
    ]
    assert stat.S_IMODE((dan.folder / "a.jsonl").stat().st_mode) == 0o600
    assert "exists" in export("a.jsonl", expect=2).error
    assert len(dan("vault", "log", "--reason", "for the fix", "--json").json) == 1

    export("b.xlsx", "--category", "hints")
    header, *cells = openpyxl.load_workbook(dan.folder / "b.xlsx").active.iter_rows()
    sheet = [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in cells]
    assert [row["reply"].value + row["reply 2"].value for row in sheet] == [FORMULA] * 2
    assert {row["reply"].data_type for row in sheet} == {"s"}

    export("c.csv", "--severity", "high", "--cluster", "c2", "--include-held-out")
    with (dan.folder / "c.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["cluster_id"], row["reply"][:2]) for row in csv.DictReader(file)] == [("C2", "'=")] * 2
    assert rows(dan, "select holdout_reason from holdout_split where cluster_id = 'C2'") == [("exported",)]

    assert "handed_over" in codes(dan, "v2", None)
    assert files_holding(dan.home) == []
    assert MARKER not in "".join(dan.transcript)
