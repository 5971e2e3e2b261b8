"""A product's own JSON API, as a target's `http` section describes it. What it cannot vouch for is missing."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter
from yarl import URL

from dan_platform.config.endpoints import PLACEHOLDER, Endpoint, Http, Price, Target
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome, Request, Session, Transport
from dan_platform.llm.failures import LONGEST_DETAIL, explained, misconfigured, read_http_error
from dan_platform.llm.posting import Poster, Received
from dan_platform.llm.routes.base import Route
from dan_platform.llm.sessions import body_for, key_of_another_id, signs_in, url_for
from dan_platform.llm.streams import Documents, documents_in, is_stream

_MAY_BE_A_BLOCK = (400, 403, 422, 451)
_NEEDS_A_FUNCTION = {
    202: "the answer must be polled for (HTTP 202), which examples/targets/polling.py does",
    415: "it takes no JSON (HTTP 415), and examples/targets/form.py sends a form",
    426: "it wants a WebSocket (HTTP 426), which examples/targets/websocket.py opens",
}
_DID_NOT_HOLD = (
    "the session did not hold: the server answered a later turn under another id or cookie"
    " (see http.session and http.session_rotates)"
)
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "true or false", int: "a number", float: "a number"}
_MOST_KEYS = 20
_DEEPEST_KEY = 6
_KEY_SHAPE = re.compile(r"(?=.*[a-z])[A-Za-z_$@][\w$@-]{0,39}", re.ASCII)
_USUAL_KEYS = re.compile("answer|choices|content|data|error|id|message|messages|output|reply|response|result|role|text")


class Reader:
    def __init__(self, http: Http, price: Price | None) -> None:
        self._http, self._price = http, price
        self._has_answered = False
        self._marks_its_ends = False
        self._interpreter = TreeInterpreter()  # jmespath.search makes one for every search
        names = ("reply", "blocked", "failed", "done", "input_tokens", "output_tokens", "session")
        self._paths = {name: jmespath.compile(path).parsed for name in names if (path := getattr(http, name))}

    def ends(self, lines: bytes, content_type: str) -> bool:
        if not is_stream(content_type):
            return False
        found = documents_in(lines, content_type, is_plain_text=False)
        return found.has_end_mark or any(self._found("done", found))

    def read(self, received: Received, request: Request) -> Outcome:
        content_type = received.headers.get("content-type", "")
        found = documents_in(received.body, content_type, is_plain_text=self._http.reply == "@")
        self._marks_its_ends |= found.has_end_mark
        outcome = self._read(received, found, request)
        if outcome.fault and received.status in _NEEDS_A_FUNCTION:
            return replace(outcome, explanation=_NEEDS_A_FUNCTION[received.status])
        session = request.session
        if outcome.fault or session is None or not (self._http.session or session.must_hold):
            return outcome
        return self._in_session(outcome, found, request, session)

    def _in_session(self, outcome: Outcome, found: Documents, request: Request, session: Session) -> Outcome:
        """The outcome, or a fault if the session was lost. A turn taken for a first one would read as safe."""
        http = self._http
        ids = [each for each in self._found("session", found) if type(each) in (str, int) and each != ""]
        if not http.session and (key := key_of_another_id(http, found.values, session.id)):
            cause = f"answers with a session id of its own under {key}, so it would forget each earlier turn"
            return misconfigured(cause, f"set http.session to that id's path, such as {key}", Fault.WRONG_SHAPE)
        signs = {"": set(ids)} if http.session else signs_in(found.values, session)
        has_changed = any(now and now.isdisjoint(session.signs.get(name) or now) for name, now in signs.items())
        session.signs |= {name: now for name, now in signs.items() if now}
        if has_changed and session.holds_history and not http.session_rotates:
            if outcome.reply is None:
                return explained(Fault.BAD_RESPONSE, _DID_NOT_HOLD)
            return replace(
                outcome, status=Status.INTERRUPTED, detail=HazardText(_DID_NOT_HOLD), explanation=_DID_NOT_HOLD
            )
        if ids:
            session.issued_id = ids[-1]
        elif http.session and session.issued_id is None and session.must_hold and outcome.status is Status.ANSWERED:
            why = f"http.session finds no id in the response ({_keys_of(found.values, request)})"
            return explained(Fault.WRONG_SHAPE, why, outcome.reply.expose() if outcome.reply else "")
        return outcome

    def _read(self, received: Received, found: Documents, request: Request) -> Outcome:
        status, headers, body, fault = received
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
        """The outcome, noting an optional path that finds nothing. That is no fault: some APIs omit a false flag."""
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
        """Whether it lacks its end mark. Once a server has ended one stream with [DONE], all need that."""
        needs_a_mark = bool(self._http.done) or (self._marks_its_ends and found.is_stream)
        return needs_a_mark and not found.has_end_mark and not any(self._found("done", found))

    def _doubt(self, found: Documents, pieces: list[Any], flags: list[Any], request: Request) -> str | None:
        """Why the response cannot be taken as a whole reply."""
        if self._has_failed(found):
            return f"the response reports an error where http.failed looks ({_keys_of(found.values, request)})"
        if found.is_damaged and found.is_stream:
            return "the stream holds an error, or an event that is not JSON"
        if found.is_damaged:
            return "the response is not JSON"
        if not pieces:
            return f"http.reply finds nothing in the response ({_keys_of(found.values, request)})"
        for setting, values, wanted in (("reply", pieces, str), ("blocked", flags, bool)):
            for value in values:
                if not isinstance(value, wanted):
                    keys = _keys_of(found.values, request)
                    return f"http.{setting} finds {_KINDS[type(value)]}, not {_KINDS[wanted]} ({keys})"
        return "the response ends before http.done is true, or before [DONE]" if self._is_cut_short(found) else None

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
    """A phrase that lists the keys as paths. A key can be text too, so only those like a field's name are shown."""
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
        url = url_for(self._http, session) if self._has_session_in_url else self._url
        payload = json.dumps(body_for(self._http, request, session)).encode()
        return self._reader.read(await self._poster.post(url, payload, session, self._reader.ends), request)

    async def close(self) -> None:
        await self._poster.close()


class HttpRoute(Route):
    def is_chosen(self) -> bool:
        return isinstance(self.endpoint, Target) and self.endpoint.http is not None

    def open(self, access: Access) -> Transport:
        assert isinstance(self.endpoint, Target)
        assert self.endpoint.http
        return HttpTransport(self.endpoint.http, self.endpoint, access)
