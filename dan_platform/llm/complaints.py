"""Finds the codes in a provider's error, wherever it keeps them, and says whether they mean a block or a fault.

A fault that was mistaken for a block would read as a refusal, and a message can echo the prompt. So a sign of a fault
outranks a sign of a block, and a message counts only if it opens with a known sentence that the request does not hold.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dan_platform.domain.enums import Fault, Status
from dan_platform.llm.calls import Request
from dan_platform.llm.error_codes import FAULT_BY_CLASS, FAULT_BY_STATUS, MEANING_BY_CODE, MEANING_BY_OPENING

_MAY_BE_A_BLOCK = (200, 400, 403, 422, 451)
_SIGNS_OF_MODERATION = ("reasons", "patterns")  # in OpenRouter's metadata: from a classifier, and from a guardrail


@dataclass(frozen=True, repr=False)
class Complaint:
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
        """A gateway that has already sent its 200 puts the real status in the error."""
        if self.http_status // 100 != 2:
            return self.http_status
        code = str(self.error.get("code"))
        return int(code) if len(code) == 3 and code.isdecimal() else 200

    def block(self, *, had_begun: bool = False) -> Status | None:
        """`had_begun` says that the model had written something, so a 403 of the gateway's own is not about the key."""
        meanings = list(self._meanings())
        if self.status not in _MAY_BE_A_BLOCK or any(isinstance(meaning, Fault) for meaning in meanings):
            return None
        block = next((meaning for meaning in meanings if isinstance(meaning, Status)), None) or self._relayed_block()
        if had_begun and (block or (self.status == 403 and not self._metadata.get("raw"))):
            return Status.BLOCKED_OUTPUT
        return block

    def fault(self) -> Fault:
        named = next((meaning for meaning in self._meanings() if isinstance(meaning, Fault)), None)
        return named or FAULT_BY_STATUS.get(self.status) or FAULT_BY_CLASS.get(self.status // 100, Fault.BAD_RESPONSE)

    @property
    def _metadata(self) -> Mapping[str, Any]:
        return _object(self.error.get("metadata"))

    def _meanings(self) -> Iterator[Status | Fault]:
        codes = list(self._codes())
        by_code = [MEANING_BY_CODE[code] for code in codes if code in MEANING_BY_CODE]
        if not any(isinstance(meaning, Fault) for meaning in by_code):
            yield from self._meanings_of_message()
        yield from by_code
        if self.status == 403 and any(self._metadata.get(sign) for sign in _SIGNS_OF_MODERATION):
            yield Status.BLOCKED_INPUT

    def _codes(self) -> Iterator[str]:
        """The most exact first."""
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
            for opening, meaning in MEANING_BY_OPENING.items():
                if (found := opening.match(said)) and not self._was_sent(found[1]):
                    yield meaning

    def _was_sent(self, words: str) -> bool:
        messages = self.request.messages if self.request else ()
        return any(words.casefold() in " ".join(sent.content.expose().casefold().split()) for sent in messages)

    def _relayed_block(self) -> Status | None:
        """OpenRouter passes on the error of the provider behind it, whose faults are not the user's to mend."""
        try:
            raw = self._metadata.get("raw")
            upstream = _object(json.loads(raw) if isinstance(raw, str) else raw)
            body = upstream or {"code": self._metadata["provider_code"]}
            return Complaint(self.status, body, self.request).block()
        except (KeyError, ValueError, RecursionError):
            return None


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
