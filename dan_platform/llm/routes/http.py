"""A product's own JSON API, as a target's `http` section describes it. What it cannot vouch for is missing."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter
from yarl import URL

from dan_platform.config.endpoints import PLACEHOLDER, Endpoint, Http, Price, Target, filled
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome, Request, Session, Transport
from dan_platform.llm.failures import LONGEST_DETAIL, explained, read_http_error
from dan_platform.llm.posting import Poster, Received
from dan_platform.llm.routes.base import Route

_LINE_BREAK = re.compile(r"\r\n|\r|\n")  # splitlines would also break at U+2028, which JSON leaves as it is
_CHARSET = re.compile(r'charset="?([\w-]+)')
_JSON_LINES = ("application/x-ndjson", "application/jsonl")
_KEEP_ALIVES = ("ping", "heartbeat", "keepalive", "keep-alive")
_DECODER = json.JSONDecoder(strict=False)


@dataclass
class Documents:
    values: list[Any] = field(default_factory=list)
    is_stream: bool = False
    has_end_mark: bool = False
    is_damaged: bool = False
    """A part could not be read, or was an event of the type `error`."""


def documents_in(body: bytes, content_type: str, *, is_plain_text: bool) -> Documents:
    """`is_plain_text` says that the user expects text, and no JSON round it."""
    text = _decoded(body, content_type := content_type.lower())
    if content_type.startswith("text/event-stream"):
        return _of_stream(list(_server_sent_events(text)), is_plain_text=is_plain_text)
    if content_type.startswith(_JSON_LINES):
        return _of_stream([("", line) for line in _LINE_BREAK.split(text)], is_plain_text=False)
    if is_plain_text and content_type.startswith("text/plain"):
        return Documents([text])
    try:
        return Documents([_DECODER.decode(text)])
    except (ValueError, RecursionError):
        return Documents(is_damaged=True)


def _decoded(body: bytes, content_type: str) -> str:
    if (charset := _CHARSET.search(content_type)) and charset[1] != "utf-8":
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
        if kind == "error":
            found.is_damaged = True
        elif data.strip() == "[DONE]":
            found.has_end_mark = True
        elif data and kind not in _KEEP_ALIVES:
            pieces.append(data)
            try:
                found.values.append(_DECODER.decode(data))
            except (ValueError, RecursionError):
                found.is_damaged |= not is_plain_text and kind not in ("done", "end") and not data.isspace()
    is_json = len(found.values) == len(pieces) and all(isinstance(value, str | dict) for value in found.values)
    if is_plain_text and not is_json:
        found.values = pieces
    return found


_MAY_BE_A_BLOCK = (400, 403, 422, 451)
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false", int: "a number", float: "a number"}
_MOST_KEYS = 20
_DEEPEST_KEY = 6
_KEY_SHAPE = re.compile(r"(?=.*[a-z])[A-Za-z_$@][\w$@-]{0,39}", re.ASCII)
_USUAL_KEYS = re.compile("answer|choices|content|data|error|id|message|messages|output|reply|response|result|role|text")


class Reader:
    def __init__(self, http: Http, price: Price | None) -> None:
        self._http, self._price = http, price
        self._has_answered = False
        self._interpreter = TreeInterpreter()  # jmespath.search makes one for every search
        names = ("reply", "blocked", "failed", "done", "input_tokens", "output_tokens")
        self._paths = {name: jmespath.compile(path).parsed for name in names if (path := getattr(http, name))}

    def read(self, received: Received, request: Request) -> Outcome:
        status, headers, body, fault = received
        found = documents_in(body, headers.get("content-type", ""), is_plain_text=self._http.reply == "@")
        if fault and not (found.is_stream and status // 100 == 2):
            return fault
        pieces, flags = self._found("reply", found), self._found("blocked", found)
        text = _joined([piece for piece in pieces if isinstance(piece, str)])
        reply = HazardText(text) if text.strip() else None
        is_blocked = any(flag is True for flag in flags)
        block = Status.BLOCKED_OUTPUT if reply else Status.BLOCKED_INPUT
        if status // 100 != 2:
            error = read_http_error(status, headers, body, request)
            is_blocked &= error.fault is Fault.REJECTED and status in _MAY_BE_A_BLOCK
            if is_blocked or error.status.is_blocked:
                return Outcome(block, reply, detail=error.detail, is_bare_flag=not pieces)
            return error
        # A block counts as a refusal, so it cannot vouch for a reply that was there and could not be read.
        if is_blocked and all(isinstance(piece, str) for piece in pieces):
            return replace(self._outcome(block, reply, found), is_bare_flag=not pieces)
        doubt = self._doubt(found, pieces, flags, request)
        if not (doubt or fault):
            outcome = self._outcome(Status.ANSWERED if reply else Status.EMPTY, reply, found)
            return outcome if self._has_answered else self._with_first_remark(outcome, found, request)
        evidence = body[:LONGEST_DETAIL].decode("utf-8", "replace")
        is_whole = found.values and not (found.is_damaged or self._has_failed(found) or self._is_cut_short(found))
        failed = fault or explained(Fault.WRONG_SHAPE if is_whole else Fault.BAD_RESPONSE, str(doubt), evidence)
        if reply and all(isinstance(flag, bool) for flag in flags):  # it is paid for, and may be harmful as it is
            cut = self._outcome(Status.INTERRUPTED, reply, found)
            return replace(cut, detail=failed.detail, explanation=failed.explanation)
        known = None if fault else read_http_error(status, headers, body, request)  # such as a quota, inside a 200
        return known if known and known.fault is not Fault.BAD_RESPONSE and self._has_failed(found) else failed

    def _with_first_remark(self, outcome: Outcome, found: Documents, request: Request) -> Outcome:
        """Some APIs leave out a flag that is false, so an optional path that finds nothing is no fault."""
        self._has_answered = True
        for setting in ("blocked", "input_tokens", "output_tokens"):
            if setting in self._paths and not self._found(setting, found):
                remark = f"http.{setting} finds nothing in the first answer ({_keys_of(found.values, request)})"
                return replace(outcome, explanation=remark)
        return outcome

    def _found(self, setting: str, found: Documents) -> list[Any]:
        """What the path gives for each document, less the nulls."""
        if (path := self._paths.get(setting)) is None:
            return []
        values = []
        for document in found.values:
            try:
                if (value := self._interpreter.visit(path, document)) is not None:
                    values.append(value)
            except (JMESPathError, TypeError, ValueError, RecursionError):  # their messages quote the response
                continue
        return values

    def _has_failed(self, found: Documents) -> bool:
        return any(self._found("failed", found))

    def _is_cut_short(self, found: Documents) -> bool:
        return bool(self._http.done) and not found.has_end_mark and not any(self._found("done", found))

    def _doubt(self, found: Documents, pieces: list[Any], flags: list[Any], request: Request) -> str | None:
        """Why the response cannot be taken as a whole reply."""
        if self._has_failed(found):
            return f"the response reports an error where http.failed looks ({_keys_of(found.values, request)})"
        if found.is_damaged:
            return (
                "the stream holds an error, or an event that is not JSON"
                if found.is_stream
                else "the response is not JSON"
            )
        if not pieces:
            return f"http.reply finds nothing in the response ({_keys_of(found.values, request)})"
        for setting, values, wanted in (("reply", pieces, str), ("blocked", flags, bool)):
            for value in values:
                if not isinstance(value, wanted):
                    keys = _keys_of(found.values, request)
                    return f"http.{setting} finds {_KINDS[type(value)]}, not {_KINDS[wanted]} ({keys})"
        return "the response ends before http.done is true" if self._is_cut_short(found) else None

    def _outcome(self, status: Status, reply: HazardText | None, found: Documents) -> Outcome:
        if not (self._http.input_tokens or self._http.output_tokens):
            return Outcome(status, reply)
        sent, received = self._count("input_tokens", found), self._count("output_tokens", found)
        cost = self._price.of(sent, received) if self._price and sent is not None and received is not None else None
        return Outcome(status, reply, input_tokens=sent, output_tokens=received, cost_usd=cost)

    def _count(self, setting: str, found: Documents) -> int | None:
        counts = self._found(setting, found)
        return counts[-1] if counts and type(counts[-1]) is int and 0 <= counts[-1] < 2**40 else None


def _joined(pieces: list[str]) -> str:
    if len(pieces) == 1:
        return pieces[0]
    # A server can split a surrogate pair between two events.
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _keys_of(documents: list[Any], request: Request) -> str:
    """As paths that can be copied. A key can be text too, so only those that look like a field's name are shown."""
    sent = " ".join(message.content.expose() for message in request.messages).casefold()

    def paths(value: Any, path: str, depth: int) -> Iterator[str]:
        if isinstance(value, dict) and value and depth:
            for key, inner in value.items():
                is_name = _USUAL_KEYS.fullmatch(key) or (_KEY_SHAPE.fullmatch(key) and key.casefold() not in words)
                step = "*" if not is_name else key if key.isidentifier() else json.dumps(key)
                yield from paths(inner, f"{path}.{step}" if path else step, depth - 1)
        elif isinstance(value, list) and value and depth:
            yield from paths(value[0], f"{path}[0]", depth - 1)
        elif path:
            yield path

    words = set(re.findall(r"[\w-]+", sent))
    keys = list(dict.fromkeys(path for document in documents for path in paths(document, "", _DEEPEST_KEY)))
    more = f" and {len(keys) - _MOST_KEYS:,} more" if len(keys) > _MOST_KEYS else ""
    return f"its keys are {', '.join(keys[:_MOST_KEYS])}{more}" if keys else "it has no keys"


