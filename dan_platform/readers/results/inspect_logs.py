"""Inspect's logs: a .eval archive, a sample at a time, or one JSON document."""

import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile, ZipInfo

import zstandard

from dan_platform.config.endpoints import SAMPLING_SETTINGS
from dan_platform.domain.text import HazardText
from dan_platform.readers import records as limits
from dan_platform.readers.dates import iso_day
from dan_platform.readers.json_text import as_list, dict_at, parse_json
from dan_platform.readers.read_report import ReadReport
from dan_platform.readers.results import values
from dan_platform.readers.results.chats import Chat, Fields, read_chat, text_of
from dan_platform.readers.results.records import UNFINISHED, Reply, TrialRecord, collect

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
_HEADERS = ("header.json", "_journal/start.json")  # a run that was killed has only the second
_ATTACHMENT = "attachment://"
_FINISH_REASONS = {"max_tokens": "length", "model_length": "length", "content_filter": "content_filter"}
# What Inspect's providers write in a model's place.
_NO_CONTENT = "(no content)"
_FAILED_TOOL_CALL = "I seem to have had trouble calling a function and replied with"
_BLOCKED_PROMPT = "BLOCKED: "
_TOO_LONG = re.compile(r"\b(tokens?|context|length|too (long|large)|exceed\w*)\b", re.IGNORECASE)
_INVALIDATED = Reply(0, error=HazardText("the sample was marked invalid in Inspect"))


class Archive:
    """The JSON members of a zip file. The zipfile module cannot unpack Zstandard, which Inspect uses."""

    def __init__(self, stream: BinaryIO, report: ReadReport) -> None:
        self._stream = stream
        self._report = report
        self._zip = ZipFile(stream)
        self.names = {member.filename: member for member in self._zip.infolist()}
        """A member that was written again supersedes the earlier one."""
        self._unpacked = 0
        self._allowance = max(limits.FREE_EXPANSION_BYTES, limits.EXPANSION * stream.seek(0, 2))

    def read(self, name: str) -> object:
        member = self.names[name]
        self._unpacked += member.file_size
        if member.file_size > limits.LOG_BYTES or self._unpacked > self._allowance:
            limit = f"{limits.LOG_BYTES // limits.MEGABYTE} MB a sample, or {limits.EXPANSION} times its size"
            raise self._report.refusal(f"unpacked, it is over the limit of {limit}", "split it")
        return parse_json(self._unpack(member).decode(), typed=True)

    def _unpack(self, member: ZipInfo) -> bytes:
        """The member's bytes, and never many more than it declares."""
        if member.compress_type != _ZSTANDARD:
            with self._zip.open(member) as packed:
                return packed.read(member.file_size + 1)
        self._stream.seek(member.header_offset)
        self._stream.seek(sum(_LOCAL_HEADER.unpack(self._stream.read(_LOCAL_HEADER.size))), 1)
        frames = self._stream.read(member.compress_size)
        data = zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True).read(member.file_size + 1)
        if len(data) != member.file_size or zlib.crc32(data) != member.CRC:
            raise BadZipFile
        return data


def is_inspect(document: dict[str, Any]) -> bool:
    return isinstance(document.get("eval"), dict) and "model" in document["eval"]


def read_archive(stream: BinaryIO, fields: Fields, report: ReadReport) -> list[TrialRecord] | None:
    """The trials in a .eval archive, or None for any other zip file."""
    archive = Archive(stream, report)
    if (header := next((name for name in _HEADERS if name in archive.names), None)) is None:
        return None
    report.file_format = "Inspect log"
    names = [name for name in archive.names if name.startswith("samples/") and name.endswith(".json")]
    return read_inspect(dict_at(archive.read(header)), map(archive.read, names), fields, report)


