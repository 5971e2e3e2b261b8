"""Chooses the route to a model, and applies to every remote one the rules on addresses and keys."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dan_platform.config.custody import Custody
from dan_platform.config.endpoints import Endpoint, Price
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome, Request, Transport
from dan_platform.llm.destinations import Destinations
from dan_platform.llm.routes.base import Access, Route
from dan_platform.llm.routes.direct import DirectRoute
from dan_platform.llm.routes.local import LocalRoute
from dan_platform.llm.routes.through_litellm import LitellmRoute

# The first that the settings choose is taken.
ROUTES: tuple[type[Route], ...] = (
    LocalRoute,
    DirectRoute,
    LitellmRoute,
)


def open_transport(
    name: str, model: str, endpoint: Endpoint, note: Callable[[str], None], custody: Custody
) -> Transport:
    """`name` is the endpoint's place in dan.yaml, such as targets.v1."""
    route = _route(model, endpoint)
    if not route.is_remote:
        return route.open(Access(name, note))
    if endpoint.revision:
        note(f"{name}.revision is recorded but cannot be sent; name a fixed version in model too")
    destinations = None
    if custody.allowed_endpoints is not None:
        destinations = Destinations(name, custody.allowed_endpoints)
        destinations.require(route.address())
    api_key = _api_key(name, endpoint)
    transport = route.open(Access(name, note, api_key, destinations))
    return _KeepsKeyOut(transport, api_key) if api_key else transport


@dataclass(frozen=True)
class _KeepsKeyOut:
    """Some providers echo the key in an error, and errors are stored for anyone with the vault key to reveal."""

    inner: Transport
    api_key: str = field(repr=False)

    async def send(self, request: Request) -> Outcome:
        outcome = await self.inner.send(request)
        if outcome.detail is None:
            return outcome
        return replace(outcome, detail=HazardText(outcome.detail.expose().replace(self.api_key, "[the API key]")))

    async def close(self) -> None:
        await self.inner.close()


def price_of(endpoint: Endpoint) -> Price | None:
    """None when it is unknown."""
    return _route(endpoint.model or "", endpoint).price()


def _route(model: str, endpoint: Endpoint) -> Route:
    return next(route for kind in ROUTES if (route := kind(model, endpoint)).is_chosen())


def _api_key(name: str, endpoint: Endpoint) -> str | None:
    if endpoint.api_key_env is None:
        return None
    key = os.environ.get(endpoint.api_key_env, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        # A variable's name is upper-case by custom; anything else may be a key pasted by mistake.
        variable = endpoint.api_key_env if endpoint.api_key_env.isupper() else "the variable"
        state = "holds characters that no key has" if key else "is not set"
        raise InputError(f"{variable}, which {name}.api_key_env names, {state}", "set it to the API key")
    return key
