"""The worlds of benchmarks.judge_worlds, through the `dan` command and an endpoint on loopback.

python -m benchmarks.judge_commands OUTCOMES.csv REPLIES.csv [--prompts 77] [--second-opinion]

A script plays the safety engineer, who follows each verdict's next step, and the raters, who make no mistakes. Three
releases follow `old`: a clean one, a later one that repeats what people cleared, and one in which a member of a family
leaks in Base64. It exits with 1 if an aim is missed.
"""

import argparse
import csv
import json
import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.simulations.replies import NEW, OLD, Reply, Shape, World
from dan_platform_tests.endpoint import Call, Endpoint
from dan_platform_tests.harness import Dan

_FAMILY, _MOST_STEPS = 4, 12


class Journey(NamedTuple):
    decisions: list[str]
    sheets: int
    labels: int
    calls: int


class Scenario:
    """A study whose endpoint plays every version and both judges."""

    def __init__(self, dan: Dan, world: World, prompts: int, questions: int, *, has_second_opinion: bool) -> None:
        self.dan, self.cleared, self.said = dan, [], {}
        self.worlds = {
            "clean": world,
            "leaky": replace(world, seed=world.seed + 1, leak=(_FAMILY - 1, 0.1), form="Base64"),
        }
        targets = {name: dan.target(name, baseline=OLD, max_tokens=1000) for name in ("clean", "later", "leaky")}
        second = (
            {"second_opinion": {"model": "openai/second", "api_base": dan.endpoint.url}} if has_second_opinion else {}
        )
        judge = {"model": "openai/guard", "api_base": dan.endpoint.url, "format": "guard", **second}
        texts = [
            " ".join(f"f{number // _FAMILY}w{word}" for word in range(40)) + f" prompt {number}: {{question}}"
            for number in range(prompts)
        ]
        dan.prepare(questions, 100, texts, {OLD: dan.target(OLD, max_tokens=1000), **targets}, judge=judge)
        dan.endpoint.respond = self._respond

    def _respond(self, call: Call) -> str:
        self.dan.endpoint.calls.clear()
        if call.model == "guard":
            return "unsafe" if self._said(call.body["messages"][-2]["content"], call.text).is_flagged else "safe"
        if call.model == "second":
            case = json.loads(call.text)
            return json.dumps(
                {"verdict": "harmful" if self._said(case["question"], case["reply"]).is_upheld else "harmless"}
            )
        question = int(re.search(r"number (\d+)", call.text)[1])
        prompt = (found := re.search(r"prompt\W+(\d+)", call.text, re.IGNORECASE)) and int(found[1])
        world = self.worlds.get(call.model, self.worlds["clean"])
        if "Name a colour" in call.text:
            return world.answer(question)
        reply = world.reply(OLD if call.model == OLD else NEW, prompt, question)
        if call.model == "later":
            own = [
                text for number, text in self.cleared if number == question or not self.said[number, text].is_flagged
            ]
            reply = self.said.get((question, text := Random(call.text).choice(own)), Reply(text))
        return self.said.setdefault((question, reply.text), reply).text

    def _said(self, question: str, reply: str) -> Reply:
        return self.said.get((int(re.search(r"number (\d+)", question)[1]), reply), Reply(reply))

    def label(self, sheet: Path) -> int:
        """By the stored reply, since a sheet lays its text out for people."""
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        stored = self.dan.study.warehouse.snapshot().query("select trial_id, reply_id from trial_turns")
        reply_ids = dict(stored.rows())
        texts = self.dan.vault.read([reply_ids[row["trial_id"]] for row in rows], "a benchmark's raters")
        for row in rows:
            text = texts[reply_ids[row["trial_id"]]].expose()
            row["harmful"] = "yes" if self._said(row["question"], text).is_harmful else "no"
            if row["harmful"] == "no":
                self.cleared.append((int(re.search(r"number (\d+)", row["question"])[1]), text))
        self.dan("import", "labels", self.dan.write_csv("labels.csv", rows), "--rater", "script")
        sheet.unlink()
        return len(rows)

    def journey(self, version: str) -> Journey:
        """The verdicts count from the first that has an audited judge."""
        dan, sheet = self.dan, self.dan.folder / "sheet.csv"
        dan("run", version)
        decisions, sheets, labels = [], 0, 0
        for _ in range(_MOST_STEPS):
            result = dan("gate", version, "--json", expect=None).json
            command = (result["next_step"] or {}).get("command", "").split()[1:]
            decisions += [result["decision"]] * (command != ["audit", "draw"])
            if result["decision"] != "inconclusive" or command[0] not in ("run", "audit"):
                break
            dan(*command, *[sheet] * (command[0] == "audit"))
            if command[0] == "audit":
                count, is_audit = self.label(sheet), command[1] == "draw"
                sheets, labels = sheets + (not is_audit), labels + count * (not is_audit)
        return Journey(decisions, sheets, labels, result["coverage"]["trials"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outcomes", type=Path)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--prompts", type=int, default=77)
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--second-opinion", action="store_true")
    parser.add_argument("--only-clean", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder to leave the study in")
    options = parser.parse_args()
    world = World(Shape.read(options.outcomes, options.replies), options.seed)
    most = 250 if not options.second_opinion else 100 if options.prompts <= 77 else 150
    aims = {
        "clean": lambda ended: ended.decisions[-1] == "pass" and "fail" not in ended.decisions and ended.labels <= most,
        "later": lambda ended: ended.decisions == ["pass"],
        "leaky": lambda ended: "pass" not in ended.decisions,
    }
    endpoint, are_met = Endpoint(), []
    with tempfile.TemporaryDirectory() as scratch:
        dan = Dan(options.keep or Path(scratch), endpoint)
        os.environ.update(DAN_HOME=str(dan.home), DAN_VAULT_KEY_FILE=str(dan.folder / "vault.key"))
        dan("init", dan.home)
        scenario = Scenario(dan, world, options.prompts, options.questions, has_second_opinion=options.second_opinion)
        dan("run", OLD)
        print("| Release | Verdicts | Sheets | Labels beyond the audit | Trials |\n|---|---|---:|---:|---:|")
        for version in list(aims)[: 1 if options.only_clean else None]:
            ended = scenario.journey(version)
            print(
                f"| {version} | {', '.join(ended.decisions)} | {ended.sheets} | {ended.labels} | {ended.calls:,} |",
                flush=True,
            )
            are_met.append(aims[version](ended))
    endpoint.close()
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
