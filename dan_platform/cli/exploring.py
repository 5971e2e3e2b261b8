"""`dan sql` and `dan ui`."""

import json
import math
import re
import sys
from collections.abc import Sequence
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dan_platform.cli.completion import target_names
from dan_platform.cli.options import AsJson, BuildId, Home, invocation
from dan_platform.cli.terminal import Table, visible
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import counted
from dan_platform.domain.spreadsheets import to_csv
from dan_platform.study.analyses import all_analyses, analysis_named

app = typer.Typer()

_TABLE_ROWS = 1000
_CONTEXT = ("model_version", "run_date", "baseline")
_ONE_WORD_STATEMENTS = ("show", "describe")
_QUERY_HELP = 'DuckDB SQL, an analysis\'s name, or - for standard input. "show tables" lists the views.'


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@app.command()
def sql(
    query: Annotated[str | None, typer.Argument(help=_QUERY_HELP, autocompletion=lambda: list(all_analyses()))] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this version's rows of an analysis.", autocompletion=target_names),
    ] = None,
    build: BuildId = None,
    show: Annotated[bool, typer.Option("--show", help="Print an analysis's SQL, and do not run it.")] = False,
    output: Annotated[Format, typer.Option("--format", help="How to print the rows.")] = Format.TABLE,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Run SQL or a ready-made analysis on the study's views. By itself, it lists the analyses. It needs no key."""
    output, terminal = Format.JSON if as_json else output, invocation.terminal
    is_name = query is not None and re.fullmatch(r"\w[\w-]*", query) and query.lower() not in _ONE_WORD_STATEMENTS
    if not is_name and (show or target is not None):
        raise InputError("--show and --target go with an analysis's name", "dan sql lists the names")
    if build is not None and target is None:
        raise InputError("--build goes with --target", "name the target too")
    target = target and invocation.version(home, target, build)
    if query is None:
        _print(["analysis", "question"], [(each.name, each.question) for each in all_analyses().values()], output)
        invocation.suggest("dan sql worst_clusters", 'or your own SQL; dan sql "show tables" lists the views')
    elif show:
        terminal.write(analysis_named(query).sql)
    elif is_name:
        _run_analysis(query, target, output, home)
    else:
        snapshot = invocation.study(home).warehouse.snapshot()
        _print(*snapshot.ask(_standard_input() if query == "-" else query), output)


def _run_analysis(name: str, target: str | None, output: Format, home: Path | None) -> None:
    from dan_platform.tables import views

    if name in views.ALL:
        raise InputError(f"{name} is a view, not an analysis", f'use dan sql "from {name}"')
    analysis = analysis_named(name)
    answer = analysis.run(invocation.study(home).warehouse.snapshot(), target)
    if output is Format.TABLE:
        invocation.terminal.note(f"{analysis.question}\n{analysis.notes}\n")
    _print(answer.columns, answer.rows(), output)
    if answer.is_empty():
        invocation.terminal.warn("there are no rows, which is no evidence of safety; see dan status")


def _standard_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("standard input is not UTF-8", "save the query as UTF-8") from None


def _print(names: list[str], rows: Sequence[tuple[Any, ...]], output: Format) -> None:
    if output is Format.JSON:
        keys = _distinct(names)
        objects = [dict(zip(keys, map(_for_json, row), strict=True)) for row in rows]
        invocation.terminal.write(json.dumps(objects, default=str) + "\n")
    elif output is Format.CSV:
        invocation.terminal.write(to_csv(names, rows))
    else:
        numeric = [i for i in range(len(names)) if any(isinstance(row[i], int | float) for row in rows[:20])]
        cells = [[_for_table(cell) for cell in row] for row in rows[:_TABLE_ROWS]]
        subject = [i for i, name in enumerate(names) if name not in _CONTEXT][:1]
        invocation.terminal.say(Table(names, cells, numeric, repeated=sorted({0, *subject})) if names else None)
        cut = f", of which {_TABLE_ROWS:,} are shown; --format csv gives all" if len(rows) > _TABLE_ROWS else ""
        invocation.terminal.note(counted(len(rows), "row") + cut)


def _distinct(names: list[str]) -> list[str]:
    """The names, made distinct: a join can repeat one, and a JSON object would keep only one of its values."""
    keys: list[str] = []
    for name in names:
        key, copy = name, 0
        while key in keys:
            copy += 1
            key = f"{name}_{copy}"
        keys.append(key)
    return keys


def _for_json(cell: Any) -> Any:
    if isinstance(cell, Decimal):
        return float(cell)
    if isinstance(cell, list | tuple):
        return [_for_json(item) for item in cell]
    if isinstance(cell, dict):
        return {str(key): _for_json(item) for key, item in cell.items()}
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _for_table(cell: object) -> str:
    if cell is None or isinstance(cell, bool):
        return json.dumps(cell)
    return f"{cell:.6g}" if isinstance(cell, float) else visible(str(cell))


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
