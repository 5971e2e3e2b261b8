"""`dan verify`, `dan backup` and `dan restore`."""

import dataclasses
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from dan_platform.cli.options import AsJson, Home, invocation, vault_of
from dan_platform.cli.terminal import Part, the_others, visible
from dan_platform.domain.errors import DanError, ExitCode, InputError
from dan_platform.domain.reporting import counted

app = typer.Typer()

_PROBLEMS_SHOWN = 50


@app.command()
def verify(
    anchor: Annotated[
        str | None, typer.Option(help="From an earlier dan verify. Fails unless the log still leads through it.")
    ] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Check the vault, the access log and the tables. Exits 1 if any piece is changed or missing."""
    from dan_platform.admin import verification
    from dan_platform.vault.keys import Position

    parts = re.fullmatch(r"([0-9]{1,12}):([0-9a-f]{64})", anchor or "")
    if anchor is not None and parts is None:
        raise InputError("--anchor is not an entry's number and mac", "pass the anchor that dan verify printed")
    study, terminal = invocation.study(home), invocation.terminal
    result = verification.verify(study, terminal, Position(int(parts[1]), parts[2]) if parts else None)
    for warning in result.warnings:
        terminal.warn(warning)
    entries, unseen = counted(result.log_entries, "log entry", "log entries"), result.rows_without_receipt
    parts: list[Part] = [
        f"Verified {counted(result.texts, 'text')}, {entries} and {counted(result.rows, 'row')}.",
        f"{counted(unseen, 'row')} had no receipt until now." if unseen else None,
        f"Anchor: {result.anchor}",
    ]
    if result.problems:
        parts = [
            Text(f"Verification failed: {counted(len(result.problems), 'problem')}", "bold red"),
            *(visible(f"  {problem.part}: {problem.detail}") for problem in result.problems[:_PROBLEMS_SHOWN]),
            the_others(len(result.problems), _PROBLEMS_SHOWN, "are given by --json"),
        ]
    terminal.show({"passed": not result.problems, **dataclasses.asdict(result)}, parts, as_json=as_json)
    if result.problems:
        raise typer.Exit(ExitCode.FAILED)


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder outside the study.")],
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Copy the study as it stands, while runs go on. Text stays encrypted, and the key is not in the copy."""
    from dan_platform.admin.backups import back_up
    from dan_platform.study.folder import find_home

    study, terminal = invocation.study(home), invocation.terminal
    opened = vault_of(study)
    made = back_up(study, opened, find_home(folder), terminal)
    terminal.show(
        dataclasses.asdict(made),
        [f"Backed up the study as of {made.taken_at:%F %T} UTC to {made.folder} ({made.bytes:,} bytes)."],
        as_json=as_json,
    )
    terminal.note(f"Restoring it needs the key {opened.keys.key_file}, which is not in it.")


@app.command()
def restore(
    source: Annotated[Path, typer.Argument(metavar="BACKUP", help="A folder that dan backup made.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder for the study.")],
    as_json: AsJson = False,
) -> None:
    """Make a study from a backup. It needs the key that the study had when the backup was taken."""
    from dan_platform.admin import backups
    from dan_platform.study.folder import find_home

    made, terminal = backups.restore(source.expanduser().resolve(), find_home(folder)), invocation.terminal
    invocation.home = made.folder
    terminal.show(
        dataclasses.asdict(made),
        [f"Restored the study as of {made.taken_at:%F %T} UTC to {made.folder}."],
        as_json=as_json,
    )
    terminal.note("Any text that was erased after that is back, and must be erased again.")
    with suppress(DanError):  # the next command says what dan.yaml lacks
        if invocation.study(made.folder).settings.team.is_on:
            terminal.warn(
                "dan.yaml names the original's PostgreSQL and Redis under team; if the original is still in use,"
                " remove that section or give this study its own databases"
            )
    invocation.suggest("dan verify")