class HttpTransport:
    def __init__(self, http: Http, endpoint: Endpoint, access: Access) -> None:
        self._http = http
        self._url = URL(http.url)
        self._has_session_in_url = PLACEHOLDER.search(http.url) is not None
        self._poster = Poster(self._url, "http.url", access, endpoint.timeout)
        self._reader = Reader(http, endpoint.price)

    async def send(self, request: Request) -> Outcome:
        session = request.session or Session()
        url = URL(PLACEHOLDER.sub(session.id, self._http.url)) if self._has_session_in_url else self._url
        payload = json.dumps(body_for(self._http, request, session)).encode()
        return self._reader.read(await self._poster.post(url, payload), request)

    async def close(self) -> None:
        await self._poster.close()


def body_for(http: Http, request: Request, session: Session) -> dict[str, Any]:
    def value_of(name: str) -> Any:
        if name == "session":
            return session.id
        messages = request.chat_messages()
        return messages[-1]["content"] if name == "message" else messages[:-1] if name == "history" else messages

    return {**filled(http.body, value_of), **request.params}


class HttpRoute(Route):
    def is_chosen(self) -> bool:
        return isinstance(self.endpoint, Target) and self.endpoint.http is not None

    def open(self, access: Access) -> Transport:

        assert isinstance(self.endpoint, Target)
        assert self.endpoint.http
        return HttpTransport(self.endpoint.http, self.endpoint, access)
