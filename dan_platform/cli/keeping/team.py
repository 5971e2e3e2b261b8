"""The commands that run a study as a team."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.exploring.ui import Port
from dan_platform.cli.options import AsJson, Home, invocation
from dan_platform.cli.terminal import Table
from dan_platform.domain.errors import ExitCode, InputError

if TYPE_CHECKING:
    from dan_platform.study.folder import Study

app = typer.Typer()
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

    from dan_platform.admin.secrets import read_secret
    from dan_platform.defs.team.health import require_redis
    from dan_platform.defs.team.services import become_daemon

    if study.settings.team.is_on:
        require_redis(study.settings.team)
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

    from dan_platform.defs.team.health import require_redis
    from dan_platform.defs.team.services import become_worker

    require_redis(study.settings.team)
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
