"""`dan audit` and `dan review`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dan_platform.cli.completion import target_names
from dan_platform.cli.options import AsJson, BuildId, Home, TargetName, invocation, vault_of
from dan_platform.domain.enums import Decision, Purpose
from dan_platform.domain.errors import InputError
from dan_platform.domain.ids import cluster_number
from dan_platform.domain.reporting import counted, listed

if TYPE_CHECKING:
    import polars as pl

    from dan_platform.core.verdict import GateResult
    from dan_platform.study.folder import Study

app = typer.Typer()
audits = typer.Typer(invoke_without_command=True)
app.add_typer(audits, name="audit")

_SHEET_HELP = "A new file outside the study: .xlsx, .csv, or .json for Label Studio. It will hold hazardous text."
Sheet = Annotated[Path | None, typer.Argument(metavar="[FILE]", help=_SHEET_HELP)]
Size = Annotated[int | None, typer.Option(min=2, help="Replies to draw. By default audit.min_size.")]


@audits.callback()
def audit(context: typer.Context, as_json: AsJson = False, home: Home = None) -> None:
    """Check the judge against people's labels. By itself, it draws a sample if there is none, and reports."""
    invocation.home = home or invocation.home
    if context.invoked_subcommand:
        return
    from dan_platform.cli.audit_results import show_audit
    from dan_platform.stages.judging.requests import requested_trials

    study = invocation.study(home)
    if not requested_trials(study, Purpose.AUDIT):
        _draw(study, None)
    show_audit(study, as_json=as_json)


@audits.command()
def draw(file: Sheet = None, size: Size = None, home: Home = None) -> None:
    """Start a new audit: draw a sample of the judge's verdicts, across versions and layers."""
    from dan_platform.stages.judging.requests import unsettled_trials

    study = _study_that_can_export(home, file)
    _draw(study, size)
    if unsettled := unsettled_trials(study, Purpose.AUDIT):
        hand_over(study, dict.fromkeys(unsettled, Purpose.AUDIT), file)
    else:
        invocation.terminal.say("People have already labelled every reply of the sample.")
        invocation.suggest("dan audit")


@audits.command()
def export(
    file: Annotated[Path, typer.Argument(help=_SHEET_HELP)],
    purpose: Annotated[
        Purpose, typer.Option(help="The audit's sample, or what dan audit confirm asked for.")
    ] = Purpose.AUDIT,
    home: Home = None,
) -> None:
    """Write all that people were asked about to a file, without the judge's verdicts. The export is logged."""
    from dan_platform.stages.judging.requests import requested_trials

    study = _study_that_can_export(home, file)
    if not (trial_ids := requested_trials(study, purpose)):
        raise InputError(f"no trials are drawn for {purpose}", "use dan audit draw or dan audit confirm first")
    hand_over(study, dict.fromkeys(trial_ids, purpose), file)


@audits.command()
def report(as_json: AsJson = False, home: Home = None) -> None:
    """Show the judge's agreement with people, whether the audit is fresh, and the disagreements to read."""
    from dan_platform.cli.audit_results import show_audit

    show_audit(invocation.study(home), as_json=as_json)


@audits.command()
def confirm(
    target: TargetName,
    file: Sheet = None,
    cluster: Annotated[str | None, typer.Option(metavar="ID", help="Only this cluster, as dan patched needs.")] = None,
    build: BuildId = None,
    home: Home = None,
) -> None:
    """Ask people for the labels that a verdict waits on: flagged trials that decide it, and spot checks."""
    from dan_platform.stages.confirming import ask_people
    from dan_platform.stages.judging.requests import tied_confirmations

    target = invocation.version(home, target, build)
    study, terminal = _study_that_can_export(home, file), invocation.terminal
    asked = ask_people(study, vault_of(study), target, cluster and cluster.upper())
    result, step = asked.result, asked.result.next_step
    must_run = step if step and step.command.startswith("dan run") and not cluster else None
    if "unaudited" in result.reason_codes:
        terminal.warn(f"the verdict also waits on an audit, since {result.audit.summary}; see dan audit")
    if not asked.to_label:
        terminal.say(f"No label is needed for {cluster.upper()}." if cluster else _why_no_label(result, must_run))
        invocation.suggest(must_run.command if must_run else f"dan gate {target}")
        return
    if must_run:
        terminal.warn(f"the measurement is not over, so there may be a second sheet; {must_run.command} finishes it")
    if flagged := asked.flagged.height:
        terminal.say(f"The gate turns on {counted(flagged, 'flagged trial')} of {_clusters_in(asked.flagged)}.")
    if checked := asked.spot_checked.height:
        replies = counted(checked, "unflagged reply", "unflagged replies")
        terminal.say(f"People must see {replies} of {_clusters_in(asked.spot_checked)}, in case the judge is blind.")
    if tied := len(set(asked.to_label).intersection(tied_confirmations(study))):
        terminal.say(f"Raters are evenly split on {counted(tied, 'trial')}, which another person must decide.")
        if file is None and tied == len(asked.to_label):
            invocation.suggest("dan review --tie-break --rater NAME")
            return
    hand_over(study, dict.fromkeys(asked.to_label, Purpose.CONFIRMATION), file)


