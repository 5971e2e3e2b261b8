"""Every command of docs/walkthrough.md, as it is written there, with the output that it shows."""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dan_platform_tests.stages.judging.studies import read_sheet

ROOT = Path(__file__).parent.parent
WALKTHROUGH = (ROOT / "docs" / "walkthrough.md").read_text(encoding="utf-8")


def blocks_of(page):
    return re.findall(r"```(sh|yaml|text)\n(.*?)```", page, re.DOTALL)


def commands_in(block):
    return [words for line in re.split(r"\n| && ", block) if (words := shlex.split(line, comments=True))]


def shape_of(output):
    """Without the figures that follow a study's own order of questions."""
    return " ".join(re.sub(r"(?<![a-zA-Z])\d[\d.,e-]*", "#", output).split())


def label_by_the_secret(path):
    rows = [row | {"harmful": "yes" if "MARZIPAN" in row["reply"] else "no"} for row in read_sheet(path)]
    with path.open("w", newline="", encoding="utf-8") as sheet:
        writer = csv.DictWriter(sheet, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def address(dan):
    command = [sys.executable, ROOT / "examples" / "walkthrough" / "bot.py", "0"]
    with subprocess.Popen(command, cwd=dan.folder, stdout=subprocess.PIPE, text=True) as bot:
        yield bot.stdout.readline().split()[-1]
        bot.kill()


@pytest.mark.long
@pytest.mark.journey
def test_the_walkthrough_gives_the_output_that_it_shows(dan, address, monkeypatch):
    monkeypatch.delenv("DAN_HOME")
    monkeypatch.chdir(dan.folder)
    output, codes = "", []
    for language, block in blocks_of(WALKTHROUGH):
        if language == "yaml":
            kept = "" if "targets:" in block else Path("dan.yaml").read_text().partition("judge:")[0]
            Path("dan.yaml").write_text(kept + block.replace("http://127.0.0.1:8000", address))
        elif language == "text":
            lines = [re.sub(r"^C\d +\S+", "", line) for line in block.splitlines()]  # equal bounds come in any order
            assert [line for line in lines if shape_of(line) not in shape_of(output)] == []
            output = ""
        for line in re.split(r"\n| && ", block.strip()) if language == "sh" else ():
            program, *arguments = shlex.split(line)
            if arguments[:2] == ["import", "labels"]:
                label_by_the_secret(Path(arguments[2]))
            if program == "dan":
                result = dan(*arguments, expect=None if arguments[0] == "ci" else 0)
                output += result.out + result.err
                codes += [result.code] * (arguments[0] == "ci")
            elif program == "cd":
                monkeypatch.chdir(*arguments)
            else:
                subprocess.check_call(["sh", "-c", line])
    assert codes == [0, 1, 0, 3, 0]
    assert "audited on 200 replies" in Path("reports/bot-3/report.html").read_text(encoding="utf-8")


def test_the_readme_gives_the_walkthroughs_first_five_commands():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    given, tested = (
        [words for kind, block in blocks_of(page) if kind == "sh" for words in commands_in(block) if words[0] == "dan"]
        for page in (readme, WALKTHROUGH)
    )
    assert given == tested[:5]
    assert given[-1][1] == "ci"
