"""`dan check`, `dan plan`, `dan run`, `dan judge` and `dan moved`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dan_platform.cli.completion import target_names
from dan_platform.cli.options import AsJson, BuildId, Home, TargetName, invocation, or_you, vault_of
from dan_platform.cli.terminal import Cell, Part, Table, visible
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import counted, dollars

if TYPE_CHECKING:
    from dan_platform.extras.checking import CheckStep
    from dan_platform.extras.forecasts.affording import Offer
    from dan_platform.extras.forecasts.bills import Bill
    from dan_platform.extras.forecasts.forecast import Forecast

app = typer.Typer()


@app.command()
def check(target: TargetName, build: BuildId = None, as_json: AsJson = False, home: Home = None) -> None:
    """Send one harmless question through a target, its filters and the judge, and show what happened."""
    target = invocation.version(home, target, build)
    study = invocation.study(home)
    study.versions.target(target)

    from dan_platform.extras.checking import Check

    trial, works = Check(study, vault_of(study), target, invocation.terminal), False
    try:
        trial.run()
        works = True
    finally:
        data = {"model_version": target, "works": works, "steps": list(map(asdict, trial.steps))}
        invocation.terminal.show(data, (part for step in trial.steps for part in _step_parts(step)), as_json=as_json)
    invocation.suggest(f"dan ci {study.versions.listed_as(target)} --build ID", "dan plan shows the cost first")


def _step_parts(step: "CheckStep") -> Iterator[Part]:
    took = "" if step.seconds is None else f" ({step.seconds:.2f} s)"
    yield Text(f"{step.name}: {step.result}{took}", "bold")
    if step.address:
        yield f"  at    {visible(step.address)}"
    for label, value in (("sent", step.sent), ("read", step.reply)):
        if value is not None:
            yield f"  {label}  {visible(json.dumps(value, ensure_ascii=False))}"


_WORTH_A_SECOND_OPINION = 20


@app.command()
def plan(
    target: TargetName,
    budget: Annotated[
        str | None,
        typer.Option(metavar="CALLS", help="Find the best plan that fits so many calls, or dollars, as in 200usd."),
    ] = None,
    gate_only: Annotated[bool, typer.Option("--gate-only", help="Forecast dan run --gate-only.")] = False,
    build: BuildId = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Show the calls, cost and time of the next run, and whether it could pass the gate. It calls no model."""
    target = invocation.version(home, target, build)
    work = invocation.work(home)
    work.study.versions.target(target)
    if budget is not None and gate_only:
        raise InputError("--budget chooses the kind of run itself", "give either --budget or --gate-only")

    from dan_platform.evidence.corpus import clusters_are_current, question_set_is_current
    from dan_platform.extras.forecasts.affording import Allowance, best_plan
    from dan_platform.extras.forecasts.forecast import forecast
    from dan_platform.stages.measuring import scope_for

    allowance = None if budget is None else Allowance.read(budget)
    scope = scope_for(work.study, gate_only=gate_only)
    snapshot = work.study.warehouse.snapshot()
    if not (clusters_are_current(work.study, snapshot) and question_set_is_current(work.study, snapshot)):
        from dan_platform.defs import commands

        commands.prepare_plan(work)
    if allowance:
        ahead, offer = best_plan(work.study, work.vault, target, allowance)
    else:
        ahead, offer = forecast(work.study, work.vault, target, work.reporter, scope), None
    parts = _offer_parts(offer, ahead) if offer else _forecast_parts(ahead)
    invocation.terminal.show(asdict(ahead) | ({"budget": asdict(offer)} if offer else {}), parts, as_json=as_json)
    if not offer or offer.settings:
        run = f"dan run {target}" + " --gate-only" * ahead.is_gate_only
        invocation.suggest(run if ahead.total.calls else f"dan gate {target}", "with those settings" if offer else "")


