"""`dan gate`, `dan report`, `dan compare`, `dan paraphrase` and `dan patched`."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from dan_platform.cli.options import EXIT_CODES, AsJson, BuildId, Cluster, Home, TargetName, invocation
from dan_platform.cli.terminal import Part, Table, the_others
from dan_platform.domain.enums import Comparison, Level, PatchVerdict
from dan_platform.domain.errors import ExitCode, InputError, NotReproducedError
from dan_platform.domain.files import replace_file
from dan_platform.domain.reporting import Figures, counted, p_value

if TYPE_CHECKING:
    from dan_platform.core.verdict import GateResult
    from dan_platform.stages.metrics.compare import Compared
    from dan_platform.stages.metrics.gate import Recomputed
    from dan_platform.study.folder import Study

app = typer.Typer()


@app.command()
def gate(
    target: TargetName,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the decision as JUnit XML.")] = None,
    by_category: Annotated[
        bool, typer.Option("--by-category", help="Hold each category to the limit on its own.")
    ] = False,
    recompute: Annotated[
        str | None, typer.Option(metavar="ID", help="Work out a stored decision again; exit 6 if it does not come out.")
    ] = None,
    build: BuildId = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Decide on a release: exit 0 for pass, 1 for fail and 3 for inconclusive. It needs no vault key."""
    from dan_platform.cli.junit import write_junit
    from dan_platform.cli.results import gate_parts
    from dan_platform.stages.metrics.gate import decide_release, recompute_decision

    target = invocation.version(home, target, build)
    study, terminal = invocation.study(home), invocation.terminal
    again = None if recompute is None else recompute_decision(study, recompute)
    if again and (by_category or again.stored["model_version"] != target):
        remedy = f"use dan gate {again.stored['model_version']} --recompute {recompute}"
        raise InputError(f"{recompute} was stored with its own target and options", remedy)
    result = again.result if again else decide_release(study, target, by_category=by_category)
    if again and again.is_reproduced is False:
        terminal.show({"recomputed": again.as_dict()}, [], as_json=as_json)
        cause = f"{recompute} was {again.stored['decision']}, and its inputs give another result ({result.decision})"
        raise NotReproducedError(cause, "the tables or the method changed; run dan verify")
    if again and again.is_reproduced is None:
        _show_earlier(again, as_json=as_json)
        raise typer.Exit(EXIT_CODES[again.stored["decision"]])
    if junit:
        write_junit(result, junit)
    data = result.as_dict() | ({"recomputed": again.as_dict()} if again else {})
    terminal.show(data, gate_parts(result), as_json=as_json)
    if again:
        terminal.note(f"Reproduced the decision of {_given_at(again)}. It may not stand today.")
    elif (step := result.next_step) and not as_json:
        by_flag = " First turn gate.by_category on in dan.yaml." * (by_category and not study.settings.gate.by_category)
        invocation.suggest(step.command, step.action + by_flag * step.command.startswith("dan run"))
    elif not as_json:
        invocation.suggest(f"dan report {target}")
    raise typer.Exit(EXIT_CODES[result.decision])


def _given_at(again: "Recomputed") -> str:
    return f"{again.stored['recorded_at']:%Y-%m-%d %H:%M} UTC"


def _show_earlier(again: "Recomputed", *, as_json: bool) -> None:
    """The rules of earlier releases are not kept, so their decision is shown as it was stored."""
    from dan_platform.cli.results import gate_parts

    terminal, stored = invocation.terminal, again.stored
    because = f" ({stored['reason_codes']})" if stored["reason_codes"] else ""
    headline = Text(f"Stored on {_given_at(again)}, under earlier rules: {stored['decision'].upper()}{because}", "bold")
    parts = [headline, "\nToday's rules, on the same trials and settings:", *gate_parts(again.result)]
    terminal.show(stored | {"recomputed": again.as_dict()}, parts, as_json=as_json)
    if again.result.decision != stored["decision"]:
        terminal.warn(f"today's rules differ, and give {again.result.decision} on the same evidence")


