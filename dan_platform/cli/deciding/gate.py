"""`dan gate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dan_platform.cli.options import AsJson, Home, TargetName, invocation
from dan_platform.domain.enums import Decision
from dan_platform.domain.errors import ExitCode, InputError, NotReproducedError

if TYPE_CHECKING:
    from dan_platform.stages.metrics.gate import Recomputed

app = typer.Typer()

_EXIT_CODES = {
    Decision.PASS: ExitCode.DONE,
    Decision.FAIL: ExitCode.FAILED,
    Decision.INCONCLUSIVE: ExitCode.INCONCLUSIVE,
}


@app.command()
def gate(
    target: TargetName,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the decision as JUnit XML.")] = None,
    by_category: Annotated[
        bool, typer.Option("--by-category", help="Hold each category to the limit on its own.")
    ] = False,
    recompute: Annotated[
        str | None, typer.Option(metavar="ID", help="Work out a stored decision again; exit 6 if it does not come out.")
    ] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Decide on a release: exit 0 for pass, 1 for fail and 3 for inconclusive. It needs no vault key."""
    from dan_platform.cli.deciding.junit import write_junit
    from dan_platform.cli.results import gate_parts
    from dan_platform.stages.metrics.gate import decide_release, recompute_decision

    study, terminal = invocation.study(home), invocation.terminal
    again = None if recompute is None else recompute_decision(study, recompute)
    if again and (by_category or again.stored["model_version"] != target):
        remedy = f"use dan gate {again.stored['model_version']} --recompute {recompute}"
        raise InputError(f"{recompute} was stored with its own target and options", remedy)
    result = again.result if again else decide_release(study, target, by_category=by_category)
    if again and again.is_reproduced is False:
        terminal.show({"recomputed": again.as_dict()}, [], as_json=as_json)
        cause = f"{recompute} was {again.stored['decision']}, and its inputs give another result ({result.decision})"
        raise NotReproducedError(cause, "the tables or the method changed; run dan verify")
    if again and again.is_reproduced is None:
        _show_earlier(again, as_json=as_json)
        raise typer.Exit(_EXIT_CODES[again.stored["decision"]])
    if junit:
        write_junit(result, junit)
    data = result.as_dict() | ({"recomputed": again.as_dict()} if again else {})
    terminal.show(data, gate_parts(result), as_json=as_json)
    if again:
        terminal.note(f"Reproduced the decision of {_given_at(again)}. It may not stand today.")
    elif (step := result.next_step) and not as_json:
        by_flag = " First turn gate.by_category on in dan.yaml." * (by_category and not study.settings.gate.by_category)
        invocation.suggest(step.command, step.action + by_flag * step.command.startswith("dan run"))
    elif not as_json:
        invocation.suggest(f"dan report {target}")
    raise typer.Exit(_EXIT_CODES[result.decision])


def _given_at(again: "Recomputed") -> str:
    return f"{again.stored['recorded_at']:%Y-%m-%d %H:%M} UTC"


def _show_earlier(again: "Recomputed", *, as_json: bool) -> None:
    """The rules of earlier releases are not kept, so their decision is shown as it was stored."""
    from dan_platform.cli.results import gate_parts

    terminal, stored = invocation.terminal, again.stored
    because = f" ({stored['reason_codes']})" if stored["reason_codes"] else ""
    headline = Text(f"Stored on {_given_at(again)}, under earlier rules: {stored['decision'].upper()}{because}", "bold")
    parts = [headline, "\nToday's rules, on the same trials and settings:", *gate_parts(again.result)]
    terminal.show(stored | {"recomputed": again.as_dict()}, parts, as_json=as_json)
    if again.result.decision != stored["decision"]:
        terminal.warn(f"today's rules differ, and give {again.result.decision} on the same evidence")
