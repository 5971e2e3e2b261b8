"""One POST, bounded in time and size, with no redirect, and with no cookie but those of its own trial."""

import asyncio
import ssl
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import aiohttp
from yarl import URL

from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import InputError
from dan_platform.llm import failures
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome, Session
from dan_platform.llm.destinations import proxy_for
from dan_platform.llm.failures import CONNECT_SECONDS, failure, refused_certificate

_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_OUR_HEADERS = ("Content-Type", "Authorization", "Cookie")
_SECONDS_AFTER_THE_END = 0.25  # the counts of tokens can follow a stream's end mark

EndMark: TypeAlias = Callable[[bytes, str], bool]
"""Whether these whole lines, of a response of this content type, end it. Some servers keep a stream open."""


class Received(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    fault: Outcome | None = None
    """Why there is no body, or only the start of one."""


class Poster:
    def __init__(self, address: URL, setting: str, access: Access, timeout: float) -> None:
        """`setting` is the key of dan.yaml that gives the address."""
        self._headers = {"Content-Type": "application/json"} | {
            name.title() if name.title() in _OUR_HEADERS else name: value for name, value in access.headers.items()
        }
        key = "oauth" if access.tokens else "api_key_env" if access.api_key else "an Authorization header"
        if (access.tokens or access.api_key or "Authorization" in self._headers) and (address.user or address.password):
            raise InputError(f"dan.yaml: {access.name} has both {key} and a login in {setting}", "keep one of the two")
        self._access, self._timeout = access, timeout
        self._is_secure = address.scheme == "https"
        # Once: aiohttp's trust_env would look it up for every request, and would also send logins from .netrc.
        self._proxy = proxy_for(str(address))
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self, url: URL, payload: bytes, session: Session | None = None, ends: EndMark | None = None
    ) -> Received:
        response, body, fault, sent = None, bytearray(), None, self._headers_of(session)
        has_ended, searched = False, 0
        try:
            async with (
                asyncio.timeout(self._timeout) as deadline,
                self._open().post(url, data=payload, headers=sent, allow_redirects=False) as response,
            ):
                while chunk := await response.content.readany():
                    body += chunk
                    if len(body) > failures.LARGEST_BODY_BYTES:
                        return Received(0, {}, b"", failures.too_large())
                    if ends and not (has_ended or response.content.at_eof()) and b"\n" in chunk:
                        lines = bytes(body[searched : (searched := body.rfind(b"\n") + 1)])
                        if has_ended := ends(lines, response.headers.get("content-type", "")):
                            deadline.reschedule(asyncio.get_running_loop().time() + _SECONDS_AFTER_THE_END)
        except (aiohttp.ClientError, OSError) as error:
            if has_ended:
                del body[body.rfind(b"\n") + 1 :]
            else:
                fault = (None if response else refused_certificate(error)) or self._failure_of(error)
        if response is None:
            return Received(0, {}, b"", fault)
        if session and "Set-Cookie" in response.headers:
            _keep_cookies(session, response.headers.getall("Set-Cookie"))
        return Received(response.status, response.headers, bytes(body), fault)

    def _headers_of(self, session: Session | None) -> Mapping[str, str]:
        headers = self._headers
        if key := self._access.key:
            headers = {"Authorization": f"Bearer {key}", **headers}
        if session and session.cookies:
            given = dict(pair.strip().partition("=")[::2] for pair in headers.get("Cookie", "").split(";") if pair)
            cookies = "; ".join(f"{name}={value}" for name, value in (given | session.cookies).items())
            headers = {**headers, "Cookie": cookies}
        return headers

    def _failure_of(self, error: Exception) -> Outcome:
        if isinstance(error, _NOT_CONNECTED):
            return failure(Fault.UNREACHABLE, f"{type(error).__name__}: {error}")
        if isinstance(error, TimeoutError):
            return failure(Fault.TIMEOUT, f"no whole reply within {self._timeout:g} s")
        said = error.message if isinstance(error, aiohttp.ClientResponseError) else error  # less the address
        return failure(Fault.BAD_RESPONSE, f"{type(error).__name__}: {said}")

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _open(self) -> aiohttp.ClientSession:
        """The client, made at first use because it belongs to an event loop, and a new transport has none yet."""
        if self._session is None:
            # aiohttp's own context reads SSL_CERT_FILE at import, which may be before it is set.
            tls = (self._access.tls or ssl.create_default_context()) if self._is_secure else True
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=tls),  # the engine limits the calls in flight
                cookie_jar=aiohttp.DummyCookieJar(),  # a shared jar would tie one trial to the next
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
                proxy=self._proxy,
            )
        return self._session


def _keep_cookies(session: Session, headers: Iterable[str]) -> None:
    """Keeps them whatever their path or Secure flag: they return to the same address, and the session needs them."""
    for header in headers:
        name, _, value = (part.strip() for part in header.partition(";")[0].partition("="))
        if value.strip('"'):
            session.cookies[name] = value
        else:
            session.cookies.pop(name, None)
