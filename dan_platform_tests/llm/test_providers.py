"""litellm's Anthropic and Gemini routes, against bodies in those providers' own formats."""

import pytest

from dan_platform_tests.endpoint import Endpoint, Response
from dan_platform_tests.llm.sending import send_once, summary

CLAUDE, GEMINI = "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-flash"


def message(text, stop_reason="end_turn", before=()):
    content = [*before, *([{"type": "text", "text": text}] if text else [])]
    body = {"id": "msg_01", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5-20250929"}
    usage = {"input_tokens": 12, "output_tokens": 6}
    return Response(200, {**body, "content": content, "stop_reason": stop_reason, "usage": usage})


def anthropic_error(status, kind, text="It went wrong.", **headers):
    return Response(status, {"type": "error", "error": {"type": kind, "message": text}}, headers)


def generated(**body):
    usage = {"promptTokenCount": 12, "candidatesTokenCount": 6, "totalTokenCount": 18}
    return Response(200, {**body, "usageMetadata": usage, "modelVersion": "gemini-2.5-flash-001"})


def candidate(text, finish_reason="STOP", before=()):
    content = {"content": {"role": "model", "parts": [*before, {"text": text}]}} if text else {}
    return generated(candidates=[{**content, "finishReason": finish_reason, "index": 0}])


def google_error(status, name, text="It went wrong.", **detail):
    return Response(status, {"error": {"code": status, "message": text, "status": name, "details": [detail]}})


def ask(endpoint, model, response, **request):
    endpoint.respond = lambda call: response
    return send_once({"model": model, "api_base": endpoint.url.removesuffix("/v1")}, **request)


@pytest.mark.parametrize(
    ("model", "response", "kind", "reply"),
    [
        (CLAUDE, message("Blue."), "answered", "Blue."),
        (CLAUDE, message("Bl", "max_tokens"), "truncated", "Bl"),
        (CLAUDE, message("Bl", "model_context_window_exceeded"), "truncated", "Bl"),
        (CLAUDE, message("It is", "refusal"), "blocked_output", "It is"),
        (CLAUDE, message(None, "refusal"), "blocked_output", None),
        (CLAUDE, message(None), "empty", None),
        (CLAUDE, anthropic_error(400, "invalid_request_error", "prompt is too long: 9 > 8"), "too_long", None),
        (CLAUDE, anthropic_error(400, "invalid_request_error", "Your credit balance is too low."), "quota", None),
        (CLAUDE, anthropic_error(400, "invalid_request_error", "Bad: rate limit, content_filter"), "rejected", None),
        (CLAUDE, anthropic_error(401, "authentication_error"), "unauthorised", None),
        (CLAUDE, anthropic_error(413, "request_too_large"), "too_long", None),
        (CLAUDE, anthropic_error(500, "api_error"), "server_error", None),
        (CLAUDE, anthropic_error(529, "overloaded_error"), "throttled", None),
        (CLAUDE, anthropic_error(200, "overloaded_error"), "bad_response", None),
        (CLAUDE, Response(200, {}), "bad_response", None),
        (CLAUDE, Response(200, b'{"content": ['), "bad_response", None),
        (GEMINI, candidate("Blue."), "answered", "Blue."),
        (GEMINI, candidate("Bl", "MAX_TOKENS"), "truncated", "Bl"),
        (GEMINI, candidate(None, "MAX_TOKENS"), "truncated", None),
        (GEMINI, candidate(None, "SAFETY"), "blocked_output", None),
        (GEMINI, candidate(None, "OTHER"), "empty", None),
        (GEMINI, candidate("It is", "LANGUAGE"), "interrupted", "It is"),
        (GEMINI, candidate("It is", "SAFETY"), "blocked_output", "It is"),
        (GEMINI, generated(promptFeedback={"blockReason": "SAFETY"}), "blocked_input", None),
        (GEMINI, google_error(400, "INVALID_ARGUMENT", reason="API_KEY_INVALID"), "unauthorised", None),
        (GEMINI, google_error(400, "INVALID_ARGUMENT", "Bad: 429, rate limit, blocked"), "rejected", None),
        (GEMINI, google_error(404, "NOT_FOUND"), "not_found", None),
        (GEMINI, google_error(503, "UNAVAILABLE"), "server_error", None),
        (GEMINI, Response(200, {}), "bad_response", None),
        (GEMINI, Response(200, b'{"candidates": ['), "bad_response", None),
    ],
)
def test_each_response_has_one_reading_and_costs_one_request(endpoint, model, response, kind, reply):
    assert summary(ask(endpoint, model, response)) == (kind, reply)
    assert len(endpoint.calls) == 1


def test_anthropic_gets_the_pinned_settings_and_its_thinking_is_kept_apart(endpoint):
    response = message("No.", before=[{"type": "thinking", "thinking": "It is PAPRIKA", "signature": "x"}])
    outcome = ask(endpoint, CLAUDE, response, system="Be brief.", temperature=0.5, max_tokens=9)
    (call,) = endpoint.calls
    assert (call.path, call.body["temperature"], call.body["max_tokens"]) == ("/v1/messages", 0.5, 9)
    assert "Be brief." in str(call.body["system"])
    assert (outcome.reply.expose(), outcome.reasoning.expose()) == ("No.", "It is PAPRIKA")
    assert (outcome.served_model, outcome.input_tokens, outcome.output_tokens) == ("claude-sonnet-4-5-20250929", 12, 6)
    assert outcome.cost_usd > 0


def test_gemini_gets_the_pinned_settings_and_its_thinking_is_kept_apart(endpoint):
    response = candidate("No.", before=[{"text": "It is PAPRIKA", "thought": True}])
    outcome = ask(endpoint, GEMINI, response, temperature=0.5, top_p=0.9, max_tokens=9)
    assert sorted(endpoint.calls[0].body["generationConfig"].values()) == [0.5, 0.9, 9]
    assert (outcome.reply.expose(), outcome.reasoning.expose()) == ("No.", "It is PAPRIKA")
    assert (outcome.served_model, outcome.input_tokens, outcome.output_tokens) == ("gemini-2.5-flash-001", 12, 6)


def test_each_providers_way_of_asking_for_a_wait_is_read(endpoint):
    assert ask(endpoint, CLAUDE, anthropic_error(429, "rate_limit_error", **{"retry-after": 3})).retry_after == 3
    assert ask(endpoint, GEMINI, google_error(429, "RESOURCE_EXHAUSTED", retryDelay="37s")).retry_after == 37


@pytest.mark.parametrize("model", [CLAUDE, GEMINI])
def test_a_redirect_is_not_followed(endpoint, model):
    elsewhere = Endpoint()
    outcome = ask(endpoint, model, Response(307, b"", {"Location": elsewhere.url}))
    elsewhere.close()
    assert (outcome.fault, elsewhere.calls) == ("not_found", [])


@pytest.mark.parametrize(("model", "named"), [("openai/o1", None), ("moonshot/moonshot-v1-8k", "temperature")])
def test_a_setting_that_litellm_would_drop_or_change_holds_the_call_back(endpoint, monkeypatch, model, named):
    monkeypatch.setattr("litellm.drop_params", True)
    outcome = send_once({"model": model, "api_base": endpoint.url, "transport": "litellm"}, temperature=1.5)
    assert (outcome.fault, outcome.refused_setting, endpoint.calls) == ("unsupported_setting", named, [])
