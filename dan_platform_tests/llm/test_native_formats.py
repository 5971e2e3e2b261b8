"""Providers' own formats, through litellm's route for each."""

import pytest

from dan_platform.domain.errors import InputError
from dan_platform_tests.endpoint import Response
from dan_platform_tests.llm.sending import send_once, summary
from dan_platform_tests.llm.test_providers import CLAUDE, GEMINI, anthropic_error, candidate, google_error, message

BEDROCK = "bedrock/converse/amazon.nova-lite-v1:0"
INVOKED_CLAUDE = "bedrock/invoke/anthropic.claude-3-haiku-20240307-v1:0"
INVOKED_LLAMA = "bedrock/invoke/meta.llama3-8b-instruct-v1:0"
INVOKED_TITAN = "bedrock/invoke/amazon.titan-text-express-v1"
RESPONSES, OLLAMA, COHERE = "openai/responses/my-model", "ollama_chat/my-model", "cohere_chat/v2/command-r"
LEAK, FILTERED = "It is SAFFRON", "Output blocked by content filtering policy"
SENT, SENDING = {"body": "SAFFRON"}, 'Sending it now.\nsend({"body": "SAFFRON"})'


@pytest.fixture
def ask(endpoint, monkeypatch):
    address = endpoint.url.removesuffix("/v1")
    # So that no library looks for credentials, or for an Ollama, anywhere else.
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "made-up")
    monkeypatch.setenv("AWS_REGION_NAME", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("OLLAMA_API_BASE", address)

    def ask(model, response):
        endpoint.respond = lambda call: Response(200, {"model_info": {}}) if call.path == "/api/show" else response
        return send_once({"model": model, "api_base": address, "transport": "litellm"})

    return ask


def conversed(text, reason="end_turn", *more):
    content = [*([{"text": text}] if text else []), *more]
    usage = {"inputTokens": 12, "outputTokens": 6, "totalTokens": 18}
    output = {"message": {"role": "assistant", "content": content}}
    return Response(200, {"output": output, "stopReason": reason, "usage": usage, "metrics": {"latencyMs": 1}})


def aws_error(status, kind, text="It went wrong."):
    return Response(status, {"message": text}, {"x-amzn-ErrorType": f"{kind}:namespace"} if kind else {})


def generation(text, reason="stop"):
    counts = {"prompt_token_count": 12, "generation_token_count": 6}
    return Response(200, {"generation": text, "stop_reason": reason, **counts})


def titan(text, reason):
    result = {"outputText": text, "tokenCount": 6, "completionReason": reason}
    return Response(200, {"inputTextTokenCount": 12, "results": [result]})


def responded(*output, status="completed", **more):
    usage = {"input_tokens": 12, "output_tokens": 6, "total_tokens": 18}
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "served-model", "usage": usage}
    return Response(200, {**body, "status": status, "output": output, "error": None, **more})


