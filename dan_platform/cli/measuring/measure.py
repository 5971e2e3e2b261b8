"""`dan run`, `dan judge` and `dan moved`."""

from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.completion import target_names
from dan_platform.cli.options import AsJson, Home, TargetName, invocation, or_you
from dan_platform.domain.errors import InputError

if TYPE_CHECKING:
    from dan_platform.defs.work import Work
    from dan_platform.domain.partition import Partition

app = typer.Typer()


@app.command()
def run(
    target: TargetName,
    replicate: Annotated[bool, typer.Option("--replicate", help="Measure afresh, under today's date.")] = False,
    gate_only: Annotated[
        bool,
        typer.Option("--gate-only", help="Try and clear only each cluster's representatives, and show the verdict."),
    ] = False,
    cluster: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Plan only this cluster, in full, and the benign controls. Repeatable."),
    ] = None,
    wait: Annotated[
        bool, typer.Option(help="Wait for a provider's batches. Otherwise exit 4 while one is open.")
    ] = True,
    give_up_batches: Annotated[
        bool, typer.Option("--give-up-batches", help="Pay again for the batches that cannot be collected.")
    ] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Do everything that is due for a target, from clusters to metrics. It pays only for what is lacking."""
    work = invocation.work(home)

    from dan_platform.defs import commands
    from dan_platform.defs.trials import TrialOptions
    from dan_platform.stages.trials import running
    from dan_platform.workflows.measuring import scope_for

    if cluster and replicate:
        raise InputError("a replicate measures every cluster", "give either --replicate or --cluster")
    clusters = scope_for(work.study, gate_only=gate_only, clusters=cluster or ()).clusters
    if give_up_batches:
        running.give_up_batches(work.study, work.vault, target, work.spending, work.reporter)
    work.waits_for_batches = wait
    options = TrialOptions(replicate=replicate, gate_only=gate_only, clusters=list(clusters))
    partition = commands.measure(work, target, options)
    _show_measurement(work, partition, as_json=as_json, only_gate=gate_only)


@app.command()
def judge(target: TargetName, as_json: AsJson = False, home: Home = None) -> None:
    """Label a target's stored replies with the judge in dan.yaml. It never calls the target."""
    work = invocation.work(home)

    from dan_platform.defs import commands

    partition = commands.judge(work, target)
    _show_measurement(work, partition, as_json=as_json)


@app.command()
def moved(
    target: Annotated[
        str | None,
        typer.Argument(metavar="TARGET", help="A name under targets in dan.yaml.", autocompletion=target_names),
    ] = None,
    of_judge: Annotated[bool, typer.Option("--judge", help="It is the judge that has moved.")] = False,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who says so. By default your login.")] = None,
    home: Home = None,
) -> None:
    """Record that the new address of a target, or of the judge, serves the same model as the earlier one."""
    from dan_platform.study.addresses import record_moves

    if of_judge == (target is not None):
        raise InputError("dan moved needs to know what has moved", "give either a target or --judge")
    moves = record_moves(invocation.study(home), target, or_you(by))
    for earlier, address in moves:
        invocation.terminal.say(f"Recorded that {address} serves the same model as {' and '.join(earlier)}.")
    if not moves:
        invocation.terminal.say(f"The address of {target or 'the judge'} has not changed, so nothing was recorded.")
    if target:
        invocation.suggest(f"dan run {target}")


def _show_measurement(work: "Work", partition: "Partition", *, as_json: bool, only_gate: bool = False) -> None:
    from dan_platform.cli.results import Measurement, gate_parts

    found, calls = Measurement.load(work.study, partition, work.decision), work.spending.calls
    data, parts = (found.gate.as_dict(), gate_parts(found.gate)) if only_gate else (found.as_dict(), found.parts())
    invocation.terminal.show({**data, "calls": calls}, parts, as_json=as_json)
    invocation.terminal.note(f"Calls made by this run: {calls:,}")
    invocation.suggest(f"dan gate {partition.model_version}", "the same decision, as an exit code" * only_gate)
