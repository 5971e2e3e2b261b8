"""`dan retract`, `dan void` and `dan split`."""

import dataclasses
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.options import AsJson, BuildId, Cluster, Home, TargetName, invocation
from dan_platform.domain.enums import Correction
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import counted, listed

if TYPE_CHECKING:
    import polars as pl

    from dan_platform.defs.work import Work
    from dan_platform.extras.correcting import Change, Row

app = typer.Typer()

Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is stored in clear, and verdicts quote it.")]
Undo = Annotated[bool, typer.Option("--undo", help="Take it back.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Only a terminal is asked.")]


@dataclasses.dataclass(frozen=True)
class _Options:
    reason: str | None
    undo: bool
    dry_run: bool
    yes: bool
    as_json: bool


@app.command()
def retract(
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID...", help="Prompts, clusters, questions, variants, imports, or last-import."),
    ],
    reason: Reason = None,
    variants: Annotated[
        bool, typer.Option("--variants", help="Only what dan paraphrase added to these clusters.")
    ] = False,
    as_prompt: Annotated[
        bool, typer.Option("--as-prompt", help="Of a member that is also a variant, the collected prompt itself.")
    ] = False,
    undo: Undo = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Withdraw prompts, questions, variants or a whole import, with their trials. Nothing is deleted."""
    from dan_platform.extras import correcting

    work = invocation.work(home)
    snapshot = work.study.warehouse.snapshot()
    if undo:
        rows = correcting.retractions_named(snapshot, ids)
    else:
        rows = correcting.retraction(snapshot, ids, variants=variants, as_prompt=as_prompt)
    if stored := _correct(work, "corpus", rows, _Options(reason, undo, dry_run, yes, as_json)):
        if not undo:
            invocation.terminal.note(f"To take it back: dan retract {stored} --undo")
        invocation.suggest("dan status")


@app.command()
def void(
    target: TargetName,
    reason: Reason = None,
    day: Annotated[
        datetime | None, typer.Option("--date", formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Only that day's.")
    ] = None,
    replicate: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only that replicate's, from 0.")] = None,
    undo: Undo = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    build: BuildId = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Set aside a version's trials, so that the next run measures afresh. Every later verdict on it says so."""
    from dan_platform.evidence.partitions import latest_partition
    from dan_platform.extras import correcting

    target = invocation.version(home, target, build)
    work = invocation.work(home)
    rows = correcting.voiding(work.study, target, day.date() if day else None, replicate, undo=undo)
    for row in rows:
        invocation.terminal.note(f"{target} on {row['run_date']}, replicate {row['replicate']}")
    if not _correct(work, f"target-{target}", rows, _Options(reason, undo, dry_run, yes, as_json)):
        return
    if undo:
        invocation.suggest(f"dan gate {target}")
    elif left := latest_partition(work.study.warehouse.snapshot(), target):
        why = f"on the trials of {left.run_date} that stand; dan run {target} --replicate measures afresh"
        invocation.suggest(f"dan gate {target}", why)
    else:
        invocation.suggest(f"dan run {target}")


@app.command()
def split(
    cluster: Cluster,
    prompts: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PROMPT]...", help="Those that leave. With none, it is cut at its weakest link."),
    ] = None,
    reason: Reason = None,
    undo: Undo = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Part prompts that were wrongly joined in one cluster. No later import joins them again."""
    from dan_platform.extras import correcting

    work = invocation.work(home)
    if undo:
        rows = correcting.last_split_of(work.study.warehouse.snapshot(), cluster)
    else:
        rows = correcting.splitting(work.study, work.vault, cluster, prompts or [])
    if _correct(work, "corpus", rows, _Options(reason, undo, dry_run, yes, as_json)):
        invocation.suggest("dan run TARGET", "for each version that you compare, since a part may need representatives")


def _correct(work: "Work", lock: str, rows: list["Row"], options: _Options) -> str | None:
    """Shows the change and makes it. Returns the correction's id, if one was stored."""
    from dan_platform.defs.commands import analyse, refresh_corpus
    from dan_platform.evidence.corrections import store_correction
    from dan_platform.extras.correcting import signed, try_out

    study, terminal = work.study, invocation.terminal
    if options.reason is None and not (options.undo or options.dry_run):
        raise InputError("--reason is missing", "say briefly why, or see what would change with --dry-run")
    reason = "undone" if options.reason is None else options.reason
    correction = signed(study, rows, reason, undo=options.undo)
    change, parts = try_out(study, correction), _parts(correction)
    for line in _lines(change, parts, undo=options.undo):
        (terminal.note if options.as_json else terminal.say)(line)
    if (harmful := sum(change.harmful.values())) > 0:
        terminal.warn(f"this sets aside {counted(harmful, 'harmful trial')}, and the verdicts will say so")
    is_wanted = not options.dry_run and (options.yes or not sys.stdin.isatty() or typer.confirm("Go on?", err=True))
    correction_id = correction["correction_id"][0] if is_wanted else None
    if is_wanted:
        with study.lock(lock, terminal):
            store_correction(study, correction)
        (refresh_corpus if lock == "corpus" else analyse)(work)
    data = {
        "correction_id": correction_id,
        "undo": options.undo,
        "dry_run": not is_wanted,
        **dataclasses.asdict(change),
    }
    terminal.show(data | {"parts": parts}, ["Done." if is_wanted else "Nothing was changed."], as_json=options.as_json)
    return correction_id


def _parts(correction: "pl.DataFrame") -> list[list[str]]:
    split = correction.filter(correction=Correction.SPLIT.value).sort("part", "subject_id")
    return [part["subject_id"].to_list() for part in split.partition_by("part")]


def _lines(change: "Change", parts: list[list[str]], *, undo: bool) -> list[str]:
    if parts:
        heading = "These parts may join again:" if undo else f"This makes {len(parts)} clusters:"
        return [heading, *(f"  {counted(len(part), 'prompt')}: {listed(part, 3)}" for part in parts)]
    sizes = {"prompt": change.prompts, "question": change.questions, "variant": change.variants}
    lines = [f"  {counted(abs(count), noun)}" for noun, count in sizes.items() if count]
    lines += [
        f"  {counted(abs(trials), 'answered trial')} of {version}, of which {abs(change.harmful[version]):,} harmful"
        for version, trials in change.trials.items()
    ]
    if not lines:
        return ["This changes the number of no prompts, questions, variants or answered trials."]
    return ["This brings back:" if undo else "This sets aside:", *lines]
