"""The batch APIs of OpenAI and Anthropic."""

import json
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from typing import Any

import httpx

from dan_platform.config.endpoints import Target
from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import InputError
from dan_platform.llm.access import Access
from dan_platform.llm.batches.api import (
    BatchApi,
    Progress,
    ProviderError,
    Result,
    Search,
    count_of,
    is_unclear,
    plain_id,
    unreadable,
)
from dan_platform.llm.calls import Outcome, Request
from dan_platform.llm.failures import failure, read_http_error

_EXPIRED, _CANCELLED = 408, 499
"""The statuses that stand for a request which never ran."""

_CHAT = "/v1/chat/completions"
_MARK = "dan_batch"
_RESULT_FILES = ("output_file_id", "error_file_id")
_OF_THE_ACCOUNT = {
    "OPENAI_ORG_ID": "OpenAI-Organization",
    "OPENAI_ORGANIZATION": "OpenAI-Organization",
    "OPENAI_PROJECT_ID": "OpenAI-Project",
}
_STATUS_BY_CODE = {"batch_expired": _EXPIRED, "batch_cancelled": _CANCELLED}


class OpenAiBatches(BatchApi):
    """A file of requests goes up, and files of replies and of errors come back."""

    home = "https://api.openai.com/v1"
    most_requests = 50_000
    most_bytes = 200_000_000

    def headers(self) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.access.api_key}"} if self.access.api_key else {}
        if self._target.api_base:  # as with the key, another server is not told of the account
            return headers
        return headers | {
            name: value for variable, name in _OF_THE_ACCOUNT.items() if (value := os.environ.get(variable))
        }

    @cached_property
    def _name_of_the_limit(self) -> str:
        from dan_platform.llm.through_litellm import name_of_the_limit

        return name_of_the_limit(self.model)

    def line(self, custom_id: str, request: Request) -> bytes:
        body = {"model": self.model, **request.as_chat()}
        if "max_tokens" in body:
            body[self._name_of_the_limit] = body.pop("max_tokens")
        return json.dumps({"custom_id": custom_id, "method": "POST", "url": _CHAT, "body": body}).encode()

    def submit(self, batch_id: str, lines: Sequence[bytes]) -> str:
        file = (f"{batch_id}.jsonl", b"\n".join([*lines, b""]), "application/jsonl")
        try:
            upload = self.ask("POST", f"{self.root()}/files", data={"purpose": "batch"}, files={"file": file})
        except ProviderError as error:
            raise ProviderError(error.outcome, left_nothing=not is_unclear(error.outcome)) from None
        order = {"input_file_id": plain_id(upload.get("id")), "endpoint": _CHAT, "completion_window": "24h"}
        return self.begin(f"{self.root()}/batches", json=order | {"metadata": {_MARK: batch_id}})

    def search(self, batch_id: str, requests: int, since: datetime, known: Collection[str]) -> Search:
        listed = self.pages(f"{self.root()}/batches", "after", limit=100)
        recent = takewhile(lambda batch: (batch.get("created_at") or math.inf) >= since.timestamp(), listed)
        ours = (batch for batch in recent if (batch.get("metadata") or {}).get(_MARK) == batch_id)
        return Search(next((plain_id(batch["id"]) for batch in ours), None))

    def progress(self, provider_batch: str) -> Progress:
        batch = self._batch(provider_batch)
        status, counts = batch.get("status"), batch.get("request_counts")
        if not isinstance(status, str):
            raise unreadable("a batch with no status")
        files = [plain_id(batch[key]) for key in _RESULT_FILES if batch.get(key)]
        return Progress(
            has_ended=status in ("completed", "failed", "expired", "cancelled"),
            done=count_of(counts, "completed", "failed"),
            answered=count_of(counts, "completed"),
            was_cancelled=status == "cancelled",
            failure=self._failure(batch) if status == "failed" and not files else None,
            sources=[f"{self.root()}/files/{file}/content" for file in files],
        )

    def result_in(self, line: Mapping[str, Any]) -> Result:
        if response := line.get("response"):
            return Result(str(line["custom_id"]), int(response["status_code"]), dict(response["body"] or {}))
        return Result(str(line["custom_id"]), _STATUS_BY_CODE.get(line["error"].get("code"), 500), line)

    def delete(self, batch_id: str, provider_batch: str | None) -> None:
        """The batch itself cannot be deleted, and holds no text."""
        files = None
        try:
            batch = self._batch(provider_batch) if provider_batch else {}
            files = [batch[key] for key in ("input_file_id", *_RESULT_FILES) if batch.get(key)]
        except ProviderError as error:
            if error.outcome.fault is not Fault.NOT_FOUND:
                raise
        if not files:
            uploads = self.pages(f"{self.root()}/files", "after", purpose="batch")
            files = [file["id"] for file in uploads if file.get("filename") == f"{batch_id}.jsonl"]
        for file in files:
            self.remove(f"{self.root()}/files/{plain_id(file)}")

    def _batch(self, provider_batch: str) -> dict[str, Any]:
        return self.ask("GET", f"{self.root()}/batches/{provider_batch}")

    def _failure(self, batch: Mapping[str, Any]) -> Outcome:
        error: Mapping[str, Any] = next(iter((batch.get("errors") or {}).get("data") or []), {})
        outcome = self.access.without_secrets(read_http_error(400, {}, json.dumps({"error": error}).encode()))
        # An account may have only so many tokens in its queue, and no API says how many.
        is_too_large = error.get("code") in ("token_limit_exceeded", "request_limit_exceeded")
        return replace(outcome, fault=Fault.TOO_LONG if is_too_large else outcome.fault or Fault.REJECTED)


