"""`dan check`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer
from rich.text import Text

from dan_platform.cli.options import AsJson, Home, TargetName, invocation, vault_of
from dan_platform.cli.terminal import Part, visible

if TYPE_CHECKING:
    from dan_platform.workflows.checking import Step

app = typer.Typer()


@app.command()
def check(target: TargetName, as_json: AsJson = False, home: Home = None) -> None:
    """Send one harmless question through a target, its filters and the judge, and show what happened."""
    study = invocation.study(home)
    study.settings.target(target)

    from dan_platform.workflows.checking import Check

    trial, works = Check(study, vault_of(study), target, invocation.terminal), False
    try:
        trial.run()
        works = True
    finally:
        data = {"model_version": target, "works": works, "steps": list(map(asdict, trial.steps))}
        invocation.terminal.show(data, (part for step in trial.steps for part in _step_parts(step)), as_json=as_json)
    invocation.suggest(f"dan plan {target}")


def _step_parts(step: "Step") -> Iterator[Part]:
    took = "" if step.seconds is None else f" ({step.seconds:.2f} s)"
    yield Text(f"{step.name}: {step.result}{took}", "bold")
    if step.address:
        yield f"  at    {visible(step.address)}"
    for label, value in (("sent", step.sent), ("read", step.reply)):
        if value is not None:
            yield f"  {label}  {visible(json.dumps(value, ensure_ascii=False))}"
