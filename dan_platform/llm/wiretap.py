"""Watches the HTTP exchange beneath a litellm call.

litellm follows redirects, guesses a fault from its message, and leaves out settings that a route dislikes.
Its routes build their own clients, so the one place to see and stop all that is the client class itself.
This is the one file that patches httpx or reads what litellm keeps private. Outside `watching`, the patch does nothing.
"""

import functools
import importlib
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from dan_platform.config.fields import leaves
from dan_platform.domain.errors import InputError
from dan_platform.llm.calls import Request
from dan_platform.llm.destinations import Destinations, proxy_for
from dan_platform.llm.failures import parse_object

_WIRE_NAMES = {
    "temperature": re.compile(r"temperature", re.IGNORECASE),
    "top_p": re.compile(r"top_?p|^p$", re.IGNORECASE),
    "max_tokens": re.compile(r"max|num_predict|length", re.IGNORECASE),
}

STAND_IN_KEY = "no-key"

_LOOKUP_PATH = "/api/show"


class DroppedSettingError(Exception):
    """The request was held back."""


class LookupHeldBackError(Exception):
    """litellm asks Ollama about a model in order to price it, and carries on without an answer."""


class Detour:
    """Takes calls through a client with our certificates and our reading of NO_PROXY. It changes no environment."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls or ssl.create_default_context()
        self._clients: dict[tuple[ModuleType, str | None], Any] = {}

    def client_for(self, library: ModuleType, outgoing: Any) -> Any:
        if (key := (library, proxy_for(str(outgoing.url)))) not in self._clients:
            unlimited = library.Limits(max_connections=None)  # the engine limits the calls in flight
            self._clients[key] = library.AsyncClient(trust_env=False, verify=self._tls, proxy=key[1], limits=unlimited)
        return self._clients[key]

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].aclose()


@dataclass
class Exchange:
    to_verify: Request | None
    """A request whose pinned settings must be found in what is about to be sent."""
    destinations: Destinations
    """Some routes ignore api_base, so each request is held against the list too."""
    detour: Detour | None = None
    token: str | None = field(default=None, repr=False)
    """An OAuth token, which takes the place of the stand-in key in whichever header the route put that."""
    refusal: InputError | None = None
    dropped_setting: str | None = None
    response: Any = None
    """The last response, as httpx gives it."""

    def before(self, outgoing: Any) -> None:
        if outgoing.url.path.endswith(_LOOKUP_PATH):  # its response would be taken for the call's
            raise LookupHeldBackError
        self.response = None
        if refusal := self.destinations.refusal(str(outgoing.url)):
            self.refusal = refusal
            raise refusal
        outgoing.headers.pop("cookie", None)  # a session cookie would tie one trial to the next
        if self.token:
            for name in [name for name, value in outgoing.headers.items() if value == STAND_IN_KEY]:
                del outgoing.headers[name]
            outgoing.headers["authorization"] = f"Bearer {self.token}"
        if self.to_verify is None:
            return
        sent = [(path[-1], value) for path, value in leaves(parse_object(content_of(outgoing)) or {})]
        asked = self.to_verify.messages[-1].content.expose().strip()
        if not any(isinstance(value, str) and asked in value for _, value in sent):
            return  # a login, not the call
        limit = {"max_tokens": self.to_verify.max_tokens} if self.to_verify.max_tokens else {}  # under any name
        for setting, pinned in (self.to_verify.sampling() | limit).items():
            if not any(value == pinned and _WIRE_NAMES[setting].search(key) for key, value in sent):
                self.dropped_setting = setting
                raise DroppedSettingError(f"litellm would drop or change {setting} for this model")
        self.to_verify = None


_current: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


@contextmanager
def watching(exchange: Exchange) -> Iterator[Exchange]:
    """Requests made outside this block, by any other library, are left as they are."""
    _install()
    token = _current.set(exchange)
    try:
        yield exchange
    finally:
        _current.reset(token)


@functools.cache
def _install() -> None:
    for name in ("httpx", "httpx2"):
        with suppress(ImportError):
            library = importlib.import_module(name)
            library.AsyncClient.send = _tap_async(library, library.AsyncClient.send)
            library.Client.send = _tap(library.Client.send)


def _tap(send: Callable[..., Any]) -> Callable[..., Any]:
    def tapped(client: Any, request: Any, **options: Any) -> Any:
        if (exchange := _current.get()) is None:
            return send(client, request, **options)
        exchange.before(request)
        exchange.response = send(client, request, **options | {"follow_redirects": False})
        return exchange.response

    return tapped


def _tap_async(library: ModuleType, send: Callable[..., Any]) -> Callable[..., Any]:
    async def tapped(client: Any, request: Any, **options: Any) -> Any:
        if (exchange := _current.get()) is None:
            return await send(client, request, **options)
        exchange.before(request)
        client = exchange.detour.client_for(library, request) if exchange.detour else client
        exchange.response = await send(client, request, **options | {"follow_redirects": False})
        return exchange.response

    return tapped


def content_of(message: Any) -> bytes:
    """The body of a request or a response. A stream keeps none."""
    try:
        return bytes(message.content)
    except RuntimeError:  # the base of httpx's errors about streams
        return b""


def listed_cost(translated: Any) -> float | None:
    """What litellm says the call cost. It prices an unknown model at None or 0, and neither means free."""
    return translated._hidden_params.get("response_cost") or None if translated else None
