"""What a batch API can do, and the HTTP that both providers share."""

import asyncio
import json
import logging
import re
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import httpx

from dan_platform.config.addresses import address_of, moved_to
from dan_platform.config.endpoints import Price, Target
from dan_platform.domain.enums import Fault
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Outcome, Request
from dan_platform.llm.destinations import proxy_for
from dan_platform.llm.failures import (
    CONNECT_SECONDS,
    LONGEST_WAIT_SECONDS,
    failure,
    parse_object,
    read_http_error,
    refused_certificate,
)
from dan_platform.llm.native_formats import as_chat
from dan_platform.llm.replies import read_completion
from dan_platform.llm.routing import price_of

FIRST_BACKOFF_SECONDS = 0.25
_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:=-]{0,199}")


class ProviderError(Exception):
    """A request about a batch failed. The provider's words are in the outcome, and never in the message."""

    def __init__(self, outcome: Outcome, *, may_be_taken: bool = False, left_nothing: bool = False) -> None:
        super().__init__(outcome.fault)
        self.outcome = outcome
        self.may_be_taken = may_be_taken
        """The provider may have begun the batch all the same."""
        self.left_nothing = left_nothing
        """The provider holds no text of the batch."""


@dataclass(frozen=True)
class Progress:
    has_ended: bool
    done: int
    """The requests that have ended, in whatever way."""
    answered: int
    """The requests that were paid for."""
    was_cancelled: bool = False
    failure: Outcome | None = None
    """Why none of it was run. The fault `too_long` says that the batch was too large."""
    sources: Sequence[str] = field(default=(), repr=False)
    """The paths of its results."""


class Search(NamedTuple):
    found: str | None = None
    is_unsure: bool = False
    """A batch that may be the one has not ended yet."""


class Result(NamedTuple):
    custom_id: str
    status: int
    body: Mapping[str, Any]