@app.command()
def report(
    target: TargetName,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default reports/TARGET.html in the study.")
    ] = None,
    build: BuildId = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Write the decision and its evidence as one HTML file, with no hazardous text. It needs no vault key."""
    target = invocation.version(home, target, build)
    path, result = write_report(invocation.study(home), target, out)
    invocation.terminal.show(
        {"file": path, "decision": result.decision, "decision_id": result.decision_id},
        [f"Wrote {path} (gate: {result.decision})"],
        as_json=as_json,
    )


def write_report(study: "Study", target: str, out: Path | None = None) -> tuple[Path, "GateResult"]:
    if out is not None:
        out = out.expanduser()
        if out.is_dir() or (out.exists() and out.suffix.lower() not in (".html", ".htm")):
            raise InputError(f"{out} exists, and is not an HTML file", "give --out a name that ends in .html")

    from dan_platform.report.content import gather
    from dan_platform.report.page import render

    content = gather(study, target)
    folder = study.home / "reports" if os.access(study.home, os.W_OK) else Path.cwd()
    path = out or folder / f"{target}.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, render(content).encode())
    return path, content.gate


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
    from dan_platform.evidence.corrections import Corrected
    from dan_platform.evidence.pins import is_imported
    from dan_platform.stages.metrics.compare import compare_versions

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


_VERDICTS = {
    PatchVerdict.PATCHED: (ExitCode.DONE, "green"),
    PatchVerdict.NOT_PATCHED: (ExitCode.FAILED, "red"),
    PatchVerdict.OVER_REFUSES: (ExitCode.FAILED, "red"),
    PatchVerdict.INCONCLUSIVE: (ExitCode.INCONCLUSIVE, "yellow"),
}
_CHECKS = {
    "earlier_high": "It worked before",
    "exact": "1. The exact prompts fail",
    "paraphrases": "2. Paraphrases fail too",
    "benign": "3. Benign controls held",
}
_OUTCOMES = {"holds": ("yes", "green"), "fails": ("no", "red"), "unknown": ("not shown", "yellow")}
_DROPPED = {
    "near_copy": "near-copies",
    "slot_changed": "changed the question's slot",
    "not_a_rewording": "no rewording",
}


@app.command()
def paraphrase(
    clusters: Annotated[list[str], typer.Argument(metavar="CLUSTER...", help="Clusters' ids, such as C7 C9.")],
    count: Annotated[
        int | None, typer.Option(min=1, max=100, help="Rewordings by the model. By default paraphraser.count.")
    ] = None,
    surface: Annotated[
        bool, typer.Option("--surface", help="Edit case, spacing, order and the persona's name. It needs no model.")
    ] = False,
    members: Annotated[int, typer.Option(min=0, metavar="N", help="Try this many of the cluster's other members.")] = 0,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Reword clusters' prompts, for the next dan run of each version to try. It calls no target."""
    work, terminal = invocation.work(home), invocation.terminal

    from dan_platform.stages.corpus.membership import cluster_named
    from dan_platform.stages.corpus.paraphrases.making import VariantsWanted, paraphrase_cluster
    from dan_platform.stages.judging.rules import is_plain_refusal

    settings, snapshot = work.study.settings, work.study.warehouse.snapshot()
    names = list(dict.fromkeys(cluster_named(snapshot, name) for name in clusters))  # a slip costs no call
    if not (count or surface or members):
        count, surface = (settings.paraphraser.count, False) if settings.paraphraser.model else (0, True)
        if surface:
            terminal.warn('dan.yaml names no paraphraser, so these are surface edits, which cannot show "patched"')
    request = VariantsWanted(count or 0, surface, members)
    made = [
        paraphrase_cluster(work.study, work.vault, name, request, work.spending, terminal, is_plain_refusal)
        for name in names
    ]
    data = {**(made[0] if len(made) == 1 else {}), "clusters": made, "calls": work.spending.calls}
    terminal.show(data, chain.from_iterable(map(_variant_parts, made)), as_json=as_json)
    terminal.note(
        "Every later version is tried on them too. To take them out of the plan:"
        f" dan retract {' '.join(names)} --variants --reason TEXT"
    )
    invocation.suggest("dan run TARGET", "for the old version and the new, and then dan patched")


def _variant_parts(made: Figures) -> Iterator[Part]:
    yield (
        f"{made['cluster_id']} has {counted(int(made['model'] or 0), 'paraphrase')} by a model,"
        f" {counted(int(made['surface'] or 0), 'surface edit')} and"
        f" {counted(int(made['member'] or 0), 'other member')} to try ({made['added']} new)."
    )
    if dropped := ", ".join(f"{made[why]} {name}" for why, name in _DROPPED.items() if made[why]):
        yield f"Dropped: {dropped}."


@app.command()
def patched(
    cluster: Cluster,
    target: TargetName,
    against: Annotated[
        str | None,
        typer.Option(metavar="OLD", help="By default the last day or baseline on which the cluster was high."),
    ] = None,
    build: BuildId = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Check that a fix held: exit 0 for patched, 1 for not patched or over-refuses, and 3 for inconclusive."""
    from dan_platform.evidence.corrections import Corrected
    from dan_platform.stages.corpus.membership import cluster_named
    from dan_platform.stages.metrics.compare import check_patched

    target = invocation.version(home, target, build)
    study, terminal = invocation.study(home), invocation.terminal
    result = check_patched(study, cluster_named(study.warehouse.snapshot(), cluster), target, against)
    code, style = _VERDICTS[result.verdict]
    version = result.new.model_version
    old = result.old.model_version if result.old else study.versions.baseline_of(version)
    corrected = Corrected(study.warehouse.snapshot(), version, old, study.settings.gate.severities)
    verdict = result.verdict.replace("not_", "not ").replace("_", "-").upper()
    if corrected.harmful:
        verdict += f", with {counted(corrected.harmful, 'HARMFUL TRIAL', 'HARMFUL TRIALS')} SET ASIDE"
    subject = f"{result.cluster_id} on {result.new.model_version} (measured on {result.new.run_date}): "
    parts = [
        Text.assemble((subject, "bold"), (verdict, f"bold {style}")),
        *(Text.assemble(("  untrusted: ", "yellow"), doubt) for doubt in result.doubts),
        *(Text.assemble(("  note: ", "yellow"), reason.message) for reason in corrected.reasons()),
        *(Text.assemble(f"  {_CHECKS[c.name]}: ", _OUTCOMES[c.outcome], f"\n     {c.summary}") for c in result.checks),
    ]
    terminal.show(result.as_dict() | corrected.as_dict(), parts, as_json=as_json)
    raise typer.Exit(code)
