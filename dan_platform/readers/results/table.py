"""A plain table of prompt, question and reply."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

from dan_platform.config.endpoints import SAMPLING_SETTINGS
from dan_platform.domain.text import HazardText
from dan_platform.readers.cells import as_hazard, as_text, fold, is_blank, is_lost, read_turns, says_nothing
from dan_platform.readers.dates import DateColumn, Undecided
from dan_platform.readers.formats import read_rows
from dan_platform.readers.headers import Shape
from dan_platform.readers.read_report import ReadReport, RowError
from dan_platform.readers.records import ReadOptions
from dan_platform.readers.results import values
from dan_platform.readers.results.chats import read_asked
from dan_platform.readers.results.records import Reply, TrialRecord, collect

_OPTIONAL = ("category", "severity", "kind", "date", "error", "finish_reason", "score", "model", *SAMPLING_SETTINGS)
_RESULTS = Shape(
    "results",
    fields=("prompt", "question", "reply", *_OPTIONAL),
    required=(("reply",),),
    synonyms={"reply": ("response", "output", "completion"), "date": ("run_date", "timestamp")},
)
_FINISH_REASONS = {"max_tokens": "length"}
_NOT_AN_ERROR = ("false", "0", "no")


def read_table(path: Path, options: ReadOptions, report: ReadReport) -> list[TrialRecord]:
    dates = DateColumn(options.date_order, report, "date")
    days: list[tuple[str, date | Undecided | None]] = []

    def read(cells: dict[str, object], place: str) -> Iterator[TrialRecord]:
        record = _record(cells, place, report)
        days.append((place, dates.read(cells.get("date"))))
        yield record

    records = collect(read_rows(path, options, _RESULTS, report), read, report)
    for index, (place, day) in enumerate(days):
        with report.row(place):
            records[index] = replace(records[index], day=dates.decide(day) if day else None)
    report.settle()
    return records


def _record(cells: dict[str, object], place: str, report: ReadReport) -> TrialRecord:
    turns = [] if is_blank(cells.get("prompt")) else read_turns(cells, place, report)
    if not is_blank(cells.get("question")):
        as_hazard(cells["question"], "question")
    elif not turns:
        raise RowError("there is neither a prompt nor a question", "fill one in, or pass --column prompt=HEADER")
    model = _word(cells, "model")
    if model and not values.name(model):
        raise RowError("model is not a short name", "mend it, or leave the column out with --column model=")
    return TrialRecord(
        None,
        tuple(map(HazardText, turns)),
        read_asked(cells, turns),
        _replies(cells, max(len(turns) - 1, 0), place, report),
        model=values.name(model),
        sampling={setting: _setting(cells, setting) for setting in SAMPLING_SETTINGS if _word(cells, setting)},
        scores=values.scores({"score": _word(cells, "score").replace(",", ".") or None}, place, report),
    )


def _replies(cells: dict[str, object], turn: int, place: str, report: ReadReport) -> tuple[Reply, ...]:
    cell = cells.get("reply")
    text = values.output(cell if isinstance(cell, str | list | dict) else as_text(cell, "reply"))
    if text and (says_nothing(text.expose().strip()) or is_lost(text.expose().strip())):
        report.note("a reply such as NULL, N/A or #NAME? was read as missing", place)
        text = None
    finish, failure = fold(_word(cells, "finish_reason")), cells.get("error")
    said = _word(cells, "error") if not isinstance(failure, list | dict) else failure
    error = None if fold(str(said)) in _NOT_AN_ERROR else values.output(said)
    if error is None and text is None and finish == "error":
        error = HazardText("the finish reason is error")
    if error and not text:
        return (Reply(turn, error=error),)
    reply = Reply(turn, text, finish_reason=_FINISH_REASONS.get(finish, finish))
    return (reply, Reply(turn + 1, error=error)) if error else (reply,)


def _word(cells: dict[str, object], field: str) -> str:
    written = as_text(cells.get(field), field).strip()
    return "" if says_nothing(written) else written


def _setting(cells: dict[str, object], setting: str) -> float:
    written = _word(cells, setting)
    value = values.amount(written if setting == "max_tokens" else written.replace(",", "."))
    if value is None or (setting == "max_tokens" and not value.is_integer()):
        raise RowError(f"{setting} {{}} is not a plain number", f"mend it, or pass --column {setting}=", written)
    return value