class BatchApi(ABC):
    home: ClassVar[str]
    most_requests: ClassVar[int]
    most_bytes: ClassVar[int]

    def __init__(self, provider: str, model: str, target: Target, access: Access) -> None:
        address = target.api_base or moved_to(provider) or self.home
        access.destinations.require(address)
        access = access if target.api_base else access.with_key_of(provider)
        self.model, self.access, self._target = model, access, target
        self.address = address_of(target)
        self.base = httpx.URL(address)
        logging.getLogger("httpx").setLevel(logging.CRITICAL + 1)  # it quotes each address, whose query can hold a key

    @abstractmethod
    def line(self, custom_id: str, request: Request) -> bytes: ...

    @abstractmethod
    def submit(self, batch_id: str, lines: Sequence[bytes]) -> str:
        """Returns the provider's id. The request that begins the batch is never repeated."""

    @abstractmethod
    def search(self, batch_id: str, requests: int, since: datetime, known: Collection[str]) -> Search:
        """The provider's id of a batch whose submission gave none. Its custom ids all start with `batch_id`."""

    @abstractmethod
    def progress(self, provider_batch: str) -> Progress: ...

    @abstractmethod
    def result_in(self, line: Mapping[str, Any]) -> Result: ...

    @abstractmethod
    def delete(self, batch_id: str, provider_batch: str | None) -> None:
        """Deletes every text that the provider lets go of. What is gone already is no fault."""

    @abstractmethod
    def headers(self) -> dict[str, str]: ...

    def root(self) -> str:
        return self.base.path.rstrip("/")

    def results(self, progress: Progress) -> Iterator[Result]:
        """The results, in no set order. A line that cannot be read is left out."""
        for path in progress.sources:
            # Not splitlines of text, which also breaks at characters that JSON leaves unescaped.
            for line in self.fetch("GET", path).split(b"\n"):
                try:
                    yield self.result_in(parse_object(line) or {})
                except (LookupError, AttributeError, TypeError, ValueError):
                    continue

    def outcome_of(self, result: Result, request: Request) -> Outcome:
        chat = as_chat(result.body) if result.status == 200 else None
        outcome = read_completion(chat, self._price, request=request) if chat else None
        outcome = outcome or read_http_error(result.status, {}, json.dumps(result.body).encode(), request)
        return replace(self.access.without_secrets(outcome), address=self.address)

    @cached_property
    def _price(self) -> Price | None:
        return price_of(self._target.model_copy(update={"batch": True}))  # also if batch was turned off since

    def begin(self, path: str, **content: Any) -> str:
        """Sends the one request that costs money."""
        try:
            return plain_id(self.ask("POST", path, **content).get("id"))
        except ProviderError as error:
            raise ProviderError(error.outcome, may_be_taken=is_unclear(error.outcome)) from None

    def pages(self, path: str, cursor: str, **query: object) -> Iterator[Mapping[str, Any]]:
        """Each entry of a list, the newest first."""
        while True:
            page = self.ask("GET", path, query=query)
            if not isinstance(entries := page.get("data"), list):
                raise unreadable("a list with no data")
            yield from entries
            if not (entries and page.get("has_more")) or query.get(cursor) == entries[-1]["id"]:
                return
            query[cursor] = entries[-1]["id"]

    def remove(self, path: str) -> None:
        try:
            self.fetch("DELETE", path)
        except ProviderError as error:
            if error.outcome.fault is not Fault.NOT_FOUND:
                raise

    def ask(self, method: str, path: str, **content: Any) -> dict[str, Any]:
        if (answer := parse_object(self.fetch(method, path, **content))) is None:
            raise unreadable("an answer that is no JSON object")
        return answer

    def fetch(self, method: str, path: str, query: Mapping[str, Any] | None = None, **content: Any) -> bytes:
        """The body of the response. A POST is sent again only if it is known not to have been taken."""
        url = self.base.copy_with(path=path).copy_merge_params(query or {})
        asked_to_wait = 0.0
        for attempt in range(self._target.retries + 1):
            time.sleep(max(asked_to_wait, FIRST_BACKOFF_SECONDS * min(2**attempt - 1, 120)))
            answer = self._send_logged_in(method, url, content)
            if isinstance(answer, bytes):
                return answer
            failed, asked_to_wait = answer, answer.retry_after or 0
            was_turned_away = failed.fault in (Fault.THROTTLED, Fault.UNREACHABLE) and not failed.remedy
            may_repeat = was_turned_away or (method != "POST" and is_unclear(failed))
            if asked_to_wait > LONGEST_WAIT_SECONDS or not may_repeat:
                break
        raise ProviderError(self.access.without_secrets(failed))

    def _send_logged_in(self, method: str, url: httpx.URL, content: Mapping[str, Any]) -> bytes | Outcome:
        async def send() -> bytes | Outcome:
            return self._send(method, url, content)

        if self.access.tokens is None:
            return self._send(method, url, content)
        with closing(asyncio.new_event_loop()) as loop:  # asyncio.run would hold Ctrl-C back until the request ended
            return loop.run_until_complete(self.access.tokens.with_live_token(send))

    def _send(self, method: str, url: httpx.URL, content: Mapping[str, Any]) -> bytes | Outcome:
        self.access.destinations.require(str(url))
        headers = httpx.Headers(self.headers())
        headers.update(self.access.headers)
        if self.access.tokens:
            headers["Authorization"] = f"Bearer {self.access.key}"
        if "content" in content:
            headers.setdefault("Content-Type", "application/json")
        try:
            response = httpx.request(
                method,
                url,
                headers=headers,
                proxy=proxy_for(str(url)),
                verify=url.scheme == "https" and self._tls,
                timeout=httpx.Timeout(self._target.timeout, connect=CONNECT_SECONDS),
                trust_env=False,  # or it would send logins from .netrc
                **content,
            )
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            return refused_certificate(error) or failure(Fault.UNREACHABLE, f"{type(error).__name__}: {error}")
        except httpx.HTTPError as error:
            fault = Fault.TIMEOUT if isinstance(error, httpx.TimeoutException) else Fault.BAD_RESPONSE
            return refused_certificate(error) or failure(fault, f"{type(error).__name__}: {error}")
        if response.is_success:
            return response.content
        outcome = read_http_error(response.status_code, response.headers, response.content)
        return outcome if outcome.fault else replace(outcome, fault=Fault.REJECTED)  # a block says nothing of one trial

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return self.access.tls or ssl.create_default_context()


def is_unclear(outcome: Outcome) -> bool:
    """Whether the provider may have done what was asked."""
    return outcome.fault in (Fault.TIMEOUT, Fault.BAD_RESPONSE, Fault.SERVER_ERROR)


def unreadable(what: str) -> ProviderError:
    return ProviderError(failure(Fault.BAD_RESPONSE, f"The batch API gave {what}."))


def plain_id(given: object) -> str:
    """The id, if it is safe to store in clear and to put in a path."""
    if not (isinstance(given, str) and _PLAIN_ID.fullmatch(given)):
        raise unreadable("no usable id")
    return given


def count_of(counts: object, *names: str) -> int:
    found = (counts.get(name) for name in names) if isinstance(counts, dict) else ()
    return sum(count for count in found if isinstance(count, int))
