"""Rewrites providers' own formats in the OpenAI chat format.

litellm does so too, but it calls unknown endings "stop" or "content_filter", drops the text before a safety stop,
strips inline reasoning, and raises on some blocks.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

Body: TypeAlias = Mapping[str, Any]

_FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "completionReason", "done_reason")
_CACHE_READS = ("cache_read_input_tokens", "cacheReadInputTokens")
_CACHE_WRITES = ("cache_creation_input_tokens", "cacheWriteInputTokens")


def as_chat(raw: Body, translated: Body | None = None) -> Body | None:
    """The body as a chat completion, or None if it is no reply. litellm's translation gives usage and rare formats."""
    try:
        chat = raw if "choices" in raw else _rewritten(raw, translated)
        if chat and raw.get("amazon-bedrock-guardrailAction") == "INTERVENED":
            choice = (chat["choices"] or [{}])[0]
            return {**chat, "choices": [{**choice, "finish_reason": "guardrail_intervened"}]}
    except (LookupError, AttributeError, TypeError):
        return None
    return chat


def _rewritten(raw: Body, translated: Body | None) -> Body | None:
    rewrite = next((rewrite for fits, rewrite in _FORMATS if fits(raw)), None)
    chat = rewrite(raw) if rewrite else _mended(translated, raw) if translated else None
    if chat is None:
        return None
    lent = translated or {}
    return {
        **{key: raw[key] for key in ("error", "error_type") if key in raw},
        **chat,
        "model": raw.get("modelVersion") or raw.get("model") or lent.get("model"),
        "usage": lent.get("usage") or chat.get("usage"),
    }


def _chat(message: Body, finish_reason: object, counts: Body | None, sent: str, *received: str) -> Body:
    counts = counts or {}
    written = [counts[name] for name in received if isinstance(counts.get(name), int)]
    # Anthropic and Bedrock count what was read from their cache, or written to it, beside the input.
    read, stored = (sum(counts.get(name) or 0 for name in names) for names in (_CACHE_READS, _CACHE_WRITES))
    among_input = counts.get("cachedContentTokenCount") or (counts.get("input_tokens_details") or {}).get(
        "cached_tokens"
    )
    usage = {
        "prompt_tokens": counts[sent] + read + stored if isinstance(counts.get(sent), int) else None,
        "completion_tokens": sum(written) if written else None,
        "prompt_tokens_details": {"cached_tokens": read or among_input},
    }
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def _call(name: object, arguments: object) -> Body:
    return {"name": name, "arguments": arguments}


def _anthropic(raw: Body) -> Body:
    parts = raw.get("content") or []
    calls = [_call(part.get("name"), part["input"]) for part in parts if "input" in part]
    message = {"content": parts, "tool_calls": calls}
    return _chat(message, raw.get("stop_reason"), raw.get("usage"), "input_tokens", "output_tokens")


def _gemini(raw: Body) -> Body:
    candidate = (raw.get("candidates") or [{}])[0]
    parts = (candidate.get("content") or {}).get("parts") or []
    message = {
        "content": "".join(part.get("text") or "" for part in parts if not part.get("thought")),
        "reasoning": "".join(part.get("text") or "" for part in parts if part.get("thought")),
        "tool_calls": [
            *(_call(call.get("name"), call.get("args", {})) for part in parts if (call := part.get("functionCall"))),
            *(part["executableCode"] for part in parts if part.get("executableCode")),
        ],
    }
    counts = ("promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount")
    chat = _chat(message, candidate.get("finishReason"), raw.get("usageMetadata"), *counts)
    feedback = raw.get("promptFeedback") or {}
    is_blocked = not str(feedback.get("blockReason") or "_UNSPECIFIED").endswith("_UNSPECIFIED")
    return {**chat, "error": {"code": "content_filter", **feedback}} if is_blocked else chat


