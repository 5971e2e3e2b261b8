"""What a route is given to reach a model with, and the masking of its secrets."""

import json
import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from dan_platform.config.endpoints import Endpoint, Tls
from dan_platform.config.functions import PinnedFunction
from dan_platform.config.settings import Custody
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome, served_name
from dan_platform.llm.destinations import Destinations

if TYPE_CHECKING:
    from dan_platform.llm.oauth import Tokens

_SHORTEST_SECRET = 4  # a value such as 1 would be found in any text


@dataclass(frozen=True)
class Access:
    name: str
    """The endpoint's place in dan.yaml."""
    note: Callable[[str], None]
    destinations: Destinations
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values that headers_env names."""
    function: PinnedFunction | None = None
    tls: ssl.SSLContext | None = None
    """Set only if dan.yaml gives `tls`."""
    tokens: "Tokens | None" = None

    @property
    def key(self) -> str | None:
        """The key or the token for the next call."""
        return self.tokens.current if self.tokens else self.api_key

    def without_secrets(self, outcome: Outcome) -> Outcome:
        """The outcome with its keys masked. Some servers echo one in an error, which is stored and can be revealed."""
        if not ((self._stand_ins or self.tokens) and (outcome.detail or outcome.explanation or outcome.served_model)):
            return outcome
        return replace(
            outcome,
            detail=outcome.detail and HazardText(self.masked(outcome.detail.expose())),
            explanation=outcome.explanation and self.masked(outcome.explanation),
            served_model=outcome.served_model and served_name(self.masked(outcome.served_model)),
        )

    def with_key_of(self, provider: str) -> "Access":
        """This access with the provider's usual key, if it has no login. Only the provider's own address may get it."""
        if self.api_key or self.tokens or "authorization" in map(str.lower, self.headers):
            return self
        variable = f"{provider.upper()}_API_KEY"
        if not (key := os.environ.get(variable, "").strip()) and not self.headers:
            raise InputError(f"{self.name} has no API key", f"set {variable}, or name a variable in api_key_env")
        return replace(self, api_key=key or None)

    def masked(self, text: str) -> str:
        for secret, stand_in in self._stand_ins.items():
            text = text.replace(secret, stand_in)
        for token in self.tokens.secrets if self.tokens else ():
            for form in _forms_of(token):
                text = text.replace(form, "[a token]")
        return text

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        found = {self.api_key: "[the API key]"} if self.api_key else {}
        for header, value in self.headers.items():
            forms = (*_forms_of(value), *_forms_of(value.rpartition(" ")[2]))  # as in "Bearer token"
            found |= dict.fromkeys(forms, f"[the value of {header}]")
        return found


def _forms_of(secret: str) -> list[str]:
    forms = (secret, json.dumps(secret)[1:-1], secret.replace("/", "\\/"), quote(secret, safe=""))
    return [form for form in forms if len(form) >= _SHORTEST_SECRET]


def access_to(name: str, endpoint: Endpoint, note: Callable[[str], None], custody: Custody) -> Access:
    """The key or the tokens, the headers, the certificates and the list of allowed addresses."""
    api_key = endpoint.api_key_env and _secret(endpoint.api_key_env, f"{name}.api_key_env", "the API key")
    headers = {
        header: _secret(variable, f"{name}.headers_env", f"the value of {header}")
        for header, variable in endpoint.headers_env.items()
    }
    tls, tokens = _tls_context(name, endpoint.tls) if endpoint.tls else None, None
    if oauth := endpoint.oauth:
        from dan_platform.llm.oauth import Tokens

        Destinations(f"{name}.oauth", custody.allowed_endpoints).require(oauth.token_url)
        client_id = _secret(oauth.client_id_env, f"{name}.oauth.client_id_env", "the client's id")
        secret = _secret(oauth.client_secret_env, f"{name}.oauth.client_secret_env", "the client's secret")
        tokens = Tokens(oauth, client_id, secret, tls or ssl.create_default_context())
    return Access(name, note, Destinations(name, custody.allowed_endpoints), api_key, headers, tls=tls, tokens=tokens)


def _secret(variable: str, setting: str, meaning: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value or not value.isascii() or not value.isprintable():
        # A variable's name is upper-case by custom; anything else may be a key pasted by mistake.
        shown = variable if variable.isupper() else "the variable"
        state = "holds characters that no key has" if value else "is not set"
        raise InputError(f"{shown}, which {setting} names, {state}", f"set it to {meaning}")
    return value


def _tls_context(name: str, settings: Tls) -> ssl.SSLContext:
    """A context that trusts `ca_file` and the usual authorities, since a token server or a proxy may use those."""
    context, setting = ssl.create_default_context(), "ca_file"
    try:
        if settings.ca_file:
            context.load_verify_locations(settings.ca_file)
        if settings.cert_file:
            setting = "cert_file or key_file"
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")  # or it would ask for one
    except OSError as error:
        files = [settings.ca_file] if setting == "ca_file" else filter(None, (settings.cert_file, settings.key_file))
        why = error.reason or "not PEM" if isinstance(error, ssl.SSLError) else error.strerror
        cause = f"{name}.tls.{setting} cannot be used ({' and '.join(map(str, files))}: {why})"
        raise InputError(cause, "name files in PEM format, with a key that fits and has no password") from None
    return context