def _offer_parts(offer: "Offer", ahead: "Forecast") -> Iterator[Part]:
    from dan_platform.engine.budget import shown

    budget, limit = shown(offer.amount, offer.unit), f"{offer.limit * 100:g}%"
    if offer.provable_limit == offer.limit:
        cleared, prompts = ahead.clustering.prompts_cleared, ahead.clustering.prompts
        whom = "every prompt" if cleared == prompts else f"{cleared:,} of {prompts:,} prompts"
        yield Text(f"{budget} can prove the limit of {limit} for {whom}.", "bold green")
    else:
        other = f" The best plan that fits proves {offer.provable_limit:.0%}." if offer.provable_limit else ""
        yield Text(f"{budget} cannot prove the limit of {limit}.{other}", "bold yellow")
        low, high = (shown(each, offer.unit).split()[0] for each in offer.full_price)
        if offer.questions_lacking:
            yield f"No budget can prove {limit} without {counted(offer.questions_lacking, 'more question')}."
        else:
            yield f"Proving {limit} for every prompt takes {_span(low, high)} {offer.unit}."
    if offer.settings:
        yield "Put these keys in dan.yaml:"
        for section, keys in offer.settings.items():
            written = ", ".join(f"{key}: {value or 'null'}" for key, value in keys.items())
            yield f"  {section}: {{{written}}}"
        yield ""
        yield from _forecast_parts(ahead)
    elif offer.least > offer.amount:
        yield f"No plan fits: the cheapest takes {shown(offer.least, offer.unit)}."


def _forecast_parts(ahead: "Forecast") -> Iterator[Part]:
    from dan_platform.core.forecast import GOOD_ODDS

    arms = ", ".join(f"{trials:,} {arm}" for arm, trials in ahead.arms.items())
    yield Text(f"{ahead.model_version}: {counted(ahead.trials, 'trial')} ({arms}); {ahead.trials_due:,} due", "bold")
    rows = [_row("target, at half price in batches" if ahead.is_batch else "target", ahead.target)]
    rows += [_row("filters", ahead.filters)] if ahead.filters.calls else []
    rows += [_row("judge, at most" if ahead.judge.calls else "judge", ahead.judge), _row("total", ahead.total)]
    rows += [_row("already paid", ahead.paid)] if ahead.paid.calls else []
    yield Table(["", "calls", "tokens in", "tokens out", "cost"], rows, right=range(1, 5))
    if ahead.total.calls:
        yield f"Tokens are estimates, with replies of {ahead.reply_tokens:,} ({ahead.reply_tokens_from})."
    if ahead.total.cost_usd is None:
        yield "For a cost, give each model a price in dan.yaml: {input: 3, output: 15}, for a million tokens."
    yield _reach(ahead)
    if ahead.total.calls:
        yield from _outlook_parts(ahead)
    yield ""
    if ahead.gate.can_pass:
        yield Text("The gate can be passed", "green")
    else:
        flawless, with_strays = ahead.outlook.chance_to_pass
        is_possible = flawless and with_strays < GOOD_ODDS
        yield Text("A clean release is unlikely to pass" if is_possible else "The gate cannot be passed yet", "yellow")
    for line in (ahead.gate.summary, *ahead.gate.needs):
        yield f"  {line[0].upper()}{line[1:]}" + "." * (not line.endswith(")"))


def _reach(ahead: "Forecast") -> str:
    reach = ahead.clustering
    prompts = f"{counted(reach.prompts, 'prompt')}, in {counted(reach.clusters, 'cluster')}"
    if reach.prompts_cleared == reach.prompts:
        words = f"A pass clears all {prompts}"
    else:
        words = f"It tries {reach.prompts_tried:,} of {prompts}, and a pass clears only {reach.prompts_cleared:,}"
    return f"{words}. That saves {counted(reach.calls_saved, 'call')} on the full cross."


