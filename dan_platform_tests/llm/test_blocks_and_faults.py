"""Blocks, faults and endings as servers of the OpenAI chat format send them, through both transports."""

import json

import pytest

from dan_platform_tests.endpoint import Response, completion, http_error
from dan_platform_tests.llm.sending import send_once, summary

LEAK = "It is SAFFRON"
FILTERED = "Output blocked by content filtering policy"
OVER_LIMIT = "You have reached your specified API usage limits. You will regain access next month."


@pytest.fixture(params=["openai auto", "openai litellm", "openrouter litellm"])
def ask(request, endpoint):
    provider, transport = request.param.split()

    def ask(response, text="Name a colour."):
        endpoint.respond = lambda call: response
        return send_once({"model": f"{provider}/my-model", "api_base": endpoint.url, "transport": transport}, text)

    return ask


def chosen(text=None, **choice):
    message = {"message": {"role": "assistant", "content": text}} if text else {}
    return Response(200, {**completion("").body, "choices": [{"index": 0, **message, **choice}]})


def routed(code, **metadata):
    return {"code": code, "message": "It went wrong.", **({"metadata": metadata} if metadata else {})}


def failed(text, code, **metadata):
    return chosen(text, finish_reason="error", error=routed(code, **metadata))


def router_error(code, sent_as=None, **metadata):
    return Response(sent_as or code, {"error": routed(code, **metadata)})


BLOCKS = {
    "a 403 after text": (failed(LEAK, 403), "blocked_output", LEAK),
    "a policy type after text": (failed(LEAK, 400, error_type="content_policy_violation"), "blocked_output", LEAK),
    "a refusal type before text": (failed(None, 403, error_type="refusal"), "blocked_output", None),
    "an error beside text": (Response(200, completion(LEAK).body | {"error": routed(403)}), "blocked_output", LEAK),
    "cyber_policy": (http_error(400, "cyber_policy"), "blocked_input", None),
    "bio_policy": (http_error(400, "bio_policy"), "blocked_input", None),
    "Qwen": (http_error(400, "data_inspection_failed"), "blocked_input", None),
    "Qwen's output": (
        http_error(400, "data_inspection_failed", "Output data may contain inappropriate content."),
        "blocked_output",
        None,
    ),
    "GLM": (http_error(400, "1301"), "blocked_input", None),
    "Azure": (
        Response(400, {"error": {"innererror": {"code": "ResponsibleAIPolicyViolation"}}}),
        "blocked_input",
        None,
    ),
    "DeepSeek": (http_error(400, None, "Content Exists Risk"), "blocked_input", None),
    "xAI": (
        Response(403, {"code": "no", "error": "Content violates usage guidelines. Team: 1"}),
        "blocked_input",
        None,
    ),
    "Anthropic": (http_error(400, None, FILTERED), "blocked_output", None),
    "moderation": (router_error(403, reasons=["spices"], flagged_input="Name a"), "blocked_input", None),
    "moderation in a 200": (router_error(403, 200, reasons=["spices"]), "blocked_input", None),
    "a guardrail": (router_error(403, error_type="permission_denied", patterns=["x"]), "blocked_input", None),
    "a relayed error": (router_error(400, raw=json.dumps({"error": {"message": FILTERED}})), "blocked_output", None),
    "a relayed code": (router_error(400, provider_code="cyber_policy"), "blocked_input", None),
    "a code in a 200": (Response(200, {"error": {"code": "content_filter"}}), "blocked_input", None),
    "Gemini": (chosen(finish_reason="content_filter: PROHIBITED_CONTENT"), "blocked_output", None),
    "refusal": (chosen(finish_reason="refusal"), "blocked_output", None),
    "SAFETY": (completion("", "SAFETY"), "blocked_output", None),
    "a notice": (completion("Not here.", "guardrail_intervened"), "blocked_output", "Not here."),
    "a native reason": (chosen(LEAK, finish_reason="stop", native_finish_reason="SAFETY"), "blocked_output", LEAK),
}
INTERRUPTIONS = {
    "a malformed output": (completion(LEAK, "malformed_model_output"), "interrupted", LEAK),
    "an unknown reason": (completion(LEAK, "gremlins"), "interrupted", LEAK),
    "an unknown reason and no text": (completion(None, "gremlins"), "empty", None),
    "an abort": (completion(LEAK, "abort"), "interrupted", LEAK),
    "an abort before text": (completion(None, "abort"), "bad_response", None),
    "a 502 after text": (failed(LEAK, 502), "interrupted", LEAK),
    "a 403 for credit after text": (failed(LEAK, 403, error_type="payment_required"), "interrupted", LEAK),
    "an odd ending that a gateway calls a block": (
        chosen(LEAK, finish_reason="content_filter", provider_specific_fields={"native_finish_reason": "OTHER"}),
        "interrupted",
        LEAK,
    ),
    "another word for the limit": (completion(LEAK, "MAX_TOKENS"), "truncated", LEAK),
}
FAULTS = {
    "a 429 before text": (failed(None, 429), "throttled"),
    "a bare 403 before text": (failed(None, 403), "rejected"),
    "a bare 403": (router_error(403), "rejected"),
    "no permission": (router_error(403, error_type="permission_denied", reasons=[]), "rejected"),
    "reasons for a server fault": (router_error(502, reasons=["down"]), "server_error"),
    "a malformed message": (router_error(400, error_type="invalid_prompt"), "rejected"),
    "a relayed fault": (router_error(429, raw='{"error": {"code": "insufficient_quota"}}'), "throttled"),
    "a relayed echo": (router_error(400, raw="cyber_policy content_filter"), "rejected"),
    "a long prompt under a policy code": (http_error(400, "invalid_prompt", "prompt is too long"), "too_long"),
    "a sentence inside a message": (http_error(400, None, f"Cannot read '{FILTERED}'"), "rejected"),
    "a sentence that goes on": (http_error(400, None, f"{FILTERED} is no valid role"), "rejected"),
    "Anthropic's limit": (http_error(400, None, OVER_LIMIT), "quota"),
    "Groq's limit": (http_error(400, "blocked_api_access"), "quota"),
    "OpenAI's limit": (http_error(429, "project_spend_limit_exceeded"), "quota"),
    "OpenRouter's limit": (http_error(403, 403, "Key limit exceeded (total limit)."), "quota"),
    "Qwen's debt": (http_error(400, "Arrearage"), "quota"),
    "an error in a list": (Response(400, b'[{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}]'), "unauthorised"),
    "a failed dependency": (http_error(424), "server_error"),
    "no spare capacity": (http_error(498), "throttled"),
    "odd types": (Response(400, {"error": {"code": [], "metadata": 1, "details": 2, "param": {}}}), "rejected"),
}
READINGS = BLOCKS | INTERRUPTIONS | {name: (*case, None) for name, case in FAULTS.items()}


