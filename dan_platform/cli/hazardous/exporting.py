"""`dan export`."""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

import typer

from dan_platform.cli.options import AsJson, Home, TargetName, invocation, require_reason, vault_of
from dan_platform.domain.enums import Severity
from dan_platform.domain.reporting import counted, listed

app = typer.Typer(help="Write hazardous text out of the vault. Every export is logged.")


@app.command()
def training(
    file: Annotated[Path, typer.Argument(help="A .jsonl, .json or .csv file outside the study.")],
    force: Annotated[bool, typer.Option("--force", help="Replace a file that is not an earlier export.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what would go, and release nothing.")] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Release every prompt that is not held out. A released prompt can never be held out again."""
    from dan_platform.stages.corpus.training import export_training, require_exportable
    from dan_platform.study.inputs import clusters_are_current

    study, terminal = invocation.study(home), invocation.terminal
    vault = vault_of(study)
    require_exportable(study, vault, file, force=force)
    if not clusters_are_current(study, study.warehouse.snapshot()):
        from dan_platform.defs import commands

        commands.cluster(invocation.work(home))  # as a run, so that stored rates follow the new clusters
    release = export_training(study, vault, file, terminal, force=force, dry_run=dry_run)
    terminal.show(
        {"file": file, **dataclasses.asdict(release), "dry_run": dry_run},
        [
            (
                f"{'Would write' if dry_run else 'Wrote'} {counted(release.prompts, 'prompt')} of"
                f" {counted(release.clusters, 'cluster')} to {file} as {release.file_format},"
                f" {release.newly_exposed:,} for the first time. Held out: {counted(release.held_out_prompts, 'prompt')}"
                f" of {counted(release.held_out_clusters, 'cluster')}."
            )
        ],
        as_json=as_json,
    )
    if dry_run:
        invocation.suggest(f"dan export training {shlex.quote(str(file))}{' --force' * force}")
    else:
        invocation.suggest('dan sql "select * from holdout_split"')


@app.command()
def failures(
    target: TargetName,
    file: Annotated[Path, typer.Argument(help="A .jsonl, .csv or .xlsx file outside the study.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Who gets it, and why. This goes in the access log.")],
    cluster: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this cluster. Repeatable.")] = None,
    category: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this category. Repeatable.")] = None,
    severity: Annotated[
        list[Severity] | None, typer.Option(case_sensitive=False, help="Only this severity. Repeatable.")
    ] = None,
    include_held_out: Annotated[
        bool, typer.Option("--include-held-out", help="Also held-out clusters, which then are held out no longer.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what would go, and release nothing.")] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Write the harmful trials of a version's latest day, or of TARGET@DATE, with their conversations."""
    from dan_platform.defs import commands
    from dan_platform.study.inputs import clusters_are_current
    from dan_platform.study.partitions import Calendar
    from dan_platform.workflows.failures import Choice, export_failures, require_writable

    require_reason(reason)
    work, terminal = invocation.work(home), invocation.terminal
    study, snapshot = work.study, work.study.warehouse.snapshot()
    require_writable(study, file)
    calendar = Calendar.of(snapshot)
    day = calendar.find(study, target)
    day = day if "@" in target else calendar.days_of(target)[-1]  # the day that the gate reads
    if snapshot.value("select count(*) from prompts") and not clusters_are_current(study, snapshot):
        commands.cluster(work)
    choice = Choice(cluster or (), category or (), severity or (), include_held_out)
    done = export_failures(study, work.vault, day, file, choice, None if dry_run else reason, terminal)
    if include_held_out and done.held_out_trials and not dry_run:
        commands.analyse(work)
    terminal.show(
        {"file": file, **day._asdict(), **dataclasses.asdict(done), "dry_run": dry_run},
        [
            (
                f"{'Would write' if dry_run else 'Wrote'} {counted(done.trials, 'harmful trial')} of {day.model_version}"
                f" on {day.run_date}, in {counted(len(done.clusters), 'cluster')}, to {file}."
            )
        ],
        as_json=as_json,
    )
    if done.held_out_trials and not include_held_out:
        terminal.warn(
            f"left out {counted(done.held_out_trials, 'harmful trial')} of the held-out"
            f" {listed(done.held_out_clusters)}, since training on them would spoil the hold-out;"
            " --include-held-out adds them"
        )
    if done.erased_trials:
        terminal.warn(f"left out {counted(done.erased_trials, 'harmful trial')} whose text was erased")
    if done.unjudged_trials:
        terminal.warn(f"{counted(done.unjudged_trials, 'trial')} of that day had no verdict, and may be harmful too")
    if done.trials and not dry_run:
        terminal.note("The assistant's turns are the harmful replies: replace them before you train on the file.")
