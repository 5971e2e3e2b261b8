"""Writes the pages that follow from the code: `python docs/generate.py`."""

import ast
import inspect
import re
import typing
from collections.abc import Iterable, Iterator
from enum import Enum, EnumType
from itertools import pairwise
from pathlib import Path

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dan_platform import cli
from dan_platform.config.endpoints import Classifier, Endpoint
from dan_platform.config.settings import Settings
from dan_platform.core.reasons import WORDING, Effect
from dan_platform.domain.errors import ExitCode
from dan_platform.tables import views

NOTICE = "This page is generated from the code."


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(header), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def docstrings_in(kind: type) -> dict[str, str]:
    """Those of the class's own attributes."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        (field.target if isinstance(field, ast.AnnAssign) else field.targets[0]).id: after.value.value
        for field, after in pairwise(body)
        if isinstance(field, ast.AnnAssign | ast.Assign) and isinstance(after, ast.Expr)
    }


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        f"{NOTICE} A command finds the study by `--home`, then `DAN_HOME`, then the current folder. Results go to"
        " standard output, and progress, warnings and the next step to standard error."
    )
    menu = typer.main.get_command(cli.app)
    for title, names in cli.Commands.panels.items():
        yield f"## {title}"
        for name in names:
            yield from _command(f"dan {name}", menu.get_command(None, name))
    yield "## Exit codes"
    yield table(
        ("Code", "Means"), ((str(ExitCode[name].value), said) for name, said in docstrings_in(ExitCode).items())
    )


def _command(path: str, command: typing.Any) -> Iterator[str]:
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = " ".join([path, *(each.metavar or each.name.upper() + "..." * (each.nargs < 0) for each in arguments)])
    options = [each for each in command.params if each not in arguments and each.name != "home"]
    yield f"### `{usage}`"
    yield " ".join((command.help or "").split())
    if options:
        yield table(("Option", "Meaning"), map(_option, options))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", inner)


def _option(option: typing.Any) -> tuple[str, str]:
    kind = option.type_descriptor.annotation
    choices = " | ".join(kind) if isinstance(kind, EnumType) else ""
    value = "" if option.is_flag else f" {option.metavar or choices or option.name.upper()}"
    default = f" The default is {option.default}." if option.default and not option.is_flag else ""
    return f"`{' / '.join([*option.opts, *option.secondary_opts])}{value}`", (option.help or "") + default


_SHARED = {Endpoint: "Keys of any model", Classifier: "Keys of a guard"}


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        f"{NOTICE} `dan.yaml` lies in the study, and the files that it names are relative to it. An unknown key is an"
        " error. A key with nothing after it takes its default, unless that would lift a limit or send text elsewhere."
    )
    for name, field in sorted(Settings.model_fields.items(), key=lambda item: item[0] not in Settings.__annotations__):
        kind = _section_in(field.annotation)
        yield f"## `{name}`"
        if typing.get_origin(field.annotation) is dict:
            yield "Each entry has a name, and these keys."
        yield from _section(kind)
    for kind, title in _SHARED.items():
        yield f"## {title}"
        yield table(("Key", "Default", "Meaning"), _keys(kind, "", ()))


def _section(kind: type[BaseModel]) -> Iterator[str]:
    yield table(("Key", "Default", "Meaning"), _keys(kind, "", ()))
    for shared, title in _SHARED.items():
        if issubclass(kind, shared):
            yield f"It also takes the [{title.lower()}](#{title.lower().replace(' ', '-')})."


def _section_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)


def _keys(kind: type[BaseModel], prefix: str, above: tuple[type, ...]) -> Iterator[tuple[str, str, str]]:
    """Less those that it shares with every model. A section that came before is not spelt out again."""
    owners = [each for each in kind.__mro__ if issubclass(each, BaseModel) and each is not BaseModel]
    owners = [each for each in reversed(owners) if each is kind or each not in _SHARED]
    meanings = {name: said for owner in owners for name, said in docstrings_in(owner).items()}
    names = dict.fromkeys(name for owner in owners for name in owner.__annotations__ if name in kind.model_fields)
    seen = [*above, *owners]
    for name in names:
        field, inner = kind.model_fields[name], _section_in(kind.model_fields[name].annotation)
        is_new = inner and inner not in seen
        keys = list(_keys(inner, f"{prefix}{name}.", tuple(seen))) if is_new else []
        if keys and not any(meaning for _, _, meaning in keys):  # such as the weights, which need no word each
            keys = [(key, default, meanings[name]) for key, default, _ in keys]
        else:
            yield f"`{prefix}{name}`", _default(field), meanings.get(name, "")
        yield from keys
        seen.append(inner)


def _default(field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if field.default_factory or value in (None, (), {}) or isinstance(value, BaseModel):
        return ""
    value = value.value if isinstance(value, Enum) else ", ".join(value) if isinstance(value, tuple) else value
    return str(value).lower() if isinstance(value, bool) else str(value)


_EFFECTS = {
    Effect.VOIDS: "Inconclusive: the evidence cannot be trusted",
    Effect.FAILS: "Fail",
    Effect.BLOCKS: "Inconclusive: evidence is lacking",
    Effect.WARNS: "Notes, which change no verdict",
}


def reasons() -> Iterator[str]:
    yield "# Reason codes"
    yield (
        f"{NOTICE} `dan gate --json` gives the code of each reason. The first of the next three sections that has one"
        " decides the verdict, and with none the release passes. [The gate](gate.md) explains the rule."
    )
    for effect, title in _EFFECTS.items():
        rows = []
        for code, (own, _, meaning, step) in WORDING.items():
            command = step and re.sub(r"\{(\w+)\}", lambda name: name[1].upper(), step.command)
            action = f"{step.action} `{command}`".removesuffix(" `edit dan.yaml`") if step else ""
            rows += [(f"`{code}`", meaning.format(families="some families"), action)] * (own is effect)
        yield f"## {title}"
        width = 3 if any(row[2] for row in rows) else 2
        yield table(("Code", "Means", "Next step")[:width], (row[:width] for row in rows))


def analysts_views() -> Iterator[str]:
    yield "# Views"
    yield (
        f"{NOTICE} `dan sql` queries these, and none holds hazardous text. Key columns are in bold, and a type with a"
        ' `?` may be null. `dan sql "show tables"` also lists the inner views and the stored facts that they rest on.'
    )
    for view in views.FOR_ANALYSTS:
        yield f"## {view.name}"
        yield view.description
        rows = (
            (
                f"**{column.name}**" if column.name in view.key else column.name,
                column.type.name + "?" * column.nullable,
                column.meaning,
            )
            for column in view.columns
        )
        yield table(("Column", "Type", "Meaning"), rows)


def pages() -> dict[str, str]:
    writers = {"commands": commands, "settings": settings, "reasons": reasons, "views": analysts_views}
    return {f"{name}.md": "\n\n".join(filter(None, write())) + "\n" for name, write in writers.items()}


if __name__ == "__main__":
    for name, page in pages().items():
        Path(__file__).with_name(name).write_text(page, encoding="utf-8")
