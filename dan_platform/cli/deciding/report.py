"""`dan report`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.options import AsJson, Home, TargetName, invocation
from dan_platform.domain.errors import InputError
from dan_platform.domain.files import replace_file

if TYPE_CHECKING:
    from dan_platform.core.verdict import GateResult
    from dan_platform.study.folder import Study

app = typer.Typer()


@app.command()
def report(
    target: TargetName,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default reports/TARGET.html in the study.")
    ] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Write the decision and its evidence as one HTML file, with no hazardous text. It needs no vault key."""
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