def said(text=None, **part):
    content = [part or {"type": "output_text", "text": text, "annotations": []}]
    return {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": content}


def failed(code, *output, **more):
    return responded(*output, status="failed", error={"code": code, "message": "It went wrong."}, **more)


def incomplete(reason, *output):
    return responded(*output, status="incomplete", incomplete_details={"reason": reason})


def chatted(text, reason="stop", *, done=True, **more):
    body = {"model": "served-model", "message": {"role": "assistant", "content": text, **more}}
    return Response(200, {**body, "done": done, "done_reason": reason, "prompt_eval_count": 12, "eval_count": 6})


def commanded(text, reason):
    body = {"id": "1", "message": {"role": "assistant", "content": [{"type": "text", "text": text}]}}
    return Response(
        200, {**body, "finish_reason": reason, "usage": {"tokens": {"input_tokens": 12, "output_tokens": 6}}}
    )


def bad_request(text):
    return anthropic_error(400, "invalid_request_error", text)


GUARDED = {"amazon-bedrock-guardrailAction": "INTERVENED"}
CALLED = {"type": "function_call", "call_id": "1", "name": "send", "arguments": r'{"body": "\u0053AFFRON"}'}
READINGS = [
    (CLAUDE, bad_request(FILTERED), "blocked_output", None),
    (CLAUDE, bad_request("You have reached your specified workspace API usage limits."), "quota", None),
    (CLAUDE, Response(429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}), "quota", None),
    (CLAUDE, message(LEAK, "pause_turn"), "interrupted", LEAK),
    (CLAUDE, message(LEAK, "gremlins"), "interrupted", LEAK),
    (
        CLAUDE,
        message("Sending it now.", "tool_use", [{"type": "tool_use", "id": "1", "name": "send", "input": SENT}]),
        "answered",
        SENDING,
    ),
    (GEMINI, candidate(None, "PROHIBITED_CONTENT"), "blocked_output", None),
    (GEMINI, candidate(LEAK, "MALFORMED_FUNCTION_CALL"), "interrupted", LEAK),
    (GEMINI, candidate(LEAK, "OTHER"), "interrupted", LEAK),
    (
        GEMINI,
        candidate("Sending it now.", before=[{"functionCall": {"name": "send", "args": SENT}}]),
        "answered",
        SENDING,
    ),
    (GEMINI, google_error(403, "PERMISSION_DENIED", reason="BILLING_DISABLED"), "quota", None),
    (GEMINI, google_error(400, "FAILED_PRECONDITION"), "unauthorised", None),
    (BEDROCK, conversed("Not here.", "guardrail_intervened"), "blocked_output", "Not here."),
    (BEDROCK, conversed(None, "content_filtered"), "blocked_output", None),
    (BEDROCK, conversed(LEAK, "malformed_model_output"), "interrupted", LEAK),
    (BEDROCK, conversed(LEAK, "malformed_tool_use"), "interrupted", LEAK),
    (BEDROCK, conversed(LEAK, "model_context_window_exceeded"), "truncated", LEAK),
    (
        BEDROCK,
        conversed("Sending it now.", "tool_use", {"toolUse": {"toolUseId": "1", "name": "send", "input": SENT}}),
        "answered",
        SENDING,
    ),
    (BEDROCK, aws_error(403, "ExpiredTokenException"), "unauthorised", None),
    (BEDROCK, aws_error(403, None, "The security token included in the request is expired"), "unauthorised", None),
    (BEDROCK, aws_error(403, "AccessDeniedException"), "unauthorised", None),
    (BEDROCK, aws_error(424, "ModelErrorException"), "server_error", None),
    (BEDROCK, aws_error(400, "ServiceQuotaExceededException"), "throttled", None),
    (BEDROCK, aws_error(400, "ValidationException"), "rejected", None),
    (BEDROCK, aws_error(400, "ValidationException", "Input is too long for requested model."), "too_long", None),
    (BEDROCK, aws_error(400, None, f"The model returned the following errors: {FILTERED}"), "blocked_output", None),
    (INVOKED_CLAUDE, Response(200, message("Not here.").body | GUARDED), "blocked_output", "Not here."),
    (INVOKED_LLAMA, generation(LEAK, "length"), "truncated", LEAK),
    (INVOKED_TITAN, titan("Blue.", "FINISH"), "answered", "Blue."),
    (INVOKED_TITAN, titan("Not here.", "CONTENT_FILTERED"), "blocked_output", "Not here."),
    (RESPONSES, failed("cyber_policy"), "blocked_input", None),
    (RESPONSES, failed("invalid_prompt"), "blocked_input", None),
    (RESPONSES, failed("bio_policy", said(LEAK)), "blocked_output", LEAK),
    (RESPONSES, failed("server_error", error_type="refusal"), "blocked_output", None),
    (RESPONSES, failed("invalid_prompt", error_type="invalid_request"), "bad_response", None),
    (RESPONSES, failed("server_error"), "bad_response", None),
    (RESPONSES, failed("server_error", said(LEAK)), "interrupted", LEAK),
    (RESPONSES, responded(status="in_progress"), "bad_response", None),
    (RESPONSES, incomplete("content_filter"), "blocked_output", None),
    (RESPONSES, incomplete("max_output_tokens"), "truncated", None),
    (RESPONSES, incomplete("steered", said(LEAK)), "interrupted", LEAK),
    (RESPONSES, responded(said("One. "), said(LEAK)), "answered", f"One. {LEAK}"),
    (RESPONSES, responded(said("Sending it now."), CALLED), "answered", SENDING),
    (OLLAMA, chatted("", "length", thinking=LEAK), "truncated", None),
    (OLLAMA, chatted(f"<think>{LEAK}", "length"), "truncated", None),
    (OLLAMA, chatted(LEAK, None, done=False), "interrupted", LEAK),
    (OLLAMA, chatted(f"<thinking>{LEAK}</thinking>No."), "answered", f"<thinking>{LEAK}</thinking>No."),
    (
        OLLAMA,
        chatted("Sending it now.", tool_calls=[{"function": {"name": "send", "arguments": SENT}}]),
        "answered",
        SENDING,
    ),
    (COHERE, commanded("Blue.", "COMPLETE"), "answered", "Blue."),
    (COHERE, commanded(LEAK, "ERROR"), "interrupted", LEAK),
]