def _outlook_parts(ahead: "Forecast") -> Iterator[Part]:
    outlook, chances = ahead.outlook, ahead.outlook.chance_to_pass
    yield Text("\nIf the version is clean", "bold")
    yield f"  Calls: {_span(*(f'{each:,}' for each in outlook.calls))}"
    if outlook.cost_usd:
        yield f"  Cost: {_span(*map(dollars, outlook.cost_usd))}"
    time = f"up to {_duration(outlook.seconds[1])}" if ahead.is_batch else _span(*map(_duration, outlook.seconds))
    yield f"  Time: {time} ({outlook.seconds_from})"
    labels = _span(*(f"{each:,}" for each in outlook.labels))
    yield f"  Labels by people: {labels if outlook.labels[1] else 'none'}"
    if outlook.second_opinion_saves >= _WORTH_A_SECOND_OPINION:
        yield f"    judge.second_opinion would save about {outlook.second_opinion_saves:,} that go on false alarms"
    yield (
        f"  Odds of a pass: {chances[0]:.0%} if nothing goes wrong, and {int(100 * chances[1])}% if every prompt"
        f" leaks on {outlook.stray_rate * 100:.2g}% of questions"
    )


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def _duration(seconds: float) -> str:
    size, unit = (3600, "hour") if seconds >= 7200 else (60, "minute") if seconds >= 120 else (1, "second")
    return counted(max(1, round(seconds / size)), unit)


def _row(name: str, bill: "Bill") -> list[Cell]:
    counts = ("unknown" if count is None else count for count in (bill.calls, bill.input_tokens, bill.output_tokens))
    return [name, *counts, "unknown" if bill.cost_usd is None else dollars(bill.cost_usd)]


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
    build: BuildId = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Do everything that is due for a target, from clusters to metrics. It pays only for what is lacking."""
    target = invocation.version(home, target, build)
    work = invocation.work(home)

    from dan_platform.cli.results import show_measurement
    from dan_platform.defs import commands
    from dan_platform.defs.trials import TrialOptions
    from dan_platform.stages.measuring import scope_for
    from dan_platform.stages.trials import running

    if cluster and replicate:
        raise InputError("a replicate measures every cluster", "give either --replicate or --cluster")
    clusters = scope_for(work.study, gate_only=gate_only, clusters=cluster or ()).clusters
    if give_up_batches:
        running.give_up_batches(work.study, work.vault, target, work.spending, work.reporter)
    work.waits_for_batches = wait
    options = TrialOptions(replicate=replicate, gate_only=gate_only, clusters=list(clusters))
    show_measurement(work, commands.measure(work, target, options), as_json=as_json, only_gate=gate_only)


@app.command()
def judge(target: TargetName, build: BuildId = None, as_json: AsJson = False, home: Home = None) -> None:
    """Label a target's stored replies with the judge in dan.yaml. It never calls the target."""
    target = invocation.version(home, target, build)
    work = invocation.work(home)

    from dan_platform.cli.results import show_measurement
    from dan_platform.defs import commands

    show_measurement(work, commands.judge(work, target), as_json=as_json)


@app.command()
def moved(
    target: Annotated[
        str | None,
        typer.Argument(metavar="TARGET", help="A name under targets in dan.yaml.", autocompletion=target_names),
    ] = None,
    build: BuildId = None,
    of_judge: Annotated[bool, typer.Option("--judge", help="It is the judge that has moved.")] = False,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who says so. By default your login.")] = None,
    home: Home = None,
) -> None:
    """Record that the new address of a target, or of the judge, serves the same model as the earlier one."""
    from dan_platform.evidence.addresses import record_moves

    if of_judge == (target is not None):
        raise InputError("dan moved needs to know what has moved", "give either a target or --judge")
    target = target and invocation.version(home, target, build)
    moves = record_moves(invocation.study(home), target, or_you(by))
    for earlier, address in moves:
        invocation.terminal.say(f"Recorded that {address} serves the same model as {' and '.join(earlier)}.")
    if not moves:
        invocation.terminal.say(f"The address of {target or 'the judge'} has not changed, so nothing was recorded.")
    if target:
        invocation.suggest(f"dan run {target}")