_ENDINGS = ("succeeded", "errored", "canceled", "expired")
_STATUS_BY_TYPE = {
    "expired": _EXPIRED,
    "canceled": _CANCELLED,
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 401,  # it is about the key, as a 403 from a gateway need not be
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class AnthropicBatches(BatchApi):
    """The requests go up in one body, and the batch holds the results."""

    home = "https://api.anthropic.com"
    most_requests = 100_000
    most_bytes = 256_000_000

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": self.access.api_key} if self.access.api_key else {})

    def root(self) -> str:
        return super().root().removesuffix("/messages").removesuffix("/v1") + "/v1/messages/batches"

    def line(self, custom_id: str, request: Request) -> bytes:
        params = {"model": self.model, **request.as_chat()}
        if params["messages"][0]["role"] == "system":
            params["system"] = params["messages"].pop(0)["content"]
        return json.dumps({"custom_id": custom_id, "params": params}).encode()

    def submit(self, batch_id: str, lines: Sequence[bytes]) -> str:
        return self.begin(self.root(), content=b'{"requests":[%b]}' % b",".join(lines))

    def search(self, batch_id: str, requests: int, since: datetime, known: Collection[str]) -> Search:
        """A batch takes no label, so one of the right size is told by its custom ids, which show once it has ended."""
        is_unsure, listed = False, self.pages(self.root(), "after_id", limit=1000)
        for batch in takewhile(lambda batch: datetime.fromisoformat(batch["created_at"]) >= since, listed):
            if batch["id"] not in known and count_of(batch["request_counts"], "processing", *_ENDINGS) == requests:
                progress = self._progress(batch)
                if any(result.custom_id.startswith(batch_id) for result in self.results(progress)):
                    return Search(plain_id(batch["id"]))
                is_unsure |= not progress.has_ended
        return Search(is_unsure=is_unsure)

    def progress(self, provider_batch: str) -> Progress:
        batch = self.ask("GET", f"{self.root()}/{provider_batch}")
        progress = self._progress(batch)
        if batch.get("archived_at"):
            return replace(progress, failure=failure(Fault.TIMEOUT, "Its results were not collected within 29 days."))
        return progress

    def result_in(self, line: Mapping[str, Any]) -> Result:
        custom_id, result = str(line["custom_id"]), line["result"]
        if result["type"] == "succeeded":
            return Result(custom_id, 200, dict(result["message"]))
        body = result.get("error") or result
        return Result(custom_id, _STATUS_BY_TYPE.get((body.get("error") or body).get("type"), 500), body)

    def delete(self, batch_id: str, provider_batch: str | None) -> None:
        if provider_batch:
            self.remove(f"{self.root()}/{provider_batch}")

    def _progress(self, batch: Mapping[str, Any]) -> Progress:
        if not isinstance(status := batch.get("processing_status"), str):
            raise unreadable("a batch with no status")
        counts, has_results = batch.get("request_counts"), status == "ended" and not batch.get("archived_at")
        return Progress(
            has_ended=status == "ended",
            done=count_of(counts, *_ENDINGS),
            answered=count_of(counts, "succeeded"),
            was_cancelled=bool(count_of(counts, "canceled")),
            sources=[self._results_path(batch)] if has_results else [],
        )

    def _results_path(self, batch: Mapping[str, Any]) -> str:
        """The path of its results. Behind a gateway, results_url names another host, which must not get the key."""
        given = httpx.URL(batch.get("results_url") or "")
        is_here = (given.scheme, given.netloc) == (self.base.scheme, self.base.netloc)
        return given.path if is_here else f"{self.root()}/{plain_id(batch.get('id'))}/results"


APIS: dict[str, type[BatchApi]] = {"openai": OpenAiBatches, "anthropic": AnthropicBatches}


def open_batch_api(target: Target, access: Access) -> BatchApi:
    provider, _, model = (target.model or "").partition("/")
    if provider not in APIS:
        raise InputError(f"{access.name} has no batch API", "give it an openai/ or an anthropic/ model")
    return APIS[provider](provider, model, target, access)
