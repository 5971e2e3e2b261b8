"""What providers' error codes mean, and the fixed sentences of those that send no code."""

import re

from dan_platform.domain.enums import Fault, Status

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
MEANING_BY_CODE = {code: meaning for meaning, codes in _CODES.items() for code in codes}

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
MEANING_BY_OPENING = {
    re.compile(f"{_RELAYED}({'|'.join(sentences)})"): meaning for meaning, sentences in _SENTENCES.items()
}

FAULT_BY_STATUS = {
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
FAULT_BY_CLASS = {3: Fault.NOT_FOUND, 4: Fault.REJECTED, 5: Fault.SERVER_ERROR}
