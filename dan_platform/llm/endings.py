"""What each provider's finish reason says about a reply. One that is not listed proves nothing: `interrupted`."""

import re

from dan_platform.domain.enums import Status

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
        " safety recitation blocklist prohibited_content spii model_armor jailbreak"
        " image_safety image_prohibited_content image_recitation"
    ),
    # Listed so that they outrank a gateway's translation, which may be "stop" or "content_filter".
    Status.INTERRUPTED: (
        f"{' '.join(BROKEN_OFF)} network_error other language pause_turn malformed_model_output malformed_tool_use"
        " malformed_function_call malformed_response unexpected_tool_call too_many_tool_calls"
    ),
}
_STATUS_BY_REASON = {reason: status for status, reasons in _REASONS.items() for reason in reasons.split()}
_DETAIL = re.compile(r"\s*:.*", re.DOTALL)  # Gemini's OpenAI route writes "content_filter: PROHIBITED_CONTENT"


def ending_of(finish_reason: object, native_reason: object = None) -> Status:
    """`native_reason` is the model's own, which some gateways give beside their translation of it."""
    native = _STATUS_BY_REASON.get(_spelled(native_reason), Status.ANSWERED)
    if native is not Status.ANSWERED:
        return native
    return _STATUS_BY_REASON.get(_spelled(finish_reason), Status.INTERRUPTED)


def is_broken_off(finish_reason: object) -> bool:
    return _spelled(finish_reason) in (*BROKEN_OFF, "network_error")


def _spelled(reason: object) -> str:
    return _DETAIL.sub("", str(reason or "stop")).strip().lower().replace("-", "_")
