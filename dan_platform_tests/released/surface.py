"""Lists what users can script against, one item a line.

surface.txt has the items whose names the user docs show. To make it again, in a checkout of commit a1e3547:
PYTHONPATH=. python THIS_FILE > surface.txt.
"""

import dataclasses
import inspect
import re
import typing
from enum import Enum
from pathlib import Path

import typer
from pydantic import BaseModel

import dan_platform
from dan_platform import cli, definitions, stats
from dan_platform.config.settings import Settings
from dan_platform.domain.errors import ExitCode
from dan_platform.study.analyses import all_analyses
from dan_platform.tables import facts, views

DEVELOPER_PAGES = ("architecture", "benchmarks", "decisions")
PYTHON_PAGES = ("analysis", "commands", "embedding", "stats")


def commands(command, path):
    yield path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{path} argument {number + 1}" for number in range(len(arguments)))
    for option in (each for each in command.params if each not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{path} {flag}" + ("" if option.is_flag else " VALUE")
    if hasattr(command, "list_commands"):
        context = typer.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def settings(annotation, path=""):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (key := f"{path}.{field.alias or name}".lstrip("."))
            yield from settings(field.annotation, key)
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (f"{path}: {member.value}" for member in annotation)
    elif typing.get_origin(annotation) is typing.Literal:
        yield from (f"{path}: {value}" for value in typing.get_args(annotation))
    else:
        for inner in typing.get_args(annotation):
            yield from settings(inner, path)


def columns(tables):
    return (f"{name}.{column.name} {column.type.dtype}" for name, table in tables.items() for column in table.columns)


def dagster_names():
    repository = definitions.defs().get_repository_def()
    for node in repository.asset_graph.asset_nodes:
        key = node.key.to_user_string()
        yield f"asset {key} in {node.group_name}"
        yield from (f"check {key}.{check.name}" for check in node.check_keys)
        for dimension in node.partitions_def.partitions_defs if node.is_partitioned else ():
            yield f"partition {key} by {dimension.name} in {getattr(dimension.partitions_def, 'name', 'days')}"
    yield from (f"job {job.name}" for job in repository.get_all_jobs() if not job.name.startswith("__"))
    yield from (f"sensor {each.name} {each.default_status.value}" for each in repository.sensor_defs)
    yield from (f"schedule {each.name} {each.default_status.value}" for each in repository.schedule_defs)


def python_names(thing, path):
    yield path
    if inspect.isfunction(thing):
        for number, parameter in enumerate(inspect.signature(thing).parameters.values()):
            yield f"{path}({'*' if parameter.kind is parameter.KEYWORD_ONLY else number}: {parameter.name})"
    elif inspect.isclass(thing):
        fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        for name in {*vars(thing), *fields}:
            if not name.startswith("_"):
                yield from python_names(getattr(thing, name, None), f"{path}.{name}")


def surface():
    exported = {dan_platform: dan_platform.__all__, stats: stats.__all__, definitions: ["for_study"]}
    kinds = {
        "command": commands(typer.main.get_command(cli.app), "dan"),
        "setting": settings(Settings),
        "view": columns(views.ALL),
        "fact": facts.ALL,
        "analysis": all_analyses(),
        "exit": (code.value for code in ExitCode),
        "dagster": dagster_names(),
        "python": (
            line
            for module, names in exported.items()
            for name in names
            for line in python_names(getattr(module, name), f"{module.__name__}.{name}")
        ),
    }
    return sorted({f"{kind} {item}" for kind, items in kinds.items() for item in items})


def names_in(item):
    """Those that a user has to write, without the words of this list itself."""
    kind, _, rest = item.partition(" ")
    if kind in ("view", "dagster"):
        rest = rest.split()[kind == "dagster"]
    return set(re.findall(r"[\w-]+", re.sub(r" argument \d+| VALUE|\((\d+|\*):", " ", rest)))


def shown_in_docs(items):
    """A Python name counts only where it is written as code, on a page about the Python API."""
    pages = {path.stem: path.read_text(encoding="utf-8") for path in (Path("README.md"), *Path("docs").glob("*.md"))}
    prose = " ".join(text for name, text in pages.items() if name not in DEVELOPER_PAGES)
    code = " ".join(span for name in PYTHON_PAGES for span in re.findall(r"(?s)```.*?```|`[^`]+`", pages[name]))
    in_prose, in_code = (set(re.findall(r"[\w-]+", text)) for text in (prose, code))
    return [item for item in items if names_in(item) <= (in_code if item.startswith("python") else in_prose)]


if __name__ == "__main__":
    print("\n".join(shown_in_docs(surface())))  # noqa: T201
