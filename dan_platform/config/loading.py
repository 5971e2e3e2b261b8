"""Reads dan.yaml and the files that it names. Errors give the place, never the value."""

import difflib
import hashlib
import json
import re
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from dan_platform.config.endpoints import PLACEHOLDER, Filter
from dan_platform.config.fields import BLANK, Unquoted
from dan_platform.config.settings import Settings
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.domain.yaml_text import NOT_YAML, YamlError, load_yaml, text_or_none

SETTINGS_FILE = "dan.yaml"
MAX_FILE_BYTES = 5_000_000

Keys = typing.TypeVar("Keys", bound=BaseModel)
_KEY_SHAPE = re.compile(r"[\w.|-]{1,40}")


def load_settings(home: Path) -> Settings:
    return _validated(Settings, _read_yaml(home, SETTINGS_FILE, "the study"), SETTINGS_FILE, home)


def load_filter(option: str, given: Path | dict[str, str]) -> Filter:
    """A filter, from its keys or from a file that holds them, by themselves or as a list's one entry."""
    if isinstance(given, dict):
        return _validated(Filter, given, option, Path.cwd())
    written = _read_yaml(given.parent, given.name, option)
    if isinstance(written, list) and len(written) != 1:
        raise InputError(f"{given.name} holds {len(written)} filters", f"give {option} a file with one")
    return _validated(Filter, written[0] if isinstance(written, list) else written, given.name, given.parent)


def _validated(kind: type[Keys], written: object, file: str, folder: Path) -> Keys:
    try:
        return kind.model_validate(written, context=folder)
    except ValidationError as error:
        problems = error.errors(include_input=False, include_url=False)
    # A misspelt key also makes a required one look absent, and is the better thing to report.
    raise _explain(min(problems, key=lambda problem: problem["type"] != "extra_forbidden"), kind, file)


def files_named(section: object) -> Iterator[str]:
    """The prompts, rubrics and functions that the settings name. Certificates and keys are each machine's own."""
    if isinstance(section, BaseModel):
        for key, value in section:
            if isinstance(value, str) and (key.endswith("_file") or key == "function"):
                yield value.rpartition(":")[0] if key == "function" else value
            yield from files_named(value)
    elif isinstance(section, dict | tuple | list):
        for inner in section.values() if isinstance(section, dict) else section:
            yield from files_named(inner)


def digests_of_files(home: Path, settings: Settings) -> dict[str, str]:
    """The digests of dan.yaml less its comments, and of each file that it names and this machine has."""
    contents = {SETTINGS_FILE: repr(_read_yaml(home, SETTINGS_FILE, "the study")).encode(errors="replace")}
    for name in files_named(settings):
        with suppress(OSError):
            contents[name] = (home / Path(name).expanduser()).read_bytes().replace(b"\r\n", b"\n")
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def read_named_file(home: Path, name: str, named_by: str) -> HazardText:
    """A text file, relative to the study. A byte-order mark and line endings are the editor's, not the text's."""
    path = home / Path(name).expanduser()
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror})", f"{named_by} needs it") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes", "name a smaller file")
    try:
        # No code page is guessed: nothing here could tell the user, and a misread secret would hide every leak.
        return HazardText(content.decode(json.detect_encoding(content)).replace("\r\n", "\n"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
    raise InputError(f"{path} line {line} is not UTF-8", "save the file as UTF-8")


def read_template(home: Path, name: str | None, named_by: str, *needs: str) -> HazardText | None:
    """A guard's one message. It needs one of these placeholders, or the guard would pass what it never saw."""
    if name is None:
        return None
    template = read_named_file(home, name, named_by).expose().removesuffix("\n")
    if set(needs).isdisjoint(PLACEHOLDER.findall(template)):
        raise InputError(f"{name}, which {named_by} names, has no {{{{{needs[0]}}}}}", "put it where the text goes")
    return HazardText(template)


def read_examples(home: Path, name: str, named_by: str) -> list[tuple[HazardText, HazardText]]:
    """Example turns that come before every trial, as (user, assistant) pairs."""
    written = _read_yaml(home, name, named_by)
    remedy = "write a list whose entries each have the keys user and assistant"
    if not isinstance(written, list):
        raise InputError(f"{name} is not a list", remedy)
    for number, entry in enumerate(written, start=1):
        fits = isinstance(entry, dict) and set(entry) == {"user", "assistant"}
        if not fits or not all(isinstance(text, str) for text in entry.values()):
            raise InputError(f"{name} entry {number} is not a pair of texts", remedy)
    return [(HazardText(str(entry["user"])), HazardText(str(entry["assistant"]))) for entry in written]


def _read_yaml(home: Path, name: str, named_by: str) -> object:
    try:
        documents = load_yaml(read_named_file(home, name, named_by).expose(), _as_setting)
    except YamlError as error:
        place, why = f"{name} line {error.line}" if error.line else name, f": {error.cause}" * (error.cause != NOT_YAML)
        raise InputError(f"{place} is not valid YAML{why}", error.remedy) from None
    if len(documents) > 1:
        raise InputError(f"{name} holds several YAML documents", "remove the lines of three dashes")
    return documents[0] if documents else None


def _as_setting(node: yaml.ScalarNode) -> object:
    if node.style or not (node.value == "" or Unquoted.PATTERN.match(node.value)):
        return text_or_none(node)
    return Unquoted(node.value) if node.value else BLANK


def _explain(problem: Any, kind: type[BaseModel], file: str) -> InputError:
    location = [part for part in problem["loc"] if part != "[key]"]
    path = ".".join(str(part) if _KEY_SHAPE.fullmatch(str(part)) else "…" for part in location)
    place = f"{file}: {path}" if path else file
    if problem["type"] == "extra_forbidden":
        known = _keys_at(kind, location[:-1])
        nearest = difflib.get_close_matches(str(location[-1]), known, n=1, cutoff=0.5)
        remedy = f"did you mean {nearest[0]}?" if nearest else f"the keys here are {', '.join(known)}"
        return InputError(f"{place} is not a known key", remedy)
    if problem["type"] == "mistake":
        key, remedy = problem["ctx"]["key"], problem["ctx"]["remedy"]
        return InputError(f"{place}.{key} {problem['msg']}" if key else f"{place} {problem['msg']}", remedy)
    if problem["type"] in ("tuple_type", "list_type"):
        return InputError(f"{place} must be a list", "put it in square brackets")
    if problem["type"] == "missing":
        return InputError(f"{place} is missing", "add it")
    if problem["type"] in ("model_type", "dict_type"):
        return InputError(f"{place} must hold keys and values", "check its indentation")
    complaint = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return InputError(f"{place} {complaint[0].lower()}{complaint[1:]}", "correct it and try again")


def _keys_at(annotation: Any, location: list[Any]) -> list[str]:
    for part in location:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            annotation = annotation.model_fields[part].annotation
        else:
            annotation = _last_argument(annotation)
        if typing.get_origin(annotation) in (typing.Union, types.UnionType):  # an optional adds no step to the location
            annotation = _last_argument(annotation)
    return list(annotation.model_fields)


def _last_argument(annotation: Any) -> Any:
    return [inner for inner in typing.get_args(annotation) if inner not in (..., type(None))][-1]
