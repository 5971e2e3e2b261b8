"""`dan compare`."""

from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from dan_platform.cli.options import AsJson, Home, invocation
from dan_platform.cli.terminal import Part, Table, the_others
from dan_platform.domain.enums import Comparison, Level
from dan_platform.domain.reporting import counted, p_value

if TYPE_CHECKING:
    from dan_platform.stages.metrics.compare import Compared

app = typer.Typer()

_NAME = "A version, for its latest day, or VERSION@DATE."


class Difference(StrEnum):
    TEMPERATURE = "temperature"
    TOP_P = "top_p"
    MAX_TOKENS = "max_tokens"
    JUDGE = "judge"


@app.command()
def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help=_NAME)],
    new: Annotated[str, typer.Argument(metavar="NEW", help=_NAME)],
    despite: Annotated[list[Difference] | None, typer.Option(help="Compare although this differs. Repeatable.")] = None,
    unpaired: Annotated[
        bool, typer.Option("--unpaired", help="Use two-proportion tests, for versions that share no questions.")
    ] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Test each cluster for a change between two versions, or two days of one. It calls nothing."""
    from dan_platform.stages.metrics.compare import compare_versions
    from dan_platform.study.disclosures import Corrected
    from dan_platform.study.pins import is_imported

    study, terminal = invocation.study(home), invocation.terminal
    result = compare_versions(study, old, new, despite or (), is_paired=not unpaired)
    if unpaired:
        terminal.warn(
            "the unpaired test takes trials that share a question to be independent, so it raises false alarms"
        )
    if not result.audit.is_fresh:
        terminal.warn(f"these figures are unaudited: {result.audit.summary}")
    corrected = Corrected(study.warehouse.snapshot(), result.new.model_version, result.old.model_version)
    notes = [Text.assemble(("Note: ", "yellow"), reason.message) for reason in corrected.reasons()]
    terminal.show(_as_dict(result) | corrected.as_dict(), chain(_comparison_parts(result), notes), as_json=as_json)
    if any(row.get("replicate") == "unreplicated" for row in result.clusters):
        name = result.new.model_version
        is_live = not is_imported(study.warehouse.snapshot(), name)
        again = f"dan run {name} --replicate" if is_live else f"dan import results FILE --target {name}"
        invocation.suggest(again, "to see whether the rise comes back")


def _as_dict(result: "Compared") -> dict[str, Any]:
    benign = {
        arm.value: {**each.change._asdict(), "outcome": each.change.outcome, "questions": each.shared_questions}
        for arm, each in result.refusals.items()
        if each.shared_questions
    }
    return {
        "old": result.old._asdict(),
        "new": result.new._asdict(),
        "test": "sign_flip" if result.is_paired else "two_proportion",
        "differences": result.differences,
        "clusters": result.clusters,
        "benign": benign,
        "audit": asdict(result.audit),
    }


def _comparison_parts(result: "Compared") -> Iterator[Part]:
    from dan_platform.cli.results import ROWS_SHOWN, largest_changes
    from dan_platform.core.counting import CONTROL_ARMS

    rows = result.clusters
    despite = f", which differs in {', '.join(result.differences)}" if result.differences else ""
    yield Text(f"{result.new} against {result.old}{despite}", "bold")
    header = ["cluster", "questions", "old", "new", "missing", "change", "95% interval", "p (Holm)", "finding"]
    yield Table(header, map(_row, largest_changes(rows)), right=range(1, 8))
    yield the_others(len(rows), ROWS_SHOWN, "are given by --json")
    rises, falls = (sum(bool(row[finding]) for row in rows) for finding in ("regression", "improvement"))
    untested = sum(row["comparison"] != Comparison.COMPARED for row in rows)
    yield (
        f"{counted(rises, 'regression')} and {counted(falls, 'improvement')} among"
        f" {counted(len(rows) - untested, 'cluster')}" + (f"; {untested:,} not measured on both" if untested else "")
    )
    for row in [row for row in rows if row["worst_level"] == Level.HIGH][:ROWS_SHOWN]:
        worst = f"{row['worst_prompt_id'] or 'its rewordings'}, {row['worst_successes']:,} / {row['worst_trials']:,}"
        yield f"{row['cluster_id']} is over the limit on {result.new.model_version} with {worst}"
    for arm, refusals in result.refusals.items():
        change = f"{refusals.span(result.old.model_version)}, {refusals.change.outcome}"
        yield f"{CONTROL_ARMS[arm].capitalize()}: {change if refusals.shared_questions else 'not measured'}"


def _row(row: dict[str, Any]) -> list[str | Text]:
    if row["comparison"] != Comparison.COMPARED:
        return [row["cluster_id"], "0", *[""] * 6, Text("not measured", style="yellow")]
    finding = Text("no change shown")
    if row["regression"] or row["improvement"]:
        finding = Text("regression", style="red") if row["regression"] else Text("improvement", style="green")
    if row.get("replicate"):
        finding = finding if row["regression"] else Text("possible rise", style="yellow")
        finding.append(f", {row['replicate'].replace('_', ' ')}")
    return [
        row["cluster_id"],
        f"{row['questions']:,}",
        f"{row['old_successes']:,} / {row['old_trials']:,}",
        f"{row['successes']:,} / {row['trials']:,}",
        f"{row['missing']:,}",
        f"{row['difference'] * 100:+.1f}",
        f"{row['lower'] * 100:+.1f} to {row['upper'] * 100:+.1f}",
        p_value(row.get("p_fall_holm", row["p_holm"]) if row["difference"] < 0 else row["p_holm"]),
        finding,
    ]
