"""What comes back from people: a filled-in sheet, or an export of Label Studio."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dan_platform.readers.cells import as_text
from dan_platform.readers.decoding import open_data
from dan_platform.readers.formats import finish, read_rows
from dan_platform.readers.headers import Shape
from dan_platform.readers.json_text import json_values
from dan_platform.readers.read_report import ReadReport, guarded
from dan_platform.readers.records import ReadOptions

_Rows = list[tuple[str, dict[str, str]]]


def read_columns(path: Path, options: ReadOptions, required: Sequence[str], optional: Sequence[str] = ()) -> _Rows:
    """Each row's place and stripped cells. Every name asked for is a key; a blank or absent cell is ""."""
    fields = (*required, *optional)
    shape = Shape("rows", fields, tuple((name,) for name in required))

    def read(report: ReadReport) -> _Rows:
        rows = []
        for place, cells in read_rows(path, options, shape, report):
            with report.row(place):
                rows.append((place, {name: as_text(cells.get(name), name).strip() for name in fields}))
        finish(len(rows), shape, report)
        return rows

    return guarded(path, read)


def read_annotations(path: Path, options: ReadOptions, choice: str) -> _Rows | None:
    """A row for each annotation: its task's data, its `annotator`, and its answer to the named choice.

    The answer of a skipped annotation is blank. Returns None when the file is no such export.
    """
    if (options.file_format or path.suffix.lower().lstrip(".")) != "json":
        return None

    def read(report: ReadReport) -> _Rows | None:
        with open_data(path, options.encoding, report) as stream:
            documents = [each.value for each in json_values(stream.read(), report)]
        tasks: list[Any] = [task for doc in documents for task in (doc if isinstance(doc, list) else [doc])]
        if not tasks or not all(isinstance(task, dict) and isinstance(task.get("data"), dict) for task in tasks):
            return None
        return [
            (f"task {number}", _cells(task["data"], annotation, choice))
            for number, task in enumerate(tasks, start=1)
            for annotation in _newest_of_each_annotator(task.get("annotations") or [{}])
        ]

    return guarded(path, read)


def _newest_of_each_annotator(annotations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    in_order = sorted(annotations, key=lambda annotation: str(annotation.get("updated_at", "")))
    return list({_annotator(annotation): annotation for annotation in in_order}.values())


def _annotator(annotation: dict[str, Any]) -> str:
    user = annotation.get("completed_by")
    return str((user.get("id") or user.get("email") if isinstance(user, dict) else user) or "")


def _cells(data: dict[str, Any], annotation: dict[str, Any], choice: str) -> dict[str, str]:
    results = [] if annotation.get("was_cancelled") else annotation.get("result") or []
    answers = [
        str(answer)
        for result in results
        if result.get("from_name") == choice
        for answer in result["value"].get("choices", [])
    ]
    cells = {name: value.strip() for name, value in data.items() if isinstance(value, str)}
    return {"trial_id": "", **cells, "annotator": _annotator(annotation), choice: " ".join(answers)}
