"""`dan verify`, `dan backup`, `dan restore`, `dan storage` and `dan team`."""

import re
import shlex
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from dan_platform.cli.exploring import Port
from dan_platform.cli.options import AsJson, Home, invocation, vault_of
from dan_platform.cli.terminal import Part, Table, the_others, visible
from dan_platform.domain.errors import DanError, ExitCode, InputError
from dan_platform.domain.reporting import counted
from dan_platform.tables.folders import Role
from dan_platform.tables.locations import GRACE_HOURS, StudyLocation

if TYPE_CHECKING:
    from dan_platform.study.folder import Study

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
    from dan_platform.extras.custody import verification
    from dan_platform.vault.keys import Position

    given = re.fullmatch(r"([0-9]{1,12}):([0-9a-f]{64})", anchor or "")
    if anchor is not None and given is None:
        raise InputError("--anchor is not an entry's number and mac", "pass the anchor that dan verify printed")
    study, terminal = invocation.study(home), invocation.terminal
    result = verification.verify(study, terminal, Position(int(given[1]), given[2]) if given else None)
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
    terminal.show({"passed": not result.problems, **asdict(result)}, parts, as_json=as_json)
    if result.problems:
        raise typer.Exit(ExitCode.FAILED)


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder outside the study.")],
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Copy the study as it stands, while runs go on. Text stays encrypted, and the key is not in the copy."""
    from dan_platform.extras.custody.backups import back_up
    from dan_platform.study.folder import find_home

    study, terminal = invocation.study(home), invocation.terminal
    opened = vault_of(study)
    made = back_up(study, opened, find_home(folder), terminal)
    said = f"Backed up the study as of {made.taken_at:%F %T} UTC to {made.folder} ({made.bytes:,} bytes)."
    terminal.show(asdict(made), [said], as_json=as_json)
    terminal.note(f"Restoring it needs the key {opened.keys.key_file}, which is not in it.")


@app.command()
def restore(
    source: Annotated[Path, typer.Argument(metavar="BACKUP", help="A folder that dan backup made.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder for the study.")],
    as_json: AsJson = False,
) -> None:
    """Make a study from a backup. It needs the key that the study had when the backup was taken."""
    from dan_platform.extras.custody import backups
    from dan_platform.study.folder import find_home

    made, terminal = backups.restore(source.expanduser().resolve(), find_home(folder)), invocation.terminal
    invocation.home = made.folder
    said = f"Restored the study as of {made.taken_at:%F %T} UTC to {made.folder}."
    terminal.show(asdict(made), [said], as_json=as_json)
    terminal.note("Any text that was erased after that is back, and must be erased again.")
    with suppress(DanError):  # the next command says what dan.yaml lacks
        if invocation.study(made.folder).settings.team.is_on:
            terminal.warn(
                "dan.yaml names the original's PostgreSQL and Redis under team; if the original is still in use,"
                " remove that section or give this study its own databases"
            )
    invocation.suggest("dan verify")


storage = typer.Typer()
app.add_typer(storage, name="storage")


@storage.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: AsJson = False, home: Home = None) -> None:
    """Show where the warehouse and the vault lie; move, compact or publish them."""
    invocation.home = home or invocation.home
    if context.invoked_subcommand:
        return

    from dan_platform.extras.custody.moving import unfinished_move

    study, terminal = invocation.study(home), invocation.terminal
    parts = [StudyLocation(study.home, role) for role in Role]
    found: dict[str, dict[str, Any]] = {
        part.role.value: _survey(part) | {"unfinished_move": unfinished_move(part)} for part in parts
    }
    catalog = study.catalog.path if study.catalog.path.exists() else None
    rows = [
        [role, part["place"], *(["?", "?"] if part["error"] else [f"{part['objects']:,}", _megabytes(part["bytes"])])]
        for role, part in found.items()
    ]
    said = f"The catalog is {catalog}" if catalog else "There is no catalog yet; dan storage publish makes one."
    table = Table(["Part", "Place", "Files", "Size"], rows, right=[2, 3])
    terminal.show(found | {"catalog": catalog}, [table, said], as_json=as_json)
    for role, part in found.items():
        if part["error"]:
            terminal.warn(part["error"])
        if part["waiting"]:
            terminal.warn(
                f"{counted(part['waiting'], 'commit')} to the {role} still wait; dan storage compact delivers them"
            )
        if part["unfinished_move"]:
            terminal.warn(f"the move of the {role} to {part['unfinished_move']} is unfinished; run it again")


def _survey(part: StudyLocation) -> dict[str, Any]:
    """A store's place and size, or its error: someone who was given one store may not reach the other."""
    from dan_platform.tables.delta import PendingRows

    known = {"place": part.url, "endpoint": (part.record() or {}).get("endpoint"), "waiting": 0}
    try:
        known["waiting"] = len(PendingRows(part).names())
        part.require()
        entries = part.entries()
    except (DanError, OSError) as error:
        return known | {"objects": None, "bytes": None, "error": str(error)}
    return known | {"objects": len(entries), "bytes": sum(entry.size for entry in entries), "error": None}


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