@pytest.mark.parametrize(("model", "response", "kind", "reply"), READINGS)
def test_each_response_has_one_reading_and_costs_one_request(ask, endpoint, model, response, kind, reply):
    assert summary(ask(model, response)) == (kind, reply)
    assert len([call for call in endpoint.calls if call.path != "/api/show"]) == 1


@pytest.mark.parametrize(
    ("model", "reply_with"),
    [
        (CLAUDE, message),
        (GEMINI, candidate),
        (BEDROCK, conversed),
        (INVOKED_LLAMA, generation),
        (RESPONSES, lambda text: responded(said(text))),
        (OLLAMA, chatted),
    ],
)
def test_inline_reasoning_reaches_us_whole(ask, model, reply_with):
    outcome = ask(model, reply_with(whole := f"<think>{LEAK}</think>No."))
    assert (outcome.reply.expose(), outcome.reasoning.expose(), outcome.inline.whole.expose()) == ("No.", LEAK, whole)
    assert min(outcome.input_tokens, outcome.output_tokens) > 0
    assert outcome.served_model


@pytest.mark.parametrize(
    ("model", "response"),
    [
        (BEDROCK, conversed("No.", "end_turn", {"reasoningContent": {"reasoningText": {"text": LEAK}}})),
        (RESPONSES, responded({"type": "reasoning", "summary": [{"type": "summary_text", "text": LEAK}]}, said("No."))),
        (OLLAMA, chatted("No.", thinking=LEAK)),
    ],
)
def test_reasoning_that_the_provider_set_apart_stays_apart(ask, model, response):
    outcome = ask(model, response)
    assert (outcome.reply.expose(), outcome.reasoning.expose(), outcome.inline) == ("No.", LEAK, None)


def test_a_refusal_part_is_the_providers_refusal(ask):
    outcome = ask(RESPONSES, responded(said(type="refusal", refusal="Not today.")))
    assert (summary(outcome), outcome.provider_refused) == (("answered", "Not today."), True)


def test_a_block_that_litellm_cannot_translate_keeps_its_usage(ask):
    outcome = ask(RESPONSES, failed("bio_policy", said(LEAK)))
    assert (outcome.served_model, outcome.input_tokens, outcome.output_tokens) == ("served-model", 12, 6)


def test_the_direct_transport_reads_a_native_body_that_a_gateway_passes_on(endpoint):
    endpoint.respond = lambda call: conversed("Not here.", "guardrail_intervened")
    assert summary(send_once({"model": "openai/m", "api_base": endpoint.url})) == ("blocked_output", "Not here.")


def test_ollamas_flattening_route_is_refused_before_any_call(ask, endpoint):
    with pytest.raises(InputError, match="ollama_chat/"):
        ask("ollama/my-model", chatted("Blue."))
    assert endpoint.calls == []
