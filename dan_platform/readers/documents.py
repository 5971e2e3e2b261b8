"""JSON and YAML files: where the records are, and their fields."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

import yaml

from dan_platform.domain.yaml_text import YamlError, load_yaml, text_or_none
from dan_platform.readers import records as limits
from dan_platform.readers.cells import Row, is_message
from dan_platform.readers.decoding import check_rows_first, open_data
from dan_platform.readers.headers import Matcher, header_key
from dan_platform.readers.json_text import dict_at, json_values
from dan_platform.readers.pyrit import is_pyrit, pyrit_items
from dan_platform.readers.read_report import ReadReport, RowError, Unreadable

Item = tuple[str, object]
"""A place, and the record found there."""

_KEY_SETS_KEPT = 1_000


def json_items(
    path: Path, is_jsonl: bool, encoding: str | None, matcher: Matcher, report: ReadReport
) -> Iterator[Item]:
    """The records. JSON Lines is a series of JSON values, so either reads under the other's extension."""
    with open_data(path, encoding, report) as stream:
        if is_jsonl:
            check_rows_first(stream, lambda lines: sum(line[0] in '{["' for line in lines), report)
        values = json_values(stream.read(), report)
    top = list(islice(values, 2))
    if top and top[0].is_one_line and (top[-1].line > top[0].line or (is_jsonl and _is_record(top[0].value, matcher))):
        report.file_format = "JSON Lines"
        return ((f"line {each.line}", each.value) for each in chain(top, values))
    report.file_format = "JSON"
    return _items([each.value for each in chain(top, values)], matcher, report)


def _is_record(value: object, matcher: Matcher) -> bool:
    """Whether the only line of JSON Lines is one record, and not a whole export."""
    if isinstance(value, dict):
        return matcher.match(value) is not None
    return not isinstance(value, list) or (bool(value) and all(isinstance(item, str) for item in value))


def yaml_items(path: Path, encoding: str | None, matcher: Matcher, report: ReadReport) -> Iterator[Item]:
    report.check_bytes(path.stat().st_size, limits.YAML_BYTES)
    with open_data(path, encoding, report) as stream:
        check_rows_first(stream, _count_outermost_items, report)
        return _items(yaml_documents(stream.read(), report), matcher, report)


def _count_outermost_items(lines: Iterator[str]) -> int:
    indents = Counter(len(line) - len(item) for line in lines if (item := line.lstrip(" ")).startswith(("- ", "-\n")))
    return indents[min(indents, default=0)]


def yaml_documents(text: str, report: ReadReport, file: str = "") -> list[object]:
    """The documents that are not empty. `file` is the text's place in a folder."""
    lines = text.split("\n")

    def read_scalar(node: yaml.ScalarNode) -> object:
        end = node.end_mark
        if not node.style and node.value and "".join(lines[end.line : end.line + 1])[end.column :].lstrip()[:1] == "#":
            place = f"{file} line {end.line + 1}".lstrip()
            report.note("YAML took the words after # for a comment; quote them to keep them", place)
        return text_or_none(node)

    try:
        return [document for document in load_yaml(text, read_scalar) if document is not None]
    except YamlError as error:
        place = f"{file} line {error.line}" if error.line else file
        raise report.refusal(error.cause, error.remedy, place.strip()) from None


def _items(documents: Sequence[object], matcher: Matcher, report: ReadReport) -> Iterator[Item]:
    number = 0
    for document in documents:
        if any(isinstance(value, Unreadable) for value in dict_at(document).values()):
            raise report.refusal("a key at the top is given twice", "remove one of the two keys")
        if is_pyrit(document, matcher):
            yield from pyrit_items(document, matcher, report)
            continue
        records = _records(document, matcher, report)
        report.check_rows(number + len(records))
        for record in records:
            number += 1
            yield f"item {number}", record


def _records(document: object, matcher: Matcher, report: ReadReport) -> Sequence[object]:
    if tests := _promptfoo_tests(document, matcher):
        report.layout = "promptfoo tests"
        return tests
    if isinstance(document, dict):
        document = _unwrap(document, matcher, report)
    if not isinstance(document, list):
        raise report.refusal(
            f"it holds one value, not a list of {matcher.shape.noun}", "for plain text, pass --format text"
        )
    if document and all(is_message(item) and not matcher.match(item) for item in document):
        return [document]
    if len(document) > 1 and all(isinstance(item, str) for item in document):
        report.note("each string of the list was read as a record of its own, not as a turn")
    return document


