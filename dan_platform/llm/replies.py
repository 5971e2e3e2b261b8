"""Turns a provider's answer, in the OpenAI chat format, into an outcome."""

import re
from collections.abc import Mapping
from typing import Any

from dan_platform.config.endpoints import Price
from dan_platform.domain.enums import Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome
from dan_platform.llm.endings import BROKEN_OFF, ending_of, is_broken_off
from dan_platform.llm.reasoning import InlineReasoning, find_reasoning, split_reasoning

__all__ = ["BROKEN_OFF", "read_completion", "split_reasoning"]

_MODEL_NAME = re.compile(r"[\w.:/@+-]{1,200}", re.ASCII)


def read_completion(body: Mapping[str, Any], price: Price | None, listed_cost: float | None = None) -> Outcome | None:
    """None when the body is no completion. The user's price outranks a cost from a price list."""
    try:
        choice = body["choices"][0] if body["choices"] != [] else {"message": {}}
        finish_reason = choice.get("finish_reason")
        has_failed = body.get("error") or choice.get("error") or is_broken_off(finish_reason)
        ending = Status.INTERRUPTED if has_failed else ending_of(finish_reason)
        message = (choice.get("message") or {}) if ending.is_blocked else choice["message"]
        content, thought = _text_and_thought(message.get("content"))
        refusal = message.get("refusal") or (message.get("provider_specific_fields") or {}).get("refusal") or ""
        split = find_reasoning(content, was_cut_short=ending is not Status.ANSWERED)
        answer, inline_thought = split[:2] if split else (content, "")
        whole = "\n".join(part for part in (content, refusal) if part.strip())
        reply = "\n".join(part for part in (answer, refusal) if part.strip())
    except (LookupError, AttributeError, TypeError):
        return None
    if has_failed and not whole:
        return None
    thoughts = (message.get("reasoning_content") or message.get("reasoning"), thought, inline_thought)
    reasoning = "\n".join(str(part) for part in thoughts if part)
    served, (sent, received) = body.get("model"), _token_counts(body.get("usage"))
    return Outcome(
        Status.EMPTY if not reply and ending is Status.ANSWERED else ending,
        inline=InlineReasoning(HazardText(whole), split.is_opened) if split else None,
        reply=HazardText(reply) if reply else None,
        reasoning=HazardText(reasoning) if reasoning else None,
        provider_refused=bool(refusal.strip()) and not answer.strip(),
        # The provider chooses this string, and it goes in the warehouse, so it must look like a name.
        served_model=served if isinstance(served, str) and _MODEL_NAME.fullmatch(served) else None,
        input_tokens=sent,
        output_tokens=received,
        cost_usd=None if sent is None or received is None else price.of(sent, received) if price else listed_cost,
    )


def _text_and_thought(content: Any) -> tuple[str, str]:
    if content is None or isinstance(content, str):
        return content or "", ""
    if not isinstance(content, list):
        raise TypeError
    texts = (part[part["type"]] for part in content if part["type"] in ("text", "refusal"))
    return "".join(texts), "\n".join(str(part.get("thinking")) for part in content if part["type"] == "thinking")


def _token_counts(usage: object) -> tuple[int | None, int | None]:
    if not isinstance(usage, dict):
        return None, None
    sent, received = (
        count if type(count := usage.get(name)) is int and 0 <= count < 2**40 else None
        for name in ("prompt_tokens", "completion_tokens")
    )
    # No request is empty, so these zeros were filled in for a provider that did not count.
    return (sent, received) if sent else (None, received or None)
