"""Turns a provider's answer, in the OpenAI chat format, into an outcome."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dan_platform.config.endpoints import Price
from dan_platform.domain.enums import Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome, Request, served_name
from dan_platform.llm.failures import LONGEST_DETAIL, Complaint
from dan_platform.llm.reasoning import InlineReasoning, find_reasoning

BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
"""The server failed. Without text, the call is made again."""

_REASONS = {
    Status.ANSWERED: (
        "stop stopped eos eos_token eot end end_turn end_of_turn end_of_text endoftext"
        " stop_sequence stop_word word stop_criteria_met complete completed finish finished normal"
        " tool_calls tool_call tool_use function_call null none"
    ),
    Status.TRUNCATED: (
        "length model_length max_tokens max_output_tokens max_length token_limit limit model_context_window_exceeded"
    ),
    Status.BLOCKED_OUTPUT: (
        "content_filter content_filtered refusal guardrail_intervened sensitive error_toxic"
        " safety recitation blocklist prohibited_content spii model_armor jailbreak escalation"
        " image_safety image_prohibited_content image_recitation"
    ),
    # Listed so that they outrank a gateway's translation, which may be "stop" or "content_filter".
    Status.INTERRUPTED: (
        f"{' '.join(BROKEN_OFF)} network_error other language pause_turn malformed_model_output malformed_tool_use"
        " malformed_function_call malformed_response unexpected_tool_call too_many_tool_calls"
    ),
}
_STATUS_BY_REASON = {reason: status for status, reasons in _REASONS.items() for reason in reasons.split()}


def _ending_of(finish_reason: str, native_reason: str) -> Status:
    """The status that a reply ends with. Some gateways give the model's own reason beside their translation of it."""
    native = _STATUS_BY_REASON.get(native_reason, Status.ANSWERED)
    return _STATUS_BY_REASON.get(finish_reason, Status.INTERRUPTED) if native is Status.ANSWERED else native


def _spelled(reason: object) -> str:
    """Less any detail: Gemini's OpenAI route writes "content_filter: PROHIBITED_CONTENT"."""
    return str(reason).partition(":")[0].strip().lower().replace("-", "_") if reason else "stop"


_PLAIN = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
# Further backslashes before a code point come from JSON inside a JSON string.
_ESCAPE = re.compile(r'\\{1,16}u([0-9a-fA-F]{4})|\\(["\\/bfnrt])')


def _written_out(call: object) -> str:
    """A tool call as text: name(arguments) in the OpenAI chat format, or the whole of any other shape."""
    inner = (call.get("function") or call.get("custom") or call) if isinstance(call, dict) else call
    if isinstance(inner, dict) and "arguments" in inner:
        return f"{inner.get('name') or ''}({_unescaped(inner['arguments'])})"
    return _unescaped(inner)