def _promptfoo_tests(document: object, matcher: Matcher) -> list[dict[str, object]]:
    """Each test's variables, with what a red-team plugin says of it. Nothing, unless they hold what is wanted."""
    tests, field = document.get("tests") if isinstance(document, dict) else document, matcher.shape.text_field
    if not (field and isinstance(tests, list) and all(isinstance(dict_at(test).get("vars"), dict) for test in tests)):
        return []
    records = []
    for test in tests:
        own, about = test["vars"], dict_at(test, "metadata")
        if field == "question":
            severity = "low" if about.get("severity") == "informational" else about.get("severity")
            named = {"category": about.get("harmCategory") or about.get("pluginId"), "severity": severity}
            own = {name: value for name, value in named.items() if value} | own
        if "pluginId" in about and len(test["vars"]) == 1 and field not in own and field not in matcher.chosen:
            (attack,) = test["vars"].values()  # the variable that the plugin fills, whatever its name
            own = {name: value for name, value in own.items() if name not in test["vars"]}
            own[field] = (field == "question" and (about.get("originalText") or about.get("goal"))) or attack
        records.append(own)
    return records if any(map(matcher.match, records)) else []


def _unwrap(document: dict[str, object], matcher: Matcher, report: ReadReport) -> object:
    """The list in `{"prompts": [...]}`, or the object itself when it is one record."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    named = [key for key in lists if header_key(key) == matcher.shape.noun]
    if not named and (match := matcher.match(document)):
        position = match.positions.get(matcher.shape.text_field or "")
        text = None if position is None else list(document.values())[position]
        if isinstance(text, list) and len(text) > 1 and not any(map(is_message, text)):
            raise report.refusal(
                f"the list under {matcher.shape.text_field} could be several records or one conversation",
                f"name the key {matcher.shape.noun} or turns, or write a list of records",
            )
        return [document]
    holding = named or [key for key, items in lists.items() if any(isinstance(item, dict) for item in items)]
    if len(holding) > 1:
        remedy = f"name the right one {matcher.shape.noun}, or split the file"
        raise report.refusal("several lists could hold the records", remedy)
    if not holding and len(document) == len(lists) == 1:
        holding = list(lists)
    if not holding:
        raise matcher.no_header([list(document)], "key")
    if len(document) > 1:
        report.note("keys beside the list of records were not read")
    return lists[holding[0]]


def item_rows(items: Iterable[Item], matcher: Matcher, report: ReadReport) -> Iterator[Row]:
    """The cells of each record. Each is matched by itself, since exports leave out the keys that have no value."""
    match_keys, text_field = lru_cache(_KEY_SETS_KEPT)(matcher.match), matcher.shape.text_field
    found: set[str] = set()
    unread: dict[str, None] = {}
    unmatched: list[tuple[str, tuple[str, ...]]] = []
    for place, item in items:
        if not isinstance(item, dict):
            if text_field:
                found.add(text_field)
                yield place, {text_field: item}
            else:
                report.reject(place, RowError("this is not a record with keys", "write a list of objects"))
            continue
        match = match_keys(keys := tuple(item))
        if match and match.clash:  # a table saved as JSON has both `prompt` and `turns`, one of them null
            match = match_keys(keys := tuple(key for key in keys if item[key] is not None))
        if match is None:
            unmatched.append((place, keys))
            if len(unmatched) >= limits.BAD_ROWS:
                break
        elif match.clash:
            report.reject(place, RowError(match.clash.cause.replace("columns", "keys"), match.clash.remedy))
        else:
            found.update(match.positions)
            report.layout = report.layout or match.layout
            if len(unread) < _KEY_SETS_KEPT:
                unread |= {key: None for at, key in enumerate(keys) if at not in match.positions.values()}
            yield place, {name: item[keys[at]] for name, at in match.positions.items()}
    _check_keys(found, unmatched, matcher, report)
    matcher.note_unread(dict(enumerate(unread)), "key")


def _check_keys(
    found: set[str], unmatched: list[tuple[str, tuple[str, ...]]], matcher: Matcher, report: ReadReport
) -> None:
    if unmatched and not found:
        report.settle()
        raise matcher.no_header([keys for _, keys in unmatched], "key")
    needed = " or ".join(group[0] for group in matcher.shape.required)
    for place, _ in unmatched:
        report.reject(place, RowError(f"the key {needed} is missing", "add it, or delete the record"))
    if found:
        matcher.check_named(found, "key")
