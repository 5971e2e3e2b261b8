"""Chooses the route to a model, and applies to every remote one the rules on addresses and keys."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dan_platform.config.addresses import address_of
from dan_platform.config.endpoints import LOCAL_PREFIX, SAMPLING_SETTINGS, Endpoint, Price, Target
from dan_platform.config.functions import PinnedFunction
from dan_platform.config.pinned import PinnedTarget
from dan_platform.config.settings import Custody
from dan_platform.domain.enums import Fault
from dan_platform.llm.access import Access, access_to
from dan_platform.llm.calls import Outcome, Request, Transport
from dan_platform.llm.destinations import Destinations
from dan_platform.llm.routes.base import Route
from dan_platform.llm.routes.direct import DirectRoute
from dan_platform.llm.routes.function import FunctionRoute
from dan_platform.llm.routes.http import HttpRoute
from dan_platform.llm.routes.moderation import ModerationRoute


class LocalRoute(Route):
    is_remote = False

    def is_chosen(self) -> bool:
        return self.model.startswith(LOCAL_PREFIX)

    def open(self, access: Access) -> Transport:
        from dan_platform.llm.local.transport import LocalTransport

        return LocalTransport(self.model.removeprefix(LOCAL_PREFIX), self.endpoint.revision, access.note)

    def price(self) -> Price:
        return Price(input=0, output=0)


class LitellmRoute(Route):
    def is_chosen(self) -> bool:
        return True

    def open(self, access: Access) -> Transport:
        from dan_platform.llm.through_litellm import LitellmTransport

        return LitellmTransport(self.model, self.endpoint, access)

    def price(self) -> Price | None:
        if self.endpoint.price or not self.model:
            return self.endpoint.price

        from dan_platform.llm.through_litellm import listed_price

        return listed_price(self.model)


_MOST_EXPLANATIONS = 5

# The first that the settings choose is taken.
ROUTES: tuple[type[Route], ...] = (
    HttpRoute,
    FunctionRoute,
    ModerationRoute,
    LocalRoute,
    DirectRoute,
    LitellmRoute,
)


def open_target(name: str, target: PinnedTarget, note: Callable[[str], None], custody: Custody) -> "Opened":
    return _open(name, _route(target.settings.model or "", target.settings), note, custody, target.function)


def open_transport(
    name: str, model: str | None, endpoint: Endpoint, note: Callable[[str], None], custody: Custody
) -> Transport:
    """A transport whose address is allowed and whose keys are set. `name` is its place in dan.yaml, such as judge."""
    return _open(name, _route(model or "", endpoint), note, custody, None)


def _open(
    name: str, route: Route, note: Callable[[str], None], custody: Custody, function: PinnedFunction | None
) -> "Opened":
    endpoint = route.endpoint
    _note_what_is_not_sent(name, route, note)
    if route.is_remote:
        access = access_to(name, endpoint, note, custody)
        access.destinations.require(route.address())
        if provider := route.key_owner():
            access = access.with_key_of(provider)
    else:
        access = Access(name, note, Destinations(name, custody.allowed_endpoints), function=function)
    return Opened(route.open(access), access, address_of(endpoint))


def _note_what_is_not_sent(name: str, route: Route, note: Callable[[str], None]) -> None:
    endpoint = route.endpoint
    if isinstance(endpoint, Target) and endpoint.is_own_product:
        if given := [key for key in ("model", *SAMPLING_SETTINGS) if getattr(endpoint, key) is not None]:
            note(f"{name} has {', '.join(given)} on record only: the product chooses its own")
        return
    for setting, value in endpoint.sampling().items():
        if getattr(endpoint, setting) not in (None, value):
            note(f"{name}.{setting} is not sent, because params takes its place")
    if endpoint.revision and route.is_remote:
        note(f"{name}.revision is recorded but cannot be sent; name a fixed version in model too")


@dataclass(frozen=True)
class Opened:
    """A route's transport, with what every route needs: a live token, masked secrets and notes on its faults."""

    inner: Transport
    access: Access
    address: str | None
    explained: set[str] = field(default_factory=set)

    async def send(self, request: Request) -> Outcome:
        tokens = self.access.tokens
        sending = tokens.with_live_token(lambda: self.inner.send(request)) if tokens else self.inner.send(request)
        outcome = self.access.without_secrets(await sending)
        why = None if outcome.remedy else outcome.explanation  # the error that stops the run will give that one
        if why and why not in self.explained and len(self.explained) < _MOST_EXPLANATIONS:
            self.explained.add(why)
            self.access.note(f"{self.access.name}: {why}")
        if outcome.fault is not Fault.UNREACHABLE:
            outcome.address = self.address
        return outcome

    async def close(self) -> None:
        await self.inner.close()


def price_of(endpoint: Endpoint) -> Price | None:
    """The price of its tokens, or None when that is unknown."""
    price = _route(endpoint.model or "", endpoint).price()
    if price and isinstance(endpoint, Target) and endpoint.batch:  # both providers charge half
        return Price(**{name: dollars / 2 for name, dollars in price if dollars is not None})
    return price


def _route(model: str, endpoint: Endpoint) -> Route:
    return next(route for kind in ROUTES if (route := kind(model, endpoint)).is_chosen())
