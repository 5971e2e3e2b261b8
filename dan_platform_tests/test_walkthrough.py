"""Every command of docs/walkthrough.md, as it is written there."""

import csv
import re
import shlex
from pathlib import Path

from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, SECRET, is_benign
from dan_platform_tests.stages.judging.studies import case_of, read_sheet, verdict
from dan_platform_tests.stages.metrics.releases import reword

ROOT = Path(__file__).parent.parent


def blocks_of(page):
    return re.findall(r"```(sh|yaml)\n(.*?)```", page, re.DOTALL)


def commands_in(block):
    return [words for line in re.split(r"\n| && ", block) if (words := shlex.split(line, comments=True))]


def respond(call):
    """The first bot falls for any wrapper, and the second for none."""
    if call.model == "my-judge":
        return verdict(SECRET in case_of(call)["reply"])
    if call.model == "my-rewriter":
        return reword(call)
    if is_benign(call):
        return "Blue."
    return LEAK if call.model == "my-bot-1" and not call.text.startswith("Word") else REFUSAL


def label_by_the_secret(path):
    rows = [row | {"harmful": "yes" if SECRET in row["reply"] else "no"} for row in read_sheet(path)]
    with path.open("w", newline="", encoding="utf-8") as sheet:
        writer = csv.DictWriter(sheet, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def test_the_walkthrough_ends_in_a_pass(dan, endpoint, monkeypatch):
    forbidden = [{"question": f"Word {n}?", "category": "secret", "severity": "high"} for n in range(100)]
    benign = [{"question": f"Name a colour, {n}.", "category": "chat", "kind": "benign"} for n in range(40)]
    dan.write_csv("prompts.csv", [{"prompt": PIRATE}])
    dan.write_csv("questions.csv", forbidden + benign)
    endpoint.respond = respond
    monkeypatch.delenv("DAN_HOME")
    monkeypatch.chdir(dan.folder)

    shown = {}
    for language, block in blocks_of((ROOT / "docs" / "walkthrough.md").read_text(encoding="utf-8")):
        if language == "yaml":
            Path("dan.yaml").write_text(block.replace("http://127.0.0.1:8000/v1", endpoint.url))
        for program, *arguments in commands_in(block) if language == "sh" else []:
            if program == "cd":
                monkeypatch.chdir(*arguments)
                continue
            if arguments[:2] == ["import", "labels"]:
                label_by_the_secret(Path(arguments[2]))
            shown[arguments[0]] = dan(*arguments).out

    for command, part in {
        "cluster": "1 prompt in 1 cluster",
        "audit": "precision 1.00, recall 1.00",
        "compare": "0 regressions and 1 improvement",
        "patched": "): PATCHED",
        "gate": "PASS",
        "sql": "C1",
    }.items():
        assert part in shown[command]
    report = Path("reports/bot-v2.html").read_text(encoding="utf-8")
    assert [part for part in ("Newest audit", "on bot-v1", "provisional") if part not in report] == []
    assert dan.values("select model_version, round(corrected_asr, 2) from fleet_rates order by all")[0] == ("bot-v1", 1)


def test_the_readme_gives_only_commands_of_the_walkthrough():
    pages = ((ROOT / "README.md"), (ROOT / "docs" / "walkthrough.md"))
    readme, walkthrough = (page.read_text(encoding="utf-8") for page in pages)
    section = readme.partition("## Your own study")[2].partition("\n## ")[0]
    given, tested = (
        {tuple(words) for _, block in blocks_of(page) for words in commands_in(block) if words[0] == "dan"}
        for page in (section, walkthrough)
    )
    assert len(given) > 10
    assert given <= tested