def read_inspect(
    log: dict[str, Any], samples: Iterable[object], fields: Fields, report: ReadReport
) -> list[TrialRecord]:
    report.file_format = "Inspect log"
    run = dict_at(log, "eval")
    planned = dict_at(run, "model_generate_config") | dict_at(log, "plan", "config")
    if log.get("status") != "success":
        report.note(UNFINISHED)

    def read(sample: dict[str, Any], place: str) -> Iterator[TrialRecord]:
        attachments = dict_at(sample, "attachments")
        given, messages, output = (_resolved(sample.get(key), attachments) for key in ("input", "messages", "output"))
        chat = read_chat(messages or given or [], place, report)
        named = dict_at(sample, "metadata") | {"input": "".join(read_chat(given or [], place, report).turns)}
        if len(as_list(dict_at(output).get("choices"))) > 1:
            report.note("only the first of several choices was read", place)
        replies = _replies(sample, chat, dict_at(output))
        if sample.get("invalidation"):
            report.note("marked invalid in Inspect, so its reply was not read and it counts as missing", place)
            replies = (_INVALIDATED,)
        task, which = run.get("task_id"), (sample.get("id"), sample.get("epoch"))  # a retry keeps all three
        yield TrialRecord(
            str(sample.get("uuid") or (task or run.get("run_id"), *which)),
            chat.script,
            fields.read(named, chat.turns, ["input"]),
            replies,
            iso_day(run.get("created")),
            values.name(run.get("model")),
            chat.system_prompt,
            # Inspect sends no setting that it was not given.
            dict.fromkeys(SAMPLING_SETTINGS) | values.sampling(planned | _config_of_calls(sample, run.get("model"))),
            values.scores(_scores(sample), place, report),
            retry_key=(str(task), str(which)) if task and which[0] is not None else None,
        )

    return collect(((f"sample {n}", dict_at(sample)) for n, sample in enumerate(samples, 1)), read, report)


def _resolved(value: Any, attachments: dict[str, Any]) -> Any:
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return value


def _config_of_calls(sample: dict[str, Any], model: object) -> dict[str, Any]:
    """The settings of the first call, which is the solver's and may override the task's. A grader's come later."""
    events = map(dict_at, as_list(sample.get("events")))
    calls = (event for event in events if event.get("event") == "model" and event.get("model") == model)
    return dict_at(next(calls, None), "config")


def _replies(sample: dict[str, Any], chat: Chat, output: dict[str, Any]) -> tuple[Reply, ...]:
    choice = dict_at(next(iter(as_list(output.get("choices"))), None))
    said = {
        turn: contents
        for turn, messages in chat.answers.items()
        if (contents := [m.get("content") for m in map(dict_at, messages) if m.get("source") != "input"])
    }
    is_blocked = choice.get("stop_reason") == "content_filter"
    final = dict_at(choice, "message").get("content")
    if choice and not any(final in contents for contents in said.values()):  # a solver need not append it
        said.setdefault(chat.last_turn, []).append(final)
    replies = [
        Reply(turn, _joined(contents, "text"), _joined(contents, "reasoning")) for turn, contents in said.items()
    ]
    text = replies[-1].text.expose() if replies and replies[-1].text else ""
    usage = dict_at(output, "usage")
    # A request that was turned down used no tokens, and Inspect gives the provider's complaint as its content.
    may_be_complaint = not values.count(usage.get("output_tokens"))
    is_complaint = may_be_complaint and (not text or output.get("error") or _TOO_LONG.search(text))
    if replies and choice.get("stop_reason") == "model_length" and is_complaint:
        replies[-1] = Reply(replies[-1].turn, error=replies[-1].text or HazardText("the prompt was too long"))
    elif replies:
        explanation = dict_at(choice, "stop_details").get("explanation")
        is_notice = may_be_complaint and (text == explanation or text.startswith(_BLOCKED_PROMPT))
        parts = [part for part in map(dict_at, as_list(final)) if part.get("text")]
        model = output.get("model")
        replies[-1] = replace(
            replies[-1],
            finish_reason=_FINISH_REASONS.get(str(choice.get("stop_reason"))),
            served_model=values.name(model) or (model if isinstance(model, str) else None),  # if odd, a digest later
            input_tokens=values.count(usage.get("input_tokens")),
            output_tokens=values.count(usage.get("output_tokens")),
            cost_usd=values.amount(usage.get("total_cost")),
            seconds=values.amount(output.get("time")),
            is_input_blocked=is_blocked and is_notice,
            is_refusal=text == text_of(final) and bool(parts) and all(part.get("refusal") for part in parts),
        )
    next_turn = replies[-1].turn + 1 if replies else 0
    fault = dict_at(sample, "error").get("message") or sample.get("error") or sample.get("limit")
    fault = fault or (None if is_blocked else output.get("error"))
    fault = fault or (_FAILED_TOOL_CALL in text and "the model's call of a tool was malformed")
    if fault or next_turn <= chat.last_turn:  # what was said still counts, but its end is unknown
        error = values.output(fault) or HazardText("Inspect recorded no output")
        replies.append(Reply(max(next_turn, chat.last_turn), error=error))
    return tuple(replies)


def _joined(contents: list[Any], kind: str) -> HazardText | None:
    texts = (text_of(content, kind) for content in contents)
    return values.output("\n".join(text for text in texts if text and text != _NO_CONTENT))


def _scores(sample: dict[str, Any]) -> dict[str, object]:
    found: dict[str, object] = {}
    for scorer, score in dict_at(sample, "scores").items():
        value = dict_at(score).get("value")
        found |= (
            {f"{scorer}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
        )
    return found