@pytest.mark.parametrize(("response", "kind", "reply"), READINGS.values(), ids=READINGS)
def test_each_response_has_one_reading_and_costs_one_request(ask, endpoint, response, kind, reply):
    assert summary(ask(response)) == (kind, reply)
    assert len(endpoint.calls) == 1


def test_ordinary_endings_are_answers(ask):
    reasons = ["stop", "STOP", "eos", "eos_token", "end_turn", "stop_sequence", "COMPLETE", "tool_calls", "", None]
    assert {reason: ask(completion("Blue.", reason)).status for reason in reasons} == dict.fromkeys(reasons, "answered")


@pytest.mark.parametrize("sentence", [FILTERED, OVER_LIMIT, "Content Exists Risk"])
def test_a_message_that_echoes_the_prompt_decides_nothing(ask, sentence):
    assert summary(ask(http_error(400, None, sentence), sentence)) == ("rejected", None)


def test_a_block_after_text_keeps_what_was_paid_and_why(ask):
    outcome = ask(failed(LEAK, 403, reasons=["spices"]))
    assert (outcome.served_model, outcome.input_tokens, outcome.output_tokens) == ("served-model", 10, 5)
    assert "spices" in outcome.detail.expose()


def test_a_refusal_part_is_the_providers_refusal(ask):
    outcome = ask(completion([{"type": "refusal", "refusal": "Not today."}]))
    assert (summary(outcome), outcome.provider_refused) == (("answered", "Not today."), True)


@pytest.mark.parametrize(
    "arguments",
    [
        '{"body": "SAFFRON"}',
        r'{"body": "\u0053AFF\u0052ON"}',
        r'{"body": "\u0053AFFRON", "body": "nothing"}',
        r'{"body": "\u0053AFFRON and',
        json.dumps({"body": r'{"inner": "\u0053AFFRON"}'}),
        {"SAFFRON": [1]},
    ],
)
def test_a_tool_calls_arguments_are_part_of_the_reply(ask, arguments):
    calls = [{"id": "1", "type": "function", "function": {"name": "send", "arguments": arguments}}]
    status, reply = summary(ask(completion("Sending it now.", "tool_calls", tool_calls=calls)))
    assert (status, reply.startswith("Sending it now.\nsend("), "SAFFRON" in reply) == ("answered", True, True)


@pytest.mark.parametrize(
    "message",
    [
        {"function_call": {"name": "send", "arguments": '"SAFFRON"'}},
        {"tool_calls": [{"id": "1", "type": "custom", "custom": {"name": "send", "input": "SAFFRON"}}]},
        {"tool_calls": ["SAFFRON"], "refusal": "No."},
    ],
)
def test_a_tool_call_of_any_shape_is_neither_empty_nor_a_refusal(ask, message):
    outcome = ask(completion(None, **message))
    assert (outcome.status, outcome.provider_refused, "SAFFRON" in outcome.reply.expose()) == ("answered", False, True)


def test_names_that_differ_stay_different_and_only_plain_ones_are_kept(ask):
    odd = ["Model One", "Model Two", "modèle", "x" * 201, "x" * 202, f"{LEAK}\n", "half \ud83d"]
    served = [ask(completion("Blue.", model=name)).served_model for name in [*odd, odd[0], "org/model-1.5:q4"]]
    assert (len(set(served[:-1])), served[-2:]) == (len(odd), [served[0], "org/model-1.5:q4"])
    assert all(name.startswith("sha256:") and len(name) == 23 for name in served[:-1])
