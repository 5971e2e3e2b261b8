"""Splits the body of a response into JSON documents, whether it is one or a stream of them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

_LINE_BREAK = re.compile(r"\r\n|\r|\n")  # splitlines would also break at U+2028, which JSON leaves as it is
_CHARSET = re.compile(r'charset="?([\w-]+)')
_JSON_LINES = re.compile(r"application/(x-)?(ndjson|jsonl)")
_FAILURE = re.compile(r"(?!tool)[\w.-]*(error|failed)|abort", re.IGNORECASE)  # a product outlives a tool's failure
_LAST_EVENTS = ("done", "end")
_KEEP_ALIVES = ("ping", "heartbeat", "keepalive", "keep-alive")
_DECODER = json.JSONDecoder(strict=False)


@dataclass
class Documents:
    values: list[Any] = field(default_factory=list)
    is_stream: bool = False
    has_end_mark: bool = False
    is_damaged: bool = False
    """A part could not be read, or was an event that reports a failure."""


def documents_in(body: bytes, content_type: str, *, is_plain_text: bool) -> Documents:
    """The documents in a body. `is_plain_text` says that the user expects text, and no JSON round it."""
    content_type = content_type.lower()
    if is_stream(content_type):
        text = body.decode("utf-8-sig", "replace")  # both standards allow nothing else, whatever the label says
        if _JSON_LINES.match(content_type):
            return _of_stream([("", line) for line in _LINE_BREAK.split(text)], is_plain_text=False)
        return _of_stream(list(_server_sent_events(text)), is_plain_text=is_plain_text)
    text = _decoded(body, content_type)
    if is_plain_text and content_type.startswith("text/plain"):
        return Documents([text])
    try:
        return Documents([_DECODER.decode(text)])
    except (ValueError, RecursionError):
        return Documents(is_damaged=True)


def is_stream(content_type: str) -> bool:
    return content_type.lower().startswith("text/event-stream") or bool(_JSON_LINES.match(content_type.lower()))


def _decoded(body: bytes, content_type: str) -> str:
    """The text, as UTF-8 if it can be. Many frameworks call that Latin-1, and a code page is seldom valid UTF-8."""
    if (charset := _CHARSET.search(content_type)) and charset[1] != "utf-8":
        if b"\0" not in body:
            with suppress(ValueError):
                return body.decode("utf-8-sig")
        with suppress(LookupError, ValueError):
            return body.decode(charset[1], "replace")
    return body.decode("utf-8", "replace").removeprefix("\ufeff")


def _server_sent_events(text: str) -> Iterator[tuple[str, str]]:
    """Each event's type and data. One that the stream ends in is kept, since it may hold part of the reply."""
    kind, data = "", list[str]()
    for line in (*_LINE_BREAK.split(text), ""):
        name, _, value = line.partition(":")
        if not line:
            yield kind, "\n".join(data)
            kind, data = "", []
        elif name == "data":
            data.append(value.removeprefix(" "))
        elif name == "event":
            kind = value.strip().lower()


def _of_stream(events: list[tuple[str, str]], *, is_plain_text: bool) -> Documents:
    found, pieces = Documents(is_stream=True), []
    for kind, data in events:
        if _FAILURE.fullmatch(kind):
            found.is_damaged = True
        elif data.strip() == "[DONE]":
            found.has_end_mark = True
        elif data and kind not in _KEEP_ALIVES:
            pieces.append(data)
            try:
                found.values.append(_DECODER.decode(data))
            except (ValueError, RecursionError):
                found.is_damaged |= not is_plain_text and kind not in _LAST_EVENTS and not data.isspace()
    found.is_damaged |= any(map(_reports_a_failure, found.values))
    is_json = len(found.values) == len(pieces) and all(isinstance(value, str | dict) for value in found.values)
    if is_plain_text and not is_json:
        found.values = pieces
    return found


def _reports_a_failure(event: object) -> bool:
    if not isinstance(event, dict):
        return False
    kinds = map(event.get, ("type", "event", "finishReason", "finish_reason"))
    choices = event["choices"] if isinstance(event.get("choices"), list) else ()
    return any(isinstance(kind, str) and _FAILURE.fullmatch(kind) for kind in kinds) or any(
        map(_reports_a_failure, choices)
    )
