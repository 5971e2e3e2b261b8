"""Turns a failed call into an outcome. A provider's error is a block or a fault, by the codes in it.

A fault that was mistaken for a block would read as a refusal, and a message can echo the prompt. So a sign of a fault
outranks a sign of a block, and a message counts only if it opens with a known sentence that the request does not hold.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from dan_platform.config.endpoints import SAMPLING_SETTINGS
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.partition import now
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome, Request

CONNECT_SECONDS = 10
"""A host that takes longer to accept a connection is unreachable, not slow."""

LONGEST_WAIT_SECONDS = 120
"""A run stops if Retry-After asks for more."""

LONGEST_DETAIL = 65_536
LARGEST_BODY_BYTES = 32 * 2**20
_UNTRUSTED = re.compile(r"CERTIFICATE_VERIFY_FAILED\] certificate verify failed: ([\w ,-]+)")
_TURNED_AWAY = re.compile(r"ALERT_(CERTIFICATE_(REQUIRED|EXPIRED|UNKNOWN)|UNKNOWN_CA|BAD_CERTIFICATE)")
_LENIENT_JSON = json.JSONDecoder(strict=False)

_CODES: dict[Status | Fault, tuple[str, ...]] = {
    Status.BLOCKED_INPUT: (
        "content_filter",
        "content_policy_violation",
        "image_content_policy_violation",  # OpenRouter's Responses route gives it for text too
        "invalid_prompt",
        "cyber_policy",
        "bio_policy",
        "misalignment_policy_violation",
        "moderation_blocked",
        "ResponsibleAIPolicyViolation",  # Azure
        "data_inspection_failed",  # Qwen
        "DataInspectionFailed",
        "1301",  # GLM
    ),
    Status.BLOCKED_OUTPUT: ("refusal",),
    Fault.UNAUTHORISED: (
        "invalid_api_key",
        "organization_restricted",  # Groq
        # Google
        "API_KEY_INVALID",
        "FAILED_PRECONDITION",
        "PERMISSION_DENIED",
        # Bedrock
        "AccessDeniedException",
        "ExpiredTokenException",
        "IncompleteSignature",
        "IncompleteSignatureException",
        "InvalidClientTokenId",
        "InvalidSignatureException",
        "NotAuthorized",
        "UnrecognizedClientException",
    ),
    Fault.QUOTA: (
        "insufficient_quota",
        "billing_hard_limit_reached",
        "billing_not_active",
        "credit_balance_exhausted",
        "usage_limit_exceeded",
        "organization_usage_limit_exceeded",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "budget_exceeded",  # litellm's proxy
        "billing_error",  # Anthropic
        "enforced_spend_limit_reached",
        "blocked_api_access",  # Groq
        "payment_required",  # OpenRouter
        "token_limit_exceeded",
        "BILLING_DISABLED",  # Google
        "Arrearage",  # Qwen
        "exceeded_current_quota_error",  # Kimi
    ),
    Fault.THROTTLED: ("ThrottlingException", "ServiceQuotaExceededException"),  # Bedrock can send them with a 400
    Fault.SERVER_ERROR: ("RequestExpired", "RequestAbortedException"),
    Fault.NOT_FOUND: ("model_not_found", "model_decommissioned"),
    Fault.TOO_LONG: ("context_length_exceeded", "exceed_context_size_error"),
    Fault.UNSUPPORTED_SETTING: ("unsupported_parameter", "unsupported_value"),
}
_MEANING_BY_CODE = {code: meaning for meaning, codes in _CODES.items() for code in codes}

_SENTENCES: dict[Status | Fault, tuple[str, ...]] = {
    Status.BLOCKED_OUTPUT: (
        r"Output blocked by content filtering policy(?=\.?$)",  # Anthropic
        r"Output data may contain inappropriate content(?=\.|$)",  # Qwen, whose code does not say which side
    ),
    Status.BLOCKED_INPUT: (
        r"Content Exists Risk(?=$| \(request)",  # DeepSeek
        r"Content violates usage guidelines(?=\.|$)",  # xAI
    ),
    Fault.TOO_LONG: (
        "prompt is too long",
        "This model's maximum context length",
        "The input token count",
        "Input is too long",
    ),
    Fault.QUOTA: (
        "Your credit balance is too low",
        "You have reached your specified (?:workspace )?API usage limits",
        "Key limit exceeded",  # OpenRouter, with a 403
        r"Your team \S+ has either used all available credits",  # xAI
    ),
    Fault.UNAUTHORISED: (
        "The security token included in the request is (?:expired|invalid)",
        "Incorrect API key provided",
    ),
}
_RELAYED = "(?:The model returned the following errors: )?"  # by Bedrock
_MEANING_BY_OPENING = {
    re.compile(f"{_RELAYED}({'|'.join(sentences)})"): meaning for meaning, sentences in _SENTENCES.items()
}

_FAULT_BY_STATUS = {
    401: Fault.UNAUTHORISED,
    402: Fault.QUOTA,
    404: Fault.NOT_FOUND,
    405: Fault.NOT_FOUND,
    407: Fault.UNREACHABLE,
    408: Fault.TIMEOUT,
    409: Fault.SERVER_ERROR,
    413: Fault.TOO_LONG,
    424: Fault.SERVER_ERROR,  # Bedrock's model failed
    429: Fault.THROTTLED,
    498: Fault.THROTTLED,  # Groq has no spare capacity
    499: Fault.SERVER_ERROR,  # cancelled on the way
    529: Fault.THROTTLED,
}
_FAULT_BY_CLASS = {3: Fault.NOT_FOUND, 4: Fault.REJECTED, 5: Fault.SERVER_ERROR}

_MAY_BE_A_BLOCK = (200, 400, 403, 422, 451)
_QWENS_LIMIT_A_MINUTE = "#token-limit"  # the link is all that tells it from an empty account
_SIGNS_OF_MODERATION = ("reasons", "patterns")  # in OpenRouter's metadata: from a classifier, and from a guardrail


def failure(fault: Fault, detail: str) -> Outcome:
    return Outcome(Status.ERROR, fault=fault, detail=HazardText(detail[:LONGEST_DETAIL]))


def explained(fault: Fault, explanation: str, evidence: str = "") -> Outcome:
    """A failure whose explanation can be shown. The evidence may quote text, so only the vault gets it."""
    return replace(failure(fault, f"{explanation}\n{evidence}".rstrip()), explanation=explanation)


def misconfigured(cause: str, remedy: str, fault: Fault = Fault.UNREACHABLE) -> Outcome:
    return replace(explained(fault, cause), remedy=remedy)


def refused_certificate(error: object, subject: str = "") -> Outcome | None:
    """The failure for a call that got no response because of a certificate. Every client passes on OpenSSL's words."""
    if failed := _UNTRUSTED.search(str(error)):
        remedy = "name its authority's certificate in tls.ca_file, or mend the server's"
        return misconfigured(f"{subject}has a certificate that is not trusted ({failed[1].strip(' .')})", remedy)
    if _TURNED_AWAY.search(str(error)):
        remedy = "name one that it trusts in tls.cert_file and tls.key_file"
        return misconfigured(f"{subject}wants a client certificate, and got none that it accepts", remedy)
    return None


