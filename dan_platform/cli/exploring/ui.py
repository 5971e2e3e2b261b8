"""`dan ui`."""

from typing import Annotated

import typer

from dan_platform.cli.options import Home, invocation

app = typer.Typer()

Port = Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")]


@app.command()
def ui(port: Port = 3000, home: Home = None) -> None:
    """Serve the Dagster UI and run its daemon, on loopback, until Ctrl-C. A team's daemon is started apart."""
    study = invocation.study_unheld(home)

    from dan_platform.defs.serving import serve
    from dan_platform.defs.team.services import become_webserver

    if study.settings.team.is_on:  # a second daemon would launch every run twice
        become_webserver(study, port)
    serve(study, port, lambda url: invocation.terminal.say(f"The Dagster UI runs until Ctrl-C, at {url}"))
