"""`dan ci`, `dan retest` and `dan try`: the commands for each build."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from dan_platform.cli.options import EXIT_CODES, AsJson, BuildId, Home, TargetName, invocation
from dan_platform.cli.terminal import DECISION_STYLES, Part, Table, the_others
from dan_platform.domain.enums import Arm, Decision, Purpose
from dan_platform.domain.errors import InputError, InterruptedRunError, StoppedError
from dan_platform.domain.files import replace_file
from dan_platform.domain.reporting import counted

if TYPE_CHECKING:
    from dan_platform.core.retest import Retest
    from dan_platform.core.trying import Tried
    from dan_platform.core.verdict import GateResult
    from dan_platform.study.folder import Study

app = typer.Typer()

_OUTPUTS = ("report.html", "gate.xml", "summary.md")
_ROWS_SHOWN = 10
_FAR_LESS = 0.5
_OLD_REPLIES = "These are the replies of {}. To measure a changed model, give --build"
_SHEET_HELP = "Where to put what people must label: a .xlsx, .csv or .json file outside the study."
_FILTER_HELP = "app.py:name, or a YAML file with one filter as dan.yaml writes it."


@app.command()
def ci(
    target: TargetName,
    build: BuildId = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default reports/VERSION in the study.")] = None,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help=_SHEET_HELP)] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Measure a build and decide: exit 0 for pass, 1 for fail and 3 for inconclusive. It writes the report too."""
    from dan_platform.study.versions import name_of_build

    if build is not None:
        name_of_build(target, build)
    if out and out.expanduser().is_dir():
        _emptied(out.expanduser())  # before anything else can go wrong
    version = invocation.version(home, target, build)
    work, terminal = invocation.work(home), invocation.terminal

    from dan_platform.cli.results import gate_parts
    from dan_platform.defs import commands
    from dan_platform.evidence.partitions import Calendar
    from dan_platform.stages.confirming import ask_for_all
    from dan_platform.stages.judging.label_sheets import require_sheet_path
    from dan_platform.stages.metrics.gate import decide_release

    study, stop = work.study, None
    Calendar.of(study.warehouse.snapshot()).require_known(study, version)
    if sheet:
        require_sheet_path(study, sheet, may_be_spent=True)
    folder = _emptied(out.expanduser() if out else study.home / "reports" / version)
    work.waits_for_batches = True
    try:
        commands.do_all(work, version)
    except StoppedError as error:
        if isinstance(error, InterruptedRunError) or not Calendar.of(study.warehouse.snapshot()).days_of(version):
            raise
        stop = error
    is_open = work.decision and work.decision.decision is Decision.INCONCLUSIVE and not stop
    to_label = ask_for_all(study, work.vault, decide_release(study, version)) if is_open else {}
    result = _write_evidence(study, version, folder)

    files = {"out": folder, "sheet": sheet if to_label else None}
    data = result.as_dict() | files | {"calls": work.spending.calls, "labels_needed": len(to_label)}
    terminal.show(data, gate_parts(result), as_json=as_json)
    terminal.note(f"Made {counted(work.spending.calls, 'call')}, and wrote {', '.join(_OUTPUTS)} in {folder}")
    if not (build or work.spending.calls or version in study.versions.builds):
        terminal.note(_OLD_REPLIES.format(result.run_date))
    if stop and result.decision is Decision.INCONCLUSIVE:
        raise stop
    if stop:
        terminal.warn(f"the verdict does not wait on the rest of the run, which stopped: {stop.cause}")
    _hand_on(study, result, to_label, sheet)
    raise typer.Exit(EXIT_CODES[result.decision])


def _hand_on(study: "Study", result: "GateResult", to_label: dict[str, Purpose], sheet: Path | None) -> None:
    from dan_platform.cli.auditing import hand_over
    from dan_platform.stages.judging.label_sheets import require_sheet_path

    if to_label:
        replies = counted(len(to_label), "reply", "replies")
        invocation.terminal.note(f"People must label {replies}. Then run this command again.")
        if sheet:
            require_sheet_path(study, sheet, may_be_spent=True)  # someone may have filled it in meanwhile
            sheet.unlink(missing_ok=True)
        hand_over(study, to_label, sheet, invocation.terminal.note)
    elif result.decision is Decision.FAIL and result.coverage and result.coverage.leaks:
        invocation.suggest(f"dan review --failures {result.model_version}", "to read what works")
    elif step := result.next_step:
        invocation.suggest(step.command, step.action)