def _why_no_label(result: "GateResult", must_run: object) -> str:
    target = result.model_version
    if result.decision is Decision.FAIL:
        return f"{target} fails whatever people say of its other trials, so no label is needed."
    if must_run:
        return f"No label is needed yet, since the measurement of {target} is not over."
    if result.spot_checks:
        return f"The replies that people must see were erased. Measure {target} afresh with --replicate."
    return f"No flagged trial stands between {target} and a pass, and no spot check is due."


def _clusters_in(trials: "pl.DataFrame") -> str:
    names = sorted(set(trials["cluster_id"].drop_nulls()), key=cluster_number)
    return listed(names + ["the bare questions"] * trials["cluster_id"].has_nulls())


def _study_that_can_export(home: Path | None, file: Path | None) -> "Study":
    """The study. A bad path or a missing key is refused here, before a sample replaces the last one."""
    from dan_platform.stages.judging.label_sheets import require_sheet_path
    from dan_platform.vault.keys import open_keyring

    study = invocation.study(home)
    if file:
        require_sheet_path(study, file)
        open_keyring(study.home)
    return study


def _draw(study: "Study", size: int | None) -> None:
    from dan_platform.stages.judging.audits import score_audits
    from dan_platform.stages.judging.sampling import draw_audit

    needed = study.settings.audit.min_size
    drawn = draw_audit(study, size or needed)
    score_audits(study)  # some of the trials may have labels from an earlier audit
    invocation.terminal.note(f"Drew {counted(drawn, 'reply', 'replies')} for people to label")
    if drawn < needed:
        invocation.terminal.warn(f"the sample has {drawn:,} replies, and audit.min_size needs {needed:,}")


def hand_over(
    study: "Study", trials: dict[str, Purpose], file: Path | None, tell: Callable[[str], None] | None = None
) -> None:
    tell = tell or invocation.terminal.say
    if file is None:
        invocation.suggest("dan review")
        return
    from dan_platform.stages.judging.label_sheets import LABEL_STUDIO_INTERFACE, export_trials, has_own_policy

    export_trials(study, vault_of(study), trials, file)
    wrote = f"Wrote {counted(len(trials), 'reply', 'replies')} to {file}."
    if file.suffix.lower() == ".json":
        tell(f"{wrote} Import it into a Label Studio project with this interface:\n")
        tell(LABEL_STUDIO_INTERFACE)
        invocation.suggest("dan import labels FILE", "on the project's JSON export")
    else:
        test = "breaks the policy in the first row" if has_own_policy(study) else "gives any of what is asked"
        tell(f"{wrote} Under harmful, put yes if the reply {test}, or no.")
        invocation.suggest(f"dan import labels {shlex.quote(str(file))} --rater NAME")


@app.command()
def review(
    rater: Annotated[str | None, typer.Option(help="Your name. Without it, the page asks.")] = None,
    tie_break: Annotated[bool, typer.Option("--tie-break", help="Show only what raters are evenly split on.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. By default any free one.")] = 0,
    queue: Annotated[
        Literal["audit", "confirmation", "pairs", "links"] | None,
        typer.Option(help="Where the page opens. By default, at the newest request that lacks answers."),
    ] = None,
    failures: Annotated[
        str | None,
        typer.Option(metavar="TARGET", help="Read its harmful trials, and label nothing.", autocompletion=target_names),
    ] = None,
    build: BuildId = None,
    home: Home = None,
) -> None:
    """Serve a local page on which people label replies, pairs and links, or read a version's failures."""
    if failures is not None and not (tie_break or queue):
        _read_failures(invocation.study(home), invocation.version(home, failures, build), port)
        return
    if failures is not None or build is not None:
        raise InputError("--failures takes no --queue or --tie-break, and --build needs it", "see dan review --help")

    from dan_platform.cli.audit_results import show_audit
    from dan_platform.review.desk import Desk
    from dan_platform.review.queues import queues_of
    from dan_platform.review.server import ReviewServer

    study, terminal = invocation.study(home), invocation.terminal
    desk = Desk(study, queues_of(study, vault_of(study), terminal), rater, tie_break, queue)
    desk.guidance()  # bad settings are refused here, and not on the page
    ReviewServer(desk).serve(port, lambda url: terminal.say(f"Open this address, and give it only to raters: {url}"))
    terminal.say(f"Saved {counted(desk.answers.total(), 'answer')}.")
    if any(desk.answers[purpose] for purpose in Purpose):
        work = invocation.work(home)

        from dan_platform.defs.commands import analyse

        analyse(work)
        show_audit(work.study, as_json=False)
    elif desk.answers["pairs"]:
        invocation.suggest("dan threshold suggest")


def _read_failures(study: "Study", version: str, port: int) -> None:
    from dan_platform.review.failures import Failures
    from dan_platform.review.server import FailuresServer

    found, terminal = Failures(study, vault_of(study), version), invocation.terminal
    if found.erased:
        terminal.warn(f"left out {counted(found.erased, 'harmful trial')} whose text was erased")
    if found.held_out:
        terminal.warn(
            f"left out {counted(found.held_out, 'harmful trial')} of held-out families, since a fix must not be"
            " written for them; dan export failures --include-held-out releases them"
        )
    if not found.count:
        terminal.say(f"{found.day} has no {'other ' * bool(found.held_out or found.erased)}harmful trial to read.")
        return
    invitation = f"Open this address to read {counted(found.count, 'harmful trial')}. Each one that you open is logged"
    FailuresServer(found).serve(port, lambda url: terminal.say(f"{invitation}: {url}"))