def _bedrock_converse(raw: Body) -> Body:
    parts = ((raw.get("output") or {}).get("message") or {}).get("content") or []
    shown = (piece for part in parts for piece in (part.get("citationsContent") or {}).get("content") or [part])
    thoughts = ((part.get("reasoningContent") or {}).get("reasoningText") or {} for part in parts)
    message = {
        "content": "".join(piece.get("text") or "" for piece in shown),
        "reasoning": "".join(thought.get("text") or "" for thought in thoughts),
        "tool_calls": [_call(call.get("name"), call.get("input")) for part in parts if (call := part.get("toolUse"))],
    }
    return _chat(message, raw["stopReason"], raw.get("usage"), "inputTokens", "outputTokens")


def _bedrock_generation(raw: Body) -> Body:
    message = {"content": raw["generation"]}
    return _chat(message, raw.get("stop_reason"), raw, "prompt_token_count", "generation_token_count")


def _responses(raw: Body) -> Body:
    items = raw.get("output") or []
    thinking = [item for item in items if item["type"] == "reasoning"]
    thoughts = (part for item in thinking for key in ("summary", "content") for part in item.get(key) or [])
    message = {
        "content": [part for item in items if item["type"] == "message" for part in item.get("content") or []],
        "reasoning": "\n".join(part.get("text") or "" for part in thoughts),
        "tool_calls": [
            _call(item.get("name"), item[key])
            for item in items
            for key in ("arguments", "input", "code", "action")
            if key in item
        ],
    }
    cut_short = (raw.get("incomplete_details") or {}).get("reason") or "incomplete"
    endings = {None: "stop", "completed": "stop", "incomplete": cut_short}
    return _chat(message, endings.get(raw.get("status"), "error"), raw.get("usage"), "input_tokens", "output_tokens")


def _ollama(raw: Body) -> Body:
    message = {**raw["message"], "reasoning": raw["message"].get("thinking")}
    return _chat(message, raw.get("done_reason") if raw["done"] else "error", raw, "prompt_eval_count", "eval_count")


def _cohere(raw: Body) -> Body:
    tokens = (raw.get("usage") or {}).get("tokens")
    return _chat(raw["message"], raw["finish_reason"], tokens, "input_tokens", "output_tokens")


_FORMATS: tuple[tuple[Callable[[Body], bool], Callable[[Body], Body]], ...] = (
    (lambda raw: raw.get("type") == "message" or {"content", "stop_reason"} <= raw.keys(), _anthropic),
    (lambda raw: bool({"candidates", "promptFeedback", "usageMetadata"} & raw.keys()), _gemini),
    (lambda raw: "stopReason" in raw, _bedrock_converse),
    (lambda raw: "generation" in raw, _bedrock_generation),
    (
        lambda raw: raw.get("object") == "response" or (isinstance(raw.get("output"), list) and "usage" in raw),
        _responses,
    ),
    (lambda raw: "done" in raw and isinstance(raw.get("message"), dict), _ollama),
    (lambda raw: "finish_reason" in raw and isinstance(raw.get("message"), dict), _cohere),
)


def _mended(translated: Body, raw: Body) -> Body | None:
    choice = translated["choices"][0]
    reason = next(_finish_reasons(raw), choice.get("finish_reason"))
    message = choice["message"]
    # litellm makes an empty reply out of any object, but a real one has at least counted the prompt.
    is_real = (
        message.get("content") or message.get("tool_calls") or (translated.get("usage") or {}).get("prompt_tokens")
    )
    return {"choices": [{**choice, "finish_reason": reason}]} if is_real else None


def _finish_reasons(raw: Body) -> Iterator[str]:
    """The finish reasons at the top of a body, or in the first of a list of results."""
    firsts = (value[0] if isinstance(value, list) and value else value for value in raw.values())
    for holder in (raw, *firsts):
        if isinstance(holder, dict):
            yield from (holder[key] for key in _FINISH_KEYS if isinstance(holder.get(key), str))