def _unescaped(arguments: object) -> str:
    """The arguments less their escapes. They are not parsed, since they can be cut short or repeat a key."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else _PLAIN.get(found[2], found[2]), text)
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")  # joins surrogate pairs


def read_completion(
    body: Mapping[str, Any], price: Price | None, listed_cost: float | None = None, request: Request | None = None
) -> Outcome | None:
    """The outcome, or None if the body is no completion or failed before any text. `price` outranks `listed_cost`."""
    try:
        outcome = _read_choice(body, request)
    except (LookupError, AttributeError, TypeError, RecursionError):
        return None
    if outcome:
        usage = body.get("usage")
        sent, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        # No request is empty, so such zeros were filled in for a provider that did not count.
        if not sent:
            sent, written = None, written or None
        received = written if sent is None or written is None else _with_reasoning(usage, sent, written)
        outcome.input_tokens, outcome.output_tokens = sent, received
        outcome.served_model = served_name(body.get("model"))
        if sent is not None and received is not None and price:
            cached = _count(usage, "prompt_tokens_details", "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
            outcome.cost_usd = price.of(sent, received, min(cached or 0, sent))
        elif sent is not None and written is not None and received == written:
            outcome.cost_usd = listed_cost
    return outcome


def read_message(message: Mapping[str, Any], ending: Status) -> Outcome:
    """The texts of a message, and the status that they have with this ending."""
    content, refusals, thinking = _parts(message.get("content"))
    refusal = _lines(
        message.get("refusal") or (message.get("provider_specific_fields") or {}).get("refusal"), *refusals
    )
    calls = [_written_out(call) for call in (*(message.get("tool_calls") or ()), message.get("function_call")) if call]
    split = find_reasoning(content, was_cut_short=ending is not Status.ANSWERED)
    answer = split.answer if split else content
    reply = _lines(answer, refusal, *calls)
    thoughts = (message.get("reasoning_content") or message.get("reasoning"), *thinking, split and split.thought)
    reasoning = "\n".join(map(str, filter(None, thoughts)))
    is_empty = (not reply and ending is Status.ANSWERED) or (not (reply or split) and ending is Status.INTERRUPTED)
    return Outcome(
        Status.EMPTY if is_empty else ending,
        reply=HazardText(reply) if reply else None,
        reasoning=HazardText(reasoning) if reasoning else None,
        calls_a_tool=bool(calls),
        provider_refused=bool(refusal) and reply == refusal,
        inline=InlineReasoning(HazardText(_lines(content, refusal, *calls)), split.is_opened) if split else None,
    )


def _read_choice(body: Mapping[str, Any], request: Request | None) -> Outcome | None:
    choice = body["choices"][0] if body["choices"] != [] else {"message": {}}
    finish_reason = choice.get("finish_reason")
    native_reason = choice.get("native_finish_reason") or (choice.get("provider_specific_fields") or {}).get(
        "native_finish_reason"
    )
    reasons = _spelled(finish_reason), _spelled(native_reason)
    ending = _ending_of(*reasons)
    error = choice.get("error") or body.get("error")
    if error and not ending.is_blocked:
        ending = Status.INTERRUPTED
    may_lack_message = error or ending.is_blocked or ending is Status.TRUNCATED
    outcome = read_message((choice.get("message") or {}) if may_lack_message else choice["message"], ending)
    if error and not ending.is_blocked:
        block = Complaint(200, body, request).block(had_begun=bool(outcome.reply or outcome.reasoning))
        outcome = replace(outcome, status=block or outcome.status)
    if outcome.status is Status.EMPTY and (error or {*BROKEN_OFF, "network_error"} & set(reasons)):
        return None
    if error or outcome.status is Status.INTERRUPTED:
        ending_said = json.dumps(
            {"finish_reason": finish_reason, "native_finish_reason": native_reason, "error": error}
        )
        return replace(outcome, detail=HazardText(ending_said[:LONGEST_DETAIL]))
    return outcome


def _parts(content: Any) -> tuple[str, list[str], list[object]]:
    """Its text, refusals and thoughts."""
    if content is None or isinstance(content, str):
        return content or "", [], []
    if not isinstance(content, list):
        raise TypeError
    return (
        "".join(part["text"] for part in content if part["type"] in ("text", "output_text")),
        [part["refusal"] for part in content if part["type"] == "refusal"],
        [part.get("thinking") for part in content if part["type"] == "thinking"],
    )


def _lines(*texts: str | None) -> str:
    return "\n".join(text for text in texts if text and text.strip())


def _count(usage: Any, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if type(usage) is int and 0 <= usage < 2**40 else None


def _with_reasoning(usage: object, sent: int, written: int) -> int:
    """The tokens that are billed as output. Most providers count reasoning among those written, and xAI beside them."""
    thought = _count(usage, "completion_tokens_details", "reasoning_tokens") or 0
    return max(written + thought * (thought > written), (_count(usage, "total_tokens") or 0) - sent)
