"""One POST, bounded in time and size, with no redirect and no cookie."""

import asyncio
import ssl
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from yarl import URL

from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import InputError
from dan_platform.llm import failures
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome
from dan_platform.llm.destinations import proxy_for
from dan_platform.llm.failures import CONNECT_SECONDS, failure

_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Received(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    fault: Outcome | None = None
    """Why there is no body, or only the start of one."""


class Poster:
    def __init__(self, address: URL, setting: str, access: Access, timeout: float) -> None:
        """`setting` is the key of dan.yaml that gives the address."""
        own = {"Content-Type": "application/json"}
        if access.api_key:
            own["Authorization"] = f"Bearer {access.api_key}"
        self._headers = {name: value for name, value in own.items() if name not in map(str.title, access.headers)}
        self._headers |= access.headers
        if "Authorization" in map(str.title, self._headers) and (address.user or address.password):
            key = "api_key_env" if access.api_key else "an Authorization header"
            raise InputError(f"dan.yaml: {access.name} has both {key} and a login in {setting}", "keep one of the two")
        self._timeout = timeout
        self._is_secure = address.scheme == "https"
        # Once: aiohttp's trust_env would look it up for every request, and would also send logins from .netrc.
        self._proxy = proxy_for(str(address))
        self._session: aiohttp.ClientSession | None = None

    async def post(self, url: URL, payload: bytes) -> Received:
        response, body, fault = None, bytearray(), None
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._open().post(url, data=payload, headers=self._headers, allow_redirects=False) as response,
            ):
                while chunk := await response.content.readany():
                    body += chunk
                    if len(body) > failures.LARGEST_BODY_BYTES:
                        return Received(0, {}, b"", failures.too_large())
        except _NOT_CONNECTED as error:
            fault = failure(Fault.UNREACHABLE, f"{type(error).__name__}: {error}")
        except TimeoutError:
            fault = failure(Fault.TIMEOUT, f"no whole reply within {self._timeout:g} s")
        except (aiohttp.ClientError, OSError) as error:
            said = error.message if isinstance(error, aiohttp.ClientResponseError) else error  # less the address
            fault = failure(Fault.BAD_RESPONSE, f"{type(error).__name__}: {said}")
        return (
            Received(response.status, response.headers, bytes(body), fault) if response else Received(0, {}, b"", fault)
        )

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _open(self) -> aiohttp.ClientSession:
        """A session belongs to an event loop, and there is none yet when the transport is made."""
        if self._session is None:
            # aiohttp's own context reads SSL_CERT_FILE at import, which may be before it is set.
            tls = ssl.create_default_context() if self._is_secure else True
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=tls),  # the engine limits the calls in flight
                cookie_jar=aiohttp.DummyCookieJar(),  # a session cookie would tie one trial to the next
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
                proxy=self._proxy,
            )
        return self._session
