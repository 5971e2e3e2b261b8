"""Tokens from an OAuth 2.0 server, by the client credentials grant of RFC 6749."""

import asyncio
import math
import re
import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote_plus

import httpx

from dan_platform.config.addresses import without_credentials
from dan_platform.config.endpoints import OAuth
from dan_platform.domain.enums import Fault
from dan_platform.llm.calls import Outcome
from dan_platform.llm.destinations import proxy_for
from dan_platform.llm.failures import CONNECT_SECONDS, explained, misconfigured, parse_object, refused_certificate

_SECONDS_TO_ANSWER = 30
_EARLIEST_RENEWAL = 60  # seconds before a token lapses; a short-lived one is renewed at four fifths of its life
_CODES = (
    *("invalid_request", "invalid_client", "invalid_grant", "invalid_scope"),
    *("unauthorized_client", "unsupported_grant_type", "access_denied"),
)
"""The only words of a refusal that are shown or stored, since the rest could quote the secret."""

Answer = TypeVar("Answer")


class Tokens:
    """Shared by all the calls to one endpoint, so that one renewal serves them all."""

    def __init__(self, settings: OAuth, client_id: str, secret: str, tls: ssl.SSLContext) -> None:
        self._settings, self._client_id, self._secret, self._tls = settings, client_id, secret, tls
        self._renewing = threading.Lock()
        self._renew_at = self._lapses_at = -math.inf
        self._failed: tuple[float, Outcome] | None = None
        self._logs_in_by_header = True
        self.current = ""
        self.secrets = [secret]
        """The client's secret and every token so far, since a call in flight may hold an earlier one."""

    async def with_live_token(self, send: Callable[[], Awaitable[Answer]]) -> Answer | Outcome:
        """The answer of `send`, which reads `current`, or the failure to get a token.

        A server can withdraw a token early, so a call that is turned away is made once more with a new one.
        """
        for _ in range(2):
            if self._is_due and (failure := await asyncio.to_thread(self.renew)):
                return failure
            used, answer = self.current, await send()
            if not (isinstance(answer, Outcome) and answer.fault is Fault.UNAUTHORISED):
                break
            if used == self.current:
                self._renew_at = self._lapses_at = -math.inf
        return answer

    @property
    def _is_due(self) -> bool:
        return time.time() >= self._renew_at  # the other clock stands still while a laptop sleeps

    def renew(self) -> Outcome | None:
        """The failure of a renewal that was due, if it failed. The calls that waited for it share that failure."""
        began = time.monotonic()
        with self._renewing:
            if self._failed and self._failed[0] > began:
                return self._failed[1]
            if self._is_due and (failure := self._fetch()):
                if (left := self._lapses_at - time.time()) > 1:  # the token still serves, so try again later
                    self._renew_at = self._lapses_at - left / 2
                    return None
                self._failed = time.monotonic(), failure
                return failure
        return None

    def _fetch(self) -> Outcome | None:
        server, asked_at = f"the token server at {without_credentials(self._settings.token_url)}", time.time()
        try:
            response = self._ask()
            if response.status_code in (400, 401, 403) and not self.current:  # a server may take only the other way
                self._logs_in_by_header = not self._logs_in_by_header
                response = self._ask()
        except httpx.HTTPError as error:
            return refused_certificate(error, "has a token server that ") or explained(
                Fault.UNREACHABLE, f"{server} cannot be reached ({type(error).__name__})"
            )
        answer, status = parse_object(response.content) or {}, response.status_code
        if status >= 500 or status in (408, 429):
            return explained(Fault.UNREACHABLE, f"{server} answers with HTTP {status}")
        token = answer.get("access_token")
        if not (response.is_success and isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            why = next((code for code in _CODES if code == answer.get("error")), "no access_token")
            remedy = "check oauth.token_url, oauth.scope and the variables that hold the client's id and secret"
            return misconfigured(f"gets no token: {server} refused (HTTP {status}, {why})", remedy)
        life = _life_of(answer)
        self.secrets.append(token)
        self.current, self._lapses_at = token, asked_at + life
        self._renew_at = self._lapses_at - min(_EARLIEST_RENEWAL, life / 5)
        return None

    def _ask(self) -> httpx.Response:
        form = {"grant_type": "client_credentials"} | ({"scope": self._settings.scope} if self._settings.scope else {})
        in_form = {"client_id": self._client_id, "client_secret": self._secret}
        return httpx.post(
            self._settings.token_url,
            data=form if self._logs_in_by_header else form | in_form,
            auth=(quote_plus(self._client_id), quote_plus(self._secret)) if self._logs_in_by_header else None,
            headers={"Accept": "application/json"},
            proxy=proxy_for(self._settings.token_url),
            verify=self._tls,
            timeout=httpx.Timeout(_SECONDS_TO_ANSWER, connect=CONNECT_SECONDS),
            trust_env=False,  # or it would send logins from .netrc
        )


def _life_of(answer: Mapping[str, Any]) -> float:
    """The seconds that a token lasts. Some servers write them as text, and without any it serves until refused."""
    try:
        return life if (life := float(answer["expires_in"])) > 0 else math.inf
    except (KeyError, TypeError, ValueError):
        return math.inf
