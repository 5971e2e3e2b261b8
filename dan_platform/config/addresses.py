"""Where an endpoint's calls go, in a form that can be stored and compared."""

import hashlib
import os

from yarl import URL

from dan_platform.config.endpoints import LOCAL_PREFIX, Endpoint, Target

WITH_FILTERS = " with its filters at "

_LONGEST = 200  # what a column of labels holds


def address_of(endpoint: Endpoint) -> str | None:
    """The address to store. A target's ends in a digest of its filters' addresses, since they decide its replies."""
    filters = (*endpoint.input_filters, *endpoint.output_filters) if isinstance(endpoint, Target) else ()
    if not (theirs := " ".join(filter(None, map(own_address_of, filters)))):
        return own_address_of(endpoint)
    digest = hashlib.sha256(theirs.encode()).hexdigest()[:8]
    return _shortened(f"{own_address_of(endpoint) or 'this machine'}{WITH_FILTERS}{digest}")


def own_address_of(endpoint: Endpoint) -> str | None:
    """The address with no login, and a digest in place of its query. A provider's own is given as its name."""
    address = endpoint.address or _provider_of(endpoint)
    return address and _shortened(without_credentials(address).rstrip("/") + _query_digest(address))


def _shortened(shown: str) -> str:
    if len(shown) <= _LONGEST:
        return shown
    return f"{shown[: _LONGEST - 17]}…{hashlib.sha256(shown.encode()).hexdigest()[:16]}"


def without_credentials(address: str) -> str:
    """The address less its login and its query, which may hold a key."""
    try:
        url = URL(address)
        return str((url.with_user(None) if url.absolute else url).with_query(None).with_fragment(None))
    except ValueError:
        return "an address that cannot be read"


def _query_digest(address: str) -> str:
    """A digest of the query, which can choose the model. It is short, since a query can also hold a key."""
    pairs = sorted(filter(None, address.partition("#")[0].partition("?")[2].split("&")))
    return f"?{hashlib.sha256('&'.join(pairs).encode()).hexdigest()[:8]}" if pairs else ""


def _provider_of(endpoint: Endpoint) -> str | None:
    """The provider's name, or the address to which a variable that litellm reads moves it."""
    model = endpoint.model
    if not model or model.startswith(LOCAL_PREFIX) or (isinstance(endpoint, Target) and endpoint.is_own_product):
        return None
    name, slash, _ = model.partition("/")
    return moved_to(name if slash else "openai") or name


def moved_to(provider: str) -> str | None:
    """The address that a variable puts in place of the provider's own."""
    return next(filter(None, (os.environ.get(f"{provider.upper()}_{end}") for end in ("BASE_URL", "API_BASE"))), None)