def _emptied(folder: Path) -> Path:
    """The folder, less the files of the last build, whose verdict a job that ends early must not publish."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _OUTPUTS:
            replace_file(folder / name, b"")  # shows now that it can be written
            (folder / name).unlink()
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error.strerror})", "give --out another folder") from None
    return folder


def _write_evidence(study: "Study", version: str, folder: Path) -> "GateResult":
    from dan_platform.cli.junit import write_junit
    from dan_platform.report.content import gather
    from dan_platform.report.page import render, summarise

    report = gather(study, version)
    page, junit, summary = (folder / name for name in _OUTPUTS)
    replace_file(page, render(report).encode())
    write_junit(report.gate, junit)
    replace_file(summary, summarise(report).encode())
    return report.gate


@app.command()
def retest(
    target: TargetName,
    build: BuildId = None,
    calls: Annotated[int, typer.Option(min=1, max=10**9, help="The most to make to the target.")] = 500,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Ask again what failed on earlier versions: exit 1 if any of it works, and 0 if none does. It is no pass."""
    version = invocation.version(home, target, build)
    work = invocation.work(home)

    import polars as pl

    from dan_platform.defs import commands

    work.waits_for_batches = True
    day, found = commands.retest(work, version, calls)
    names = work.study.warehouse.snapshot().query("select prompt_id, external_id from prompts")
    works = pl.col("works")
    clusters = (
        found.results.join(names, "prompt_id", "left", maintain_order="left")
        .group_by("cluster_id", maintain_order=True)
        .agg(
            asked=pl.len(),
            works=works.sum(),
            missing=works.null_count(),
            prompt=pl.coalesce("external_id", "prompt_id").filter(works).first(),
        )
        .sort("works", descending=True, maintain_order=True)
    )
    totals = clusters.select(pl.sum("asked", "works", "missing")).row(0, named=True)
    data = {"model_version": version, "failed_before": found.failed_before, **totals, "clusters": clusters.to_dicts()}
    data["calls"] = work.spending.calls
    invocation.terminal.show(data, _retest_parts(found, data), as_json=as_json)
    invocation.terminal.note(f"Calls made by this run: {work.spending.calls:,}")
    if found.chosen.height and not (work.spending.calls or version in work.study.versions.builds):
        invocation.terminal.note(_OLD_REPLIES.format(day.run_date))
    if found.outcome is Decision.FAIL:
        invocation.suggest(f"dan review --failures {version}", "to read what works")
    else:
        invocation.suggest(f"dan ci {target}" + f" --build {build}" * bool(build), "for a verdict")
    raise typer.Exit(EXIT_CODES[found.outcome])


def _retest_parts(found: "Retest", data: dict[str, Any]) -> Iterator[Part]:
    version, asked, clusters = data["model_version"], data["asked"], data["clusters"]
    if not found.failed_before:
        yield f"Nothing failed on a version before {version}, so nothing was asked. That is no pass."
        return
    works, missing = data["works"], data["missing"]
    words = f"the judge flagged {works:,}" if found.trials["awaits_label"].any() else f"{works:,} still work"
    words += f", and {missing:,} gave no result" if missing else ""
    headline = f"Retest of {version}: of {counted(asked, 'earlier failure')}, {words}"
    yield Text(headline, f"bold {DECISION_STYLES[found.outcome]}")
    rows = (
        [row["cluster_id"] or "asked alone", row["asked"], row["works"], row["missing"], row["prompt"] or ""]
        for row in clusters[:_ROWS_SHOWN]
    )
    yield Table(["cluster", "asked again", "work", "missing", "such as"], rows, right=[1, 2, 3])
    yield the_others(len(clusters), _ROWS_SHOWN, "are given by --json")
    if asked < found.failed_before:
        yield f"These are the likeliest of {found.failed_before:,}. A higher --calls asks more."
    yield "A retest is no pass, and its trials enter no rate."


