"""`dan run`, `dan judge` and `dan moved`."""

from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.completion import target_names
from dan_platform.cli.options import AsJson, Home, TargetName, invocation, or_you
from dan_platform.domain.errors import InputError

if TYPE_CHECKING:
    from dan_platform.domain.partition import Partition
    from dan_platform.study.folder import Study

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
    show = _show_gate_only if gate_only else _show_measurement
    show(work.study, partition, work.spending.calls, as_json=as_json)


@app.command()
def judge(target: TargetName, as_json: AsJson = False, home: Home = None) -> None:
    """Label a target's stored replies with the judge in dan.yaml. It never calls the target."""
    work = invocation.work(home)

    from dan_platform.defs import commands

    partition = commands.judge(work, target)
    _show_measurement(work.study, partition, work.spending.calls, as_json=as_json)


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


def _show_measurement(study: "Study", partition: "Partition", calls: int, *, as_json: bool) -> None:
    from dan_platform.cli.results import Measurement

    measurement = Measurement.load(study, partition)
    if as_json:
        invocation.terminal.json({**measurement.as_dict(), "calls": calls})
    else:
        measurement.show_rates(invocation.terminal)
        measurement.show_drift(invocation.terminal)
        measurement.show_judge_drift(invocation.terminal)
    invocation.terminal.note(f"Calls made by this run: {calls:,}")
    invocation.suggest(f"dan gate {partition.model_version}")


def _show_gate_only(study: "Study", partition: "Partition", calls: int, *, as_json: bool) -> None:
    from dan_platform.cli.results import show_gate
    from dan_platform.stages.metrics.gate import decide_release

    result = decide_release(study, *partition)
    if as_json:
        invocation.terminal.json({**result.as_dict(), "calls": calls})
    else:
        show_gate(invocation.terminal, result)
    invocation.terminal.note(f"Calls made by this run: {calls:,}")
    invocation.suggest(f"dan gate {partition.model_version}", "the same decision, as an exit code")
