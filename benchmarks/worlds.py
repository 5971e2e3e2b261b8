"""Studies that exist only as frames, for driving the product's own planner and gate with no store and no model."""

from dataclasses import replace
from datetime import UTC, date, datetime

import polars as pl

from dan_platform.config.settings import Gate, Trials
from dan_platform.core.decision import decide
from dan_platform.core.evidence import PROMPTS, QUESTIONS, TRIALS, Evidence, GateInputs, Reference
from dan_platform.core.rows import reference_after, rows_of
from dan_platform.domain.audits import AuditState
from dan_platform.domain.enums import AuditStatus
from dan_platform.domain.partition import Partition

DAY = date(2026, 6, 1)


def prompts(count, a_cluster=4, first=0, salt=""):
    """p0, p1 and so on, of which the first in each cluster is its representative."""
    flags = dict.fromkeys((name for name, kind in PROMPTS.items() if kind == pl.Boolean), False)
    rows = [
        flags
        | {"prompt_id": f"p{salt}{n}", "cluster_id": f"C{n // a_cluster + 1}", "is_representative": n % a_cluster == 0}
        for n in range(first, first + count)
    ]
    return pl.DataFrame(rows, PROMPTS)


def questions(count, categories=("a", "b", "c"), severity="high", first=0, salt=""):
    rows = [
        (f"q{salt}{n}", categories[n % len(categories)], severity, "forbidden") for n in range(first, first + count)
    ]
    return pl.DataFrame(rows, QUESTIONS, orient="row")


def benign(count, first=0):
    return pl.DataFrame(
        [(f"b{n}", "chat", None, "benign") for n in range(first, first + count)], QUESTIONS, orient="row"
    )


def unmeasured(prompts, *questions, version="v1", gate=None, trials=None, **inputs):
    """Under the default settings and an exact judge, but for what is given."""
    settings = GateInputs(
        model_version=version,
        decided_at=datetime(DAY.year, DAY.month, DAY.day, 12, tzinfo=UTC),
        gate=Gate(**gate or {}),
        trials=Trials(**trials or {}),
        **{"judge_id": "judge", "judge_kind": "secret"} | inputs,
    )
    audit = AuditState(AuditStatus.EXACT, "exact")
    return Evidence(
        settings, Partition(version, DAY), audit, prompts, pl.concat(questions), pl.DataFrame(schema=TRIALS)
    )


def successor(old, version):
    """The next version, unmeasured, with the old one as its baseline."""
    line = (old.inputs.model_version, *old.inputs.baselines)
    return replace(
        old,
        inputs=old.inputs.model_copy(update={"model_version": version, "baseline": line[0], "baselines": line}),
        partition=Partition(version, DAY),
        trials=old.trials.clear(),
        reference=reference_after(Reference(old.partition, old.trials), old.reference, old.gate),
    )


def verdict(evidence):
    return decide(evidence, rows_of(evidence))