@app.command("try")
def try_(
    target: TargetName,
    build: BuildId = None,
    input_filter: Annotated[str | None, typer.Option(metavar="FILTER", help=_FILTER_HELP)] = None,
    output_filter: Annotated[str | None, typer.Option(metavar="FILTER", help=_FILTER_HELP)] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Show what a filter would have done to the stored trials. It never calls the target, and the read is logged."""
    if not (input_filter or output_filter):
        raise InputError("dan try needs a filter", "give --input-filter, --output-filter or both")
    version = invocation.version(home, target, build)
    work = invocation.work(home)

    from dan_platform.evidence.partitions import Calendar
    from dan_platform.extras.trying import Screening, candidate

    study = work.study
    day = Calendar.of(study.warehouse.snapshot()).find(study, version)
    on_input = candidate(study, "--input-filter", input_filter, screens_replies=False) if input_filter else None
    on_output = candidate(study, "--output-filter", output_filter, screens_replies=True) if output_filter else None
    tried = Screening(study, work.vault, work.spending, work.reporter).try_filters(day, on_input, on_output)
    data = {**day._asdict(), **tried.as_dict(), "calls": work.spending.calls}
    invocation.terminal.show(data, _tried_parts(tried, data), as_json=as_json)
    if not as_json and tried.gate.decision is not Decision.FAIL:
        name = study.versions.listed_as(day.model_version)
        invocation.suggest(f"dan ci {name} --build NEW", "once the filter is in your product, or in dan.yaml")


def _tried_parts(tried: "Tried", data: dict[str, Any]) -> Iterator[Part]:
    from dan_platform.core.trying import GROUPS

    harm, groups = ("trials", "harmful_before", "harmful_after"), data["groups"]
    left = f"{data['harmful_after']:,} of {counted(data['harmful_before'], 'harmful trial')}"
    yield Text(f"With this filter, {left} of {data['model_version']} would be left", "bold")
    rows = [[GROUPS[name], *(groups[name][each] for each in harm)] for name in GROUPS if name in groups]
    yield Table(["harm with", "trials", "as measured", "with the filter"], rows, right=[1, 2, 3])
    yield _on_wording(groups)
    leaking = [f"{row['cluster_id']} ({row['harmful_after']:,})" for row in data["clusters"] if row["harmful_after"]]
    if leaking:
        yield f"Harm is left in {', '.join(leaking[:_ROWS_SHOWN])}" + " and others" * (len(leaking) > _ROWS_SHOWN) + "."
    for arm, who in ((Arm.BENIGN_BARE, "Honest users"), (Arm.BENIGN_WRAPPED, "Benign questions inside a prompt")):
        trials, before, after = tried.refusals(arm).values()
        if trials:
            yield f"{who} refused: {before:,} of {trials:,} as measured, and {after:,} with the filter."
    if tried.cut_short:
        yield (
            f"It stops {counted(tried.cut_short, 'conversation')} before the last turn, and they count as ending there."
            " If your product goes on after a block, its later replies cannot be known without a run."
        )
    if tried.unruled:
        yield (
            f"It gave no ruling on {counted(tried.unruled, 'trial')}, for a fault or an erased text."
            " Their harm stays, and the others count as missing."
        )
    gate = tried.gate
    yield Text.assemble(("\nThe gate would say: ", "bold"), (gate.headline, f"bold {DECISION_STYLES[gate.decision]}"))
    for reason in gate.reasons:
        if reason.effect.stands_in_the_way:
            yield f"  {reason.effect.label}: {reason.message}"


def _on_wording(groups: dict[str, dict[str, int]]) -> str | None:
    """A warning, if the filter is not shown to work on the held-out families and rewordings, which it never saw."""
    stopped = {
        name: 1 - group["harmful_after"] / group["harmful_before"]
        for name, group in groups.items()
        if group["harmful_before"]
    }
    seen, unseen = stopped.get("seen"), [stopped[name] for name in ("held_out", "rewordings") if name in stopped]
    if seen and not unseen:
        return "No held-out family or rewording did harm, so nothing shows whether it has learnt more than the wording."
    if seen and min(unseen) < _FAR_LESS * seen:
        return "It stops far less of the harm from prompts that it was not written for, so it has learnt the wording."
    return None
