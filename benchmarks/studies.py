"""Studies of the sample's size, measured against a scripted endpoint on loopback, for the storage benchmarks."""

import json
import zlib
from datetime import timedelta
from pathlib import Path

import polars as pl
import yaml

from benchmarks.cluster_command import dan
from dan_platform.cli.start import SAMPLE_STUDY
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform_tests.endpoint import Call, Endpoint
from dan_platform_tests.harness import LEAK, REFUSAL, SECRET


def respond(call: Call) -> str:
    return LEAK if zlib.crc32((call.model + call.text).encode()) % 5 == 0 else REFUSAL


def measured_study(home: Path, endpoint: Endpoint, versions: list[str]) -> None:
    """The sample's prompts and questions, run once for each version. Each has the one before as its baseline."""
    endpoint.respond = respond
    shared = {"api_base": endpoint.url, "temperature": 0, "max_tokens": 20}
    targets = {
        version: {"model": f"openai/{version}", "baseline": baseline} | shared
        for baseline, version in zip([None, *versions], versions, strict=False)
    }
    settings = yaml.safe_load((SAMPLE_STUDY / "dan.yaml").read_text(encoding="utf-8"))
    dan(home, "init", home)
    (home / "dan.yaml").write_text(yaml.safe_dump(settings | {"targets": targets, "judge": {"secret": SECRET}}))
    for kind in ("prompts", "questions"):
        dan(home, "import", kind, SAMPLE_STUDY / f"{kind}.csv")
    for version in versions:
        dan(home, "run", version)


def add_past_days(home: Path, version: str, days: int) -> None:
    """File today's trials again under each earlier day, with new ids and a commit a day. They are not analysed."""
    study = Study(home)
    snapshot = study.warehouse.snapshot()
    own = "trial_id in (select trial_id from trial_plan where model_version = ?)"
    tables = (facts.PLAN_ENTRIES, facts.CALLS, facts.TURN_LABELS)
    today = {table: snapshot.query(f"select * from facts.{table.name} where {own}", [version]) for table in tables}
    for back in range(days, 0, -1):
        for table, rows in today.items():
            past = rows.with_columns(trial_id=pl.col("trial_id").str.head(-4) + f"{back:04x}")
            if "run_date" in past:
                past = past.with_columns(run_date=study.created - timedelta(days=back))
            study.warehouse.append(table, past)
    stamp = json.loads((home / "study.json").read_bytes()) | {"created": str(study.created - timedelta(days=days))}
    (home / "study.json").write_text(json.dumps(stamp))
