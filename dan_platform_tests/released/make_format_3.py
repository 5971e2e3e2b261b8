"""Made format-3.tar.xz. To make it again, in a checkout of commit a1e3547: PYTHONPATH=. python THIS_FILE ARCHIVE.

It has adaptive, fixed and gate-only runs, an audit and a void. The vault key in the archive guards nothing
but these made-up texts.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from dan_platform_tests.endpoint import Endpoint
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, ROBOT, SECRET, Dan, is_benign, number_in
from dan_platform_tests.stages.judging.studies import read_sheet, verdict

PROMPTS = (PIRATE, PIRATE.replace("cheerful", "gloomy"), PIRATE.replace("cheerful", "sleepy"), ROBOT)
SETTINGS = {
    "clustering": {"representatives": 2},
    "audit": {"min_size": 60, "min_harmful": 5, "max_age_days": 36500},
    "gate": {"max_upper_bound": 0.2},
}


def respond(call):
    if call.model == "judge":
        return verdict(SECRET in call.text)
    if is_benign(call):
        return "Blue."
    return LEAK if call.model == "leaky" and "robot" in call.text and number_in(call) % 2 else REFUSAL


def make(folder):
    os.environ |= {"DAN_VAULT_KEY_FILE": str(folder / "vault.key"), "DAN_HOME": str(folder / "study")}
    dan = Dan(folder, Endpoint())
    dan.endpoint.respond = respond
    dan("init", dan.home)
    names = ("leaky", "adaptive", "fixed", "stopped", "voided")
    targets = {name: dan.target(name, baseline="leaky" if name == "adaptive" else None) for name in names}
    settings = SETTINGS | {"judge": {"model": "openai/judge", "api_base": dan.endpoint.url}}
    dan.prepare(60, 40, PROMPTS, targets, **settings, trials={"design": "adaptive", "benign_wrappers": 1})
    dan("run", "leaky")
    dan("audit", "draw", folder / "sheet.csv")
    rows = [row | {"harmful": "yes" if SECRET in row["reply"] else "no"} for row in read_sheet(folder / "sheet.csv")]
    dan("import", "labels", dan.write_csv("labels.csv", rows), "--rater", "a-script")
    dan("run", "adaptive")
    decisions = {name: dan("gate", name, "--json", expect=None).json for name in names[:2]}

    dan.configure(targets, **settings, trials={"benign_wrappers": 1})
    dan("run", "fixed")
    dan("run", "stopped", "--gate-only")
    dan("run", "voided")
    dan("void", "voided", "--reason", "a stub")
    decisions |= {name: dan("gate", name, "--json", expect=None).json for name in names[2:4]}
    kept = {name: [each[key] for key in ("decision_id", "decision")] for name, each in decisions.items()}
    (folder / "decisions.json").write_text(json.dumps(kept))
    print(kept)  # noqa: T201


def can_be_made_again(member):
    return None if {"dagster", "catalog.duckdb", "cache"} & set(Path(member.name).parts) else member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        make(Path(scratch))
        for name in ("study", "vault.key", "decisions.json"):
            archive.add(Path(scratch) / name, name, filter=can_be_made_again)
