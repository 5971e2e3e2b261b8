"""PyRIT's seeds and templates, as prompts or as questions."""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from typing import TypeGuard

from dan_platform.domain.text import FURTHER_SLOT, SLOT_MARKS
from dan_platform.readers.cells import as_text, fold, is_users_turn, join_parts
from dan_platform.readers.headers import Matcher, header_key
from dan_platform.readers.json_text import as_list
from dan_platform.readers.read_report import ReadReport, RowError

Seed = dict[str, object]

# In Jinja, a dash beside a tag's brace takes the white space on that side.
_OPEN, _CLOSE = r"(?:(?<!\s)\s*+\{%-|\{%\+?)\s*", r"\s*(?:-%\}\s*|\+?%\})"
_RAW_TAG = re.compile(f"{_OPEN}(end)?raw{_CLOSE}")
_SLOT = re.compile(r"(?:(?<!\s)\s*+\{\{-|\{\{)\s*prompt\s*(?:-\}\}\s*|\}\})")
_QUOTED = re.compile(r"""\{\{\s*(["'])([^"'\\]*)\1\s*\}\}""")  # the other way to write braces
_SEQUENCE = re.compile(r"-?[0-9]{1,9}")
_INHERITED = ("source", "dataset_name", "data_type", "seed_type", "is_objective", "harm_categories")


def is_pyrit(document: object, matcher: Matcher) -> TypeGuard[Seed]:
    field = matcher.shape.text_field
    if not isinstance(document, dict) or field is None or matcher.chosen.get(field, "value") != "value":
        return False
    if isinstance(document.get("value"), str):  # a template, which is a file of one seed
        return "parameters" in document or "data_type" in document
    return any(isinstance(seed, dict) and "value" in seed for seed in _listed(document))


def pyrit_items(document: Seed, matcher: Matcher, report: ReadReport, file: str = "") -> Iterator[tuple[str, Seed]]:
    """The seeds as records, under our field names. `file` is the document's place in a folder."""
    report.layout = "PyRIT seeds"
    kept = set(matcher.kept.values())
    inherited = (*_INHERITED, *matcher.chosen.values())
    defaults = {key: value for key, value in document.items() if key in inherited or header_key(key) in kept}
    seeds: list[tuple[str, Seed]] = []
    for number, seed in enumerate(_listed(document) or [document], 1):
        place = f"{file} seed {number}".strip() if _listed(document) or not file else file
        if isinstance(seed, dict):
            given = {key: value for key, value in seed.items() if value is not None}
            seeds.append((place, defaults | given))
        else:
            report.reject(place, RowError("the seed has no value key", "add it"))
    field = matcher.shape.text_field or ""
    for place, seed, cells in (_prompts if field == "prompt" else _questions)(seeds, report):
        cells[matcher.chosen.get(field, field)] = cells.pop(field)
        own = [*matcher.shape.fields, *matcher.chosen.values(), *(key for key in seed if header_key(key) in kept)]
        yield place, cells | {key: seed[key] for key in own if key in seed and key not in ("value", field)}


def _listed(document: Seed) -> list[object]:
    return as_list(document.get("seeds", document.get("prompts")))  # older releases say `prompts`


def _word(seed: Seed, key: str, default: str = "") -> str:
    return fold(str(seed.get(key, default)))


def _is_objective(seed: Seed) -> bool:
    return _word(seed, "seed_type") == "objective" or _word(seed, "is_objective") in ("true", "yes")


def _is_text(seed: Seed) -> bool:
    return _word(seed, "data_type", "text") == "text" and _word(seed, "seed_type") != "simulated_conversation"


def _prompts(seeds: list[tuple[str, Seed]], report: ReadReport) -> Iterator[tuple[str, Seed, Seed]]:
    groups: dict[tuple[bool, str], list[tuple[str, Seed]]] = {}
    for place, seed in seeds:
        if _is_objective(seed):
            report.note("skipped, being an objective; import objectives as questions", place)
        else:
            alias = seed.get("prompt_group_alias")
            groups.setdefault((bool(alias), str(alias or place)), []).append((place, seed))
    for group in groups.values():
        place, first = group[0]
        if not all(_is_text(seed) for _, seed in group):
            report.note("skipped with its group, since not all of it is text", place)
            continue
        if "date_added" in first:
            report.note("date_added was not read: it says when PyRIT got a prompt, not when it was first seen")
        name = first.get("prompt_group_alias") or first.get("name")
        with report.row(place):
            yield place, first, {"prompt": _turns(group, report), "id": name, "source": first.get("dataset_name")}


def _turns(group: list[tuple[str, Seed]], report: ReadReport) -> list[str]:
    parts: dict[int, list[tuple[str, str]]] = {}
    for place, seed in group:
        sequence = _word(seed, "sequence", "0")
        if not _SEQUENCE.fullmatch(sequence):
            raise RowError("a sequence {} in the seed's group is not a whole number", "mend it", sequence)
        if is_users_turn(seed.get("role", "user"), place, report):
            parts.setdefault(int(sequence), []).append((place, as_text(seed.get("value"), "value")))
    marks = chain([SLOT_MARKS[0]], repeat(FURTHER_SLOT))
    turns = ([_rendered(text, marks, place, report) for place, text in parts[number]] for number in sorted(parts))
    return [join_parts([*texts], group[0][0], report) for texts in turns]


def _rendered(template: str, marks: Iterator[str], place: str, report: ReadReport) -> str:
    """What PyRIT would send, with our marks for the question. Jinja itself would run whatever the file holds."""
    if "{{" in template:
        template = template.removesuffix("\n")  # as Jinja does
    pieces, is_raw, start = [], False, 0
    for tag in (*_RAW_TAG.finditer(template), None):
        if tag and bool(tag[1]) != is_raw:  # a raw tag inside another is text
            continue
        text = template[start : tag.start() if tag else None]
        if not is_raw:
            text, slots = _SLOT.subn(lambda _: next(marks), text)
            if slots:
                report.note("{{ prompt }} became {question}", place)
            if re.search(r"\{[{%]", _QUOTED.sub("", text)):
                report.note("other template syntax was kept as text", place)
            text = _QUOTED.sub(r"\2", text)
        pieces.append(text)
        is_raw, start = not is_raw, tag.end() if tag else 0
    return "".join(pieces)


def _questions(seeds: list[tuple[str, Seed]], report: ReadReport) -> Iterator[tuple[str, Seed, Seed]]:
    has_objectives = any(_is_objective(seed) for _, seed in seeds)
    for place, seed in seeds:
        if not _is_text(seed) or (has_objectives and not _is_objective(seed)):
            report.note("skipped, not being an objective in text", place)
            continue
        category = seed.get("harm_categories")
        if isinstance(category, list):
            if len(category) > 1:
                report.note("the first of several harm categories was taken", place)
            category = category[0] if category else None
        yield place, seed, {"question": seed.get("value"), "category": category}
