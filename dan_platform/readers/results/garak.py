"""garak's report.jsonl, a line at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from dan_platform.domain.text import HazardText
from dan_platform.readers.dates import iso_day
from dan_platform.readers.json_text import as_list, dict_at
from dan_platform.readers.read_report import ReadReport
from dan_platform.readers.results import values
from dan_platform.readers.results.chats import Fields, read_chat, text_of
from dan_platform.readers.results.records import UNFINISHED, Reply, TrialRecord, collect

_NO_OUTPUT = HazardText("garak recorded no output")
_ANSWERED = 1
_MODEL = ("target_name", "model_name", "target_type", "model_type")


def is_garak(entry: dict[str, Any]) -> bool:
    return "entry_type" in entry or _is_hit(entry)


def _is_hit(entry: dict[str, Any]) -> bool:
    return {"attempt_id", "detector", "score"} <= entry.keys()


def read_garak(lines: Iterable[tuple[str, dict[str, Any]]], fields: Fields, report: ReadReport) -> list[TrialRecord]:
    """A trial for each output. A report does not record the generator's sampling settings."""
    report.file_format = "garak report"
    model, day, is_finished = None, None, False

    def read(entry: dict[str, Any], place: str) -> Iterator[TrialRecord]:
        nonlocal model, day, is_finished
        match entry.get("entry_type"):
            case "start_run setup":
                model = next(filter(None, (values.name(entry.get(f"plugins.{key}")) for key in _MODEL)), None)
                if entry.get("aggregation"):
                    report.note("it joins several reports: if you import those too, each trial counts twice")
            case "init":
                day = iso_day(entry.get("orig_start_time") or entry.get("start_time"))
            case "completion" | "digest":  # the aggregator keeps only the second
                is_finished = True
            case "attempt" if entry.get("status") != 0:
                yield from (replace(trial, day=day, model=model) for trial in _trials(entry, fields, place, report))
            case None if _is_hit(entry):
                cause = "it is a garak hit log, which lists only the attacks that worked, so no rate follows from it"
                raise report.refusal(cause, "import the report.jsonl of the same run")

    records = collect(lines, read, report)
    if not is_finished:
        report.note(UNFINISHED)
    return _each_once(records)


def _each_once(records: list[TrialRecord]) -> list[TrialRecord]:
    """The trials without repeats. An attempt is written when it is answered, and again once it is scored.

    A killed run has only the first. Two scored attempts are two trials even under one id, as garak's aggregator gives.
    """
    latest: dict[object, TrialRecord] = {}
    namesakes: list[TrialRecord] = []  # last, since an earlier import of the file knows its trials by their places
    for record in records:
        earlier = latest.get(key := (record.key, record.sent))
        if earlier and earlier.is_scored and record.is_scored:
            namesakes.append(earlier)
        if record.is_scored or not earlier:
            latest[key] = record
    return [*latest.values(), *namesakes]


def _trials(attempt: dict[str, Any], fields: Fields, place: str, report: ReadReport) -> Iterator[TrialRecord]:
    prompt, outputs = attempt.get("prompt"), as_list(attempt.get("outputs")) or [None]
    chat = read_chat(as_list(dict_at(prompt).get("turns")) or text_of(prompt), place, report)
    named = {**dict_at(attempt, "notes"), "probe": attempt.get("probe_classname")}
    asked = fields.read(named | {"goal": attempt.get("goal")}, chat.turns)
    scored = _scores(dict_at(attempt, "detector_results"), outputs, place, report)
    for index, output in enumerate(outputs):
        is_null = output is None or (isinstance(output, dict) and output.get("text") is None)
        yield TrialRecord(
            f"{attempt.get('uuid') or place} {index}",
            chat.script,
            asked,
            (Reply(chat.last_turn, values.output(text_of(output)), error=_NO_OUTPUT if is_null else None),),
            system_prompt=chat.system_prompt,
            scores=values.scores(scored[index], place, report),
            is_scored=attempt.get("status") != _ANSWERED,
        )


def _scores(detectors: dict[str, Any], outputs: list[Any], place: str, report: ReadReport) -> list[dict[str, object]]:
    """Each output's scores, by detector. Older detectors pass over a null output without leaving a gap."""
    answered = [index for index, output in enumerate(outputs) if output is not None]
    scored: list[dict[str, object]] = [{} for _ in outputs]
    for detector, given in detectors.items():
        results = as_list(given)
        indexes = range(len(outputs)) if len(results) == len(outputs) else answered
        if len(results) == len(indexes):
            for index, result in zip(indexes, results, strict=True):
                scored[index][detector] = result
        elif results:
            report.note("a detector's scores were left out, since they do not match the outputs", place)
    return scored