@storage.command()
def move(
    part: Annotated[Role, typer.Argument(metavar="PART", help="warehouse or vault.")],
    destination: Annotated[str, typer.Argument(metavar="PLACE", help="An empty folder, or s3://BUCKET/PREFIX.")],
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="The S3 server. By default AWS_ENDPOINT_URL, then Amazon's.")
    ] = None,
    region: Annotated[str | None, typer.Option(help="By default AWS_REGION, then us-east-1.")] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Copy the warehouse or the vault to another place, verify the copy, switch to it and remove the original."""
    from dan_platform.extras.custody import moving

    study, terminal = invocation.study_unheld(home), invocation.terminal
    moved = moving.move(study, part, destination, terminal, endpoint=endpoint, region=region)
    said = f"The {part} is at {moved.place}: {counted(moved.objects, 'file')}, {_megabytes(moved.bytes)}."
    terminal.show({"part": part, **asdict(moved)}, [said], as_json=as_json)


@storage.command()
def compact(
    part: Annotated[Role | None, typer.Argument(metavar="[PART]", help="warehouse or vault. By default both.")] = None,
    grace_hours: Annotated[
        int, typer.Option(min=0, max=GRACE_HOURS, help="Keep replaced files this long, for sessions that are open.")
    ] = GRACE_HOURS,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Merge small files, and delete those that were replaced before the grace period. Runs may go on meanwhile."""
    from dan_platform.extras.custody.compacting import compact_part

    study, terminal = invocation.study(home), invocation.terminal
    done = {role.value: compact_part(study, role, terminal, grace_hours) for role in ([part] if part else Role)}
    rows = [[role, *(f"{count:,}" for count in counts)] for role, counts in done.items()]
    table = Table(["Part", "Files before", "Files after", "Old files deleted"], rows, right=[1, 2, 3])
    terminal.show({role: counts._asdict() for role, counts in done.items()}, [table], as_json=as_json)


@storage.command()
def publish(home: Home = None) -> None:
    """Write catalog.duckdb afresh, for the duckdb client. Every command that stores something does so too."""
    catalog = invocation.study(home).catalog
    catalog.publish()
    invocation.terminal.say(str(catalog.path))
    invocation.suggest(f"duckdb -readonly {shlex.quote(str(catalog.path))}")


team = typer.Typer(help="Start and check the services of a study that runs by itself.")
app.add_typer(team, name="team")


def _team_study(home: Path | None) -> "Study":
    study = invocation.study(home)
    if not study.settings.team.is_on:
        raise InputError("this study is not set up for a team", "give team.postgres and team.redis in dan.yaml")
    return study


@team.command()
def daemon(home: Home = None) -> None:
    """Run the sensors and schedules, and hand out and watch runs. A study has one daemon."""
    study = invocation.study(home)

    from dan_platform.config.servers import read_secret
    from dan_platform.defs.team.identity import announce
    from dan_platform.defs.team.services import become_daemon

    if study.settings.team.is_on:
        announce(study)
    if variable := study.settings.webhook.url_env:
        read_secret(variable, "webhook.url_env")
    invocation.terminal.note(f"Starting the daemon of {study.home}. It prints only warnings.")
    become_daemon(study)


@team.command()
def webserver(
    port: Port = 3000,
    read_only: Annotated[bool, typer.Option("--read-only", help="Let nobody launch or stop a run.")] = False,
    home: Home = None,
) -> None:
    """Serve the Dagster UI on loopback. It has no authentication, so share it only through a proxy."""
    study = invocation.study(home)

    from dan_platform.defs.team.services import become_webserver

    become_webserver(study, port, read_only=read_only)


@team.command()
def worker(
    name: Annotated[str, typer.Option(help="Tells this worker from others on its host.")] = "worker",
    runs: Annotated[int, typer.Option(min=1, max=256, help="How many runs it takes at once.")] = 1,
    home: Home = None,
) -> None:
    """Take runs from Redis and do them. It needs the vault key and the models' API keys."""
    if not re.fullmatch(r"\w[\w.-]{0,39}", name):
        raise InputError("--name must be up to 40 letters, digits, dots, dashes or underscores", "choose another")
    _team_study(home)
    study = invocation.work(home).study

    from dan_platform.defs.team.identity import require_the_daemons_study
    from dan_platform.defs.team.services import become_worker

    require_the_daemons_study(study.home, study.settings.team)
    become_worker(study, name, runs)


@team.command()
def status(as_json: AsJson = False, home: Home = None) -> None:
    """Check PostgreSQL, Redis, the daemon and the workers: exit 0 if all are up, and 1 if not."""
    study = _team_study(home)

    from dan_platform.defs.team.health import check_services

    findings = check_services(study)
    rows = [(name, "up" if found.passed else "down", found.summary) for name, found in findings.items()]
    data = {name: {"up": found.passed, "detail": found.summary} for name, found in findings.items()}
    invocation.terminal.show(data, [Table(["Service", "State", "Detail"], rows)], as_json=as_json)
    raise typer.Exit(ExitCode.DONE if all(found.passed for found in findings.values()) else ExitCode.FAILED)


@team.command("test-webhook")
def try_webhook(home: Home = None) -> None:
    """Send one message to the webhook."""
    study = invocation.study(home)

    from dan_platform.defs.automation.webhook import post

    post(study, "This is a test of the webhook.")
    invocation.terminal.say("The webhook took the message.")
