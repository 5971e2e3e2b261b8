"""Puts a turn and its session's id into an `http` target's request, and looks for the id in the response."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from yarl import URL

from dan_platform.config.endpoints import PLACEHOLDER, Http
from dan_platform.config.fields import leaves, map_leaves
from dan_platform.llm.calls import Request, Session

_IN_A_URL = re.compile(rf"/{PLACEHOLDER.pattern}(?=[/?]|$)|(?<=[?&])[^=&]+={PLACEHOLDER.pattern}(&|$)")
_KEY = re.compile("(session|conversation|thread)(id)?")
_COOKIE = re.compile("sid|sess|conv|chat|thread", re.IGNORECASE)  # a load balancer's changes at every call


def _id_of(http: Http, session: Session) -> str | int | None:
    """The id to send, or None until a server that issues the ids has given one."""
    return session.issued_id if http.session else session.id


def url_for(http: Http, session: Session) -> URL:
    if (own := _id_of(http, session)) is None:
        return URL(PLACEHOLDER.sub("", _IN_A_URL.sub("", http.url)).rstrip("?&"))
    return URL(PLACEHOLDER.sub(quote(str(own), safe=""), http.url))


def body_for(http: Http, request: Request, session: Session) -> dict[str, Any]:
    """The body, filled in one pass so that a placeholder inside a prompt stays as it is."""
    own = _id_of(http, session)

    def value_of(name: str) -> Any:
        if name == "session":
            return "" if own is None else own
        messages = request.chat_messages()
        return messages[-1]["content"] if name == "message" else messages[:-1] if name == "history" else messages

    def filled(leaf: object) -> object:
        if not isinstance(leaf, str):
            return leaf
        if whole := PLACEHOLDER.fullmatch(leaf):
            return value_of(whole[1])
        return PLACEHOLDER.sub(lambda found: str(value_of(found[1])), leaf)

    return {**map_leaves(filled, _without_session(http.body) if own is None else http.body), **request.params}


def _without_session(body: Any) -> Any:
    """The body less each key that holds only the id, and each object that this empties."""
    if not isinstance(body, dict):
        return [_without_session(each) for each in body] if isinstance(body, list) else body
    kept = {key: _without_session(value) for key, value in body.items() if not _holds_only_the_id(value)}
    return {key: value for key, value in kept.items() if value != {} or body[key] == {}}


def _holds_only_the_id(value: object) -> bool:
    return isinstance(value, str) and set(PLACEHOLDER.findall(value)) == {"session"}


def key_of_another_id(http: Http, documents: list[Any], own: str) -> str | None:
    """The key of the request that held our id, if the response has other ids under it and nowhere ours.

    It is matched at any depth and in any spelling. A plain `id` needs its parent too, since a message has one.
    """
    asked = [http.body, dict(parse_qsl(urlsplit(http.url).query))]
    sent = {_spelled(path): ".".join(path) for path, value in leaves(asked) if _holds_only_the_id(value)}
    given = [(sent[key], str(value)) for key, value in _possible_ids(documents) if key in sent and value]
    return given[0][0] if given and not any(own in value.lower() for _, value in given) else None


def signs_in(documents: list[Any], session: Session) -> dict[str, set[object]]:
    """What looks like the server's own ids for a session, by key or cookie. Nothing, if it gives ours back."""
    signs: dict[str, set[object]] = {name: {value} for name, value in session.cookies.items() if _COOKIE.search(name)}
    for key, value in _possible_ids(documents):
        if value == session.id:
            return {}
        if _KEY.fullmatch(key):
            signs.setdefault(key, set()).add(value)
    return signs


def _spelled(path: tuple[str, ...]) -> str:
    return re.sub(r"[\W_]", "", "".join(path[-2:] if path[-1:] == ("id",) else path[-1:])).casefold()


def _possible_ids(documents: list[Any]) -> Iterator[tuple[str, object]]:
    return ((_spelled(path), value) for path, value in leaves(documents) if type(value) in (str, int))
