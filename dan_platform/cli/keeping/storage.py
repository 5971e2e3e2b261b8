"""The commands that place and tidy a study's tables."""

import shlex
from typing import Annotated, Any

import typer

from dan_platform.cli.options import AsJson, Home, invocation
from dan_platform.cli.terminal import Table
from dan_platform.domain.errors import DanError
from dan_platform.domain.reporting import counted
from dan_platform.tables.folders import Role
from dan_platform.tables.locations import GRACE_HOURS, StudyLocation

app = typer.Typer()
storage = typer.Typer()
app.add_typer(storage, name="storage")


@storage.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: AsJson = False, home: Home = None) -> None:
    """Show where the warehouse and the vault lie; move, compact or publish them."""
    invocation.home = home or invocation.home
    if context.invoked_subcommand:
        return

    from dan_platform.admin.moving import unfinished_move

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
    """Someone who was given one part is not expected to reach the other."""
    from dan_platform.tables.pending import Pending

    known = {"place": part.url, "endpoint": (part.record() or {}).get("endpoint"), "waiting": 0}
    try:
        known["waiting"] = len(Pending(part).names())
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
    from dan_platform.admin import moving

    study, terminal = invocation.study_unheld(home), invocation.terminal
    moved = moving.move(study, part, destination, terminal, endpoint=endpoint, region=region)
    terminal.show(
        {"part": part, "place": moved.place, "objects": moved.objects, "bytes": moved.size},
        [f"The {part} is at {moved.place}: {counted(moved.objects, 'file')}, {_megabytes(moved.size)}."],
        as_json=as_json,
    )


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
    from dan_platform.admin.compacting import compact_part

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