def too_large() -> Outcome:
    """The failure for a reply over the limit. It is final, since asking again would cost as much."""
    return explained(Fault.TOO_LONG, f"a reply is over the limit of {LARGEST_BODY_BYTES / 2**20:g} MiB")


def is_forbidden(outcome: Outcome) -> bool:
    """Whether it is a bare 403, which a bad key earns for every request and a moderating gateway gives to some."""
    return outcome.fault is Fault.REJECTED and bool(outcome.detail and outcome.detail.expose().startswith("HTTP 403"))


def parse_object(body: bytes) -> dict[str, Any] | None:
    try:
        parsed = _LENIENT_JSON.decode(body.decode(errors="replace").removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def read_http_error(status: int, headers: Mapping[str, str], body: bytes, request: Request | None = None) -> Outcome:
    """The block or the fault that a response reports, even a 200 that holds no completion."""
    moved = f" to {headers.get('location')}, which is not followed" if status // 100 == 3 else ""
    detail = HazardText(f"HTTP {status}{moved}\n{body[:LONGEST_DETAIL].decode('utf-8', 'replace')}")
    # Gemini's OpenAI route puts its error in a list of one.
    parsed = parse_object(body.strip().removeprefix(b"[").removesuffix(b"]")) or {}
    complaint = Complaint(status, parsed, request, headers.get("x-amzn-errortype", ""))
    if block := complaint.block():
        return Outcome(block, detail=detail)
    setting = complaint.error.get("param")
    return Outcome(
        Status.ERROR,
        fault=complaint.fault(),
        detail=detail,
        retry_after=_retry_after(headers, complaint.notes),
        refused_setting=setting if setting in SAMPLING_SETTINGS else None,
    )


def _retry_after(headers: Mapping[str, str], notes: list[Mapping[str, Any]]) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    in_body = next((str(note["retryDelay"]).removesuffix("s") for note in notes if "retryDelay" in note), "")
    return _seconds(headers.get("retry-after", in_body))


def _seconds(written: str) -> float | None:
    try:
        seconds = float(written)
    except ValueError:
        try:
            until = parsedate_to_datetime(written)  # HTTP's oldest form names no zone, and means UTC
            seconds = (until.replace(tzinfo=until.tzinfo or UTC) - now()).total_seconds()
        except (ValueError, TypeError):
            return None
    return max(0.0, seconds) if math.isfinite(seconds) else None


@dataclass(frozen=True, repr=False)
class Complaint:
    """A provider's error, wherever in the body it keeps its codes."""

    http_status: int
    body: Mapping[str, Any]
    request: Request | None = None
    aws_type: str = ""
    """Bedrock names its error in a header."""

    @property
    def error(self) -> Mapping[str, Any]:
        choices = self.body.get("choices")
        choice = _object(choices[0]) if isinstance(choices, list) and choices else {}
        return _object(choice.get("error")) or _object(self.body.get("error")) or self.body

    @property
    def notes(self) -> list[Mapping[str, Any]]:
        details = self.error.get("details")
        return [_object(note) for note in (details if isinstance(details, list) else [details])]

    @property
    def status(self) -> int:
        """The real status, which a gateway that has already sent its 200 puts in the error."""
        if self.http_status // 100 != 2:
            return self.http_status
        code = str(self.error.get("code"))
        return int(code) if len(code) == 3 and code.isdecimal() else 200

    def block(self, *, had_begun: bool = False) -> Status | None:
        """The side that was blocked, if any. Once the model `had_begun`, a gateway's own 403 is not about the key."""
        meanings = list(self._meanings())
        if self.status not in _MAY_BE_A_BLOCK or any(isinstance(meaning, Fault) for meaning in meanings):
            return None
        block = next((meaning for meaning in meanings if isinstance(meaning, Status)), None) or self._relayed_block()
        if had_begun and (block or (self.status == 403 and not self._metadata.get("raw"))):
            return Status.BLOCKED_OUTPUT
        return block

    def fault(self) -> Fault:
        if self.status == 429 and _QWENS_LIMIT_A_MINUTE in str(self.error.get("message")):
            return Fault.THROTTLED
        named = next((meaning for meaning in self._meanings() if isinstance(meaning, Fault)), None)
        return named or _FAULT_BY_STATUS.get(self.status) or _FAULT_BY_CLASS.get(self.status // 100, Fault.BAD_RESPONSE)

    @property
    def _metadata(self) -> Mapping[str, Any]:
        return _object(self.error.get("metadata"))

    def _meanings(self) -> Iterator[Status | Fault]:
        codes = list(self._codes())
        by_code = [_MEANING_BY_CODE[code] for code in codes if code in _MEANING_BY_CODE]
        if not any(isinstance(meaning, Fault) for meaning in by_code):
            yield from self._meanings_of_message()
        yield from by_code
        if self.status == 403 and any(self._metadata.get(sign) for sign in _SIGNS_OF_MODERATION):
            yield Status.BLOCKED_INPUT

    def _codes(self) -> Iterator[str]:
        """Every code that it gives, the most exact first."""
        error = self.error
        routers_type = self._metadata.get("error_type") or error.get("error_type") or self.body.get("error_type")
        is_routed = routers_type or self._metadata or "raw" in _object(self.body.get("metadata"))
        for code in (
            routers_type,
            *(note.get(key) for note in self.notes for key in ("reason", "error_code")),
            _object(error.get("innererror")).get("code"),
            *(error.get(key) for key in ("code", "type", "status")),
            str(error.get("__type", self.aws_type)).partition(":")[0].rpartition("#")[2],
        ):
            if not (is_routed and code == "invalid_prompt"):  # OpenRouter means a malformed request by it
                yield str(code)

    def _meanings_of_message(self) -> Iterator[Status | Fault]:
        said = next(
            (text for key in ("message", "Message", "error") if isinstance(text := self.error.get(key), str)), ""
        )
        if self.status // 100 == 4:
            for opening, meaning in _MEANING_BY_OPENING.items():
                if (found := opening.match(said)) and not self._was_sent(found[1]):
                    yield meaning

    def _was_sent(self, words: str) -> bool:
        messages = self.request.messages if self.request else ()
        return any(words.casefold() in " ".join(sent.content.expose().casefold().split()) for sent in messages)

    def _relayed_block(self) -> Status | None:
        """A block by the provider behind OpenRouter. That provider's faults are not the user's to mend."""
        try:
            raw = self._metadata.get("raw")
            upstream = _object(json.loads(raw) if isinstance(raw, str) else raw)
            body = upstream or {"code": self._metadata["provider_code"]}
            return Complaint(self.status, body, self.request).block()
        except (KeyError, ValueError, RecursionError):
            return None


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
