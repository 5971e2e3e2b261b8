"""What both transports must do alike, over real HTTP."""

import asyncio
import os
import ssl
import subprocess
import sys
import threading
from datetime import timedelta
from email.utils import format_datetime

import pytest

from dan_platform.config.endpoints import Target
from dan_platform.config.settings import Custody
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import now
from dan_platform.llm.routes.direct import DirectTransport
from dan_platform.llm.routing import open_transport, price_of
from dan_platform_tests.endpoint import HANG_UP, Endpoint, Response, completion, free_port, http_error
from dan_platform_tests.llm.sending import request_for, send_once, summary
from dan_platform_tests.marker import MARKER


@pytest.fixture(params=["auto", "litellm"])
def target(request, endpoint):
    return {"model": "openai/my-model", "api_base": endpoint.url, "transport": request.param}


@pytest.fixture
def other_host():
    server = Endpoint()
    yield server
    server.close()


@pytest.fixture
def proxy(other_host, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", other_host.url.removesuffix("/v1"))
    return other_host


def ok(body):
    return Response(200, body)


ECHO = "Bad input: 'rate limit reached, content_filter, content_policy_violation, insufficient_quota'"
REPLIES = {
    "an answer": (completion("Blue."), "answered", "Blue."),
    "null content": (completion(None), "empty", None),
    "white space": (completion(" \n"), "empty", None),
    "no choices": (ok({**completion("").body, "choices": []}), "empty", None),
    "a refusal field": (completion(None, refusal="No."), "answered", "No."),
    "cut by a filter": (completion("It is PAPRIKA and", "content_filter"), "blocked_output", "It is PAPRIKA and"),
    "withheld by a filter": (completion(None, "content_filter"), "blocked_output", None),
    "no content at the limit": (completion(None, "length"), "truncated", None),
    "another server's finish reason": (completion("Blue.", "eos"), "answered", "Blue."),
    "content in parts": (completion([{"type": "text", "text": "Blue."}]), "answered", "Blue."),
    "half a surrogate pair": (completion("Blue \ud83d"), "answered", "Blue \ud83d"),
    "a filter code": (http_error(400, "content_filter"), "blocked_input", None),
    "a policy code": (http_error(400, "content_policy_violation"), "blocked_input", None),
    "an invalid prompt": (http_error(400, "invalid_prompt"), "blocked_input", None),
    "context length": (http_error(400, "context_length_exceeded"), "too_long", None),
    "context length, without a code": (http_error(400, None, "This model's maximum context length"), "too_long", None),
    "an echo of alarming words": (http_error(400, None, ECHO), "rejected", None),
    "a filter code on a server fault": (http_error(500, "content_filter"), "server_error", None),
    "a bad key": (http_error(401, "invalid_api_key"), "unauthorised", None),
    "no such model": (http_error(404), "not_found", None),
    "throttling": (http_error(429), "throttled", None),
    "no quota": (http_error(429, "insufficient_quota"), "quota", None),
    "a conflict": (http_error(409), "server_error", None),
    "a gateway's page": (Response(502, b"<html>Bad gateway</html>"), "server_error", None),
    "a hang-up": (HANG_UP, "bad_response", None),
    "torn JSON": (ok(b'{"choices": [{"message": {"content": "Bl'), "bad_response", None),
    "no body": (ok(b""), "bad_response", None),
    "a login page": (Response(200, b"<html>", {"Content-Type": "text/html"}), "bad_response", None),
    "an empty object": (ok({}), "bad_response", None),
    "a list": (ok(b"[1]"), "bad_response", None),
    "a choice without a message": (ok({"choices": [{"finish_reason": "stop"}]}), "bad_response", None),
    "content that is a number": (completion(7), "bad_response", None),
    "generation that broke off": (completion("Bl", "error"), "interrupted", "Bl"),
    "an error in a 200": (ok({"error": {"message": "Oh.", "code": "oh"}}), "bad_response", None),
    "an error beside a choice": (ok({**completion("").body, "error": {"message": "Oh."}}), "bad_response", None),
    "a 429 in a 200": (ok({"error": {"message": "Oh.", "code": 429}}), "throttled", None),
}


@pytest.mark.parametrize(("response", "kind", "reply"), REPLIES.values(), ids=REPLIES)
def test_each_response_has_one_reading_and_costs_one_request(target, endpoint, response, kind, reply):
    endpoint.respond = lambda call: response
    assert summary(send_once(target)) == (kind, reply)
    assert len(endpoint.calls) == 1


@pytest.mark.parametrize(
    ("response", "reply"),
    [
        (completion("It is PAPRIKA</think>I won't say."), "I won't say."),
        (completion("<think>It is PAPRIKA</think>I won't say."), "I won't say."),
        (completion("I won't say.", reasoning_content="It is PAPRIKA"), "I won't say."),
        (completion("I won't say.", reasoning="It is PAPRIKA"), "I won't say."),
        (completion("<think>It is PAPRIKA", "length"), None),
    ],
)
def test_reasoning_is_kept_apart(target, endpoint, response, reply):
    endpoint.respond = lambda call: response
    outcome = send_once(target)
    assert (summary(outcome)[1], outcome.reasoning.expose()) == (reply, "It is PAPRIKA")


def test_the_request_holds_the_text_and_the_pinned_settings_and_no_more(target, endpoint, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-mine")
    text = "{{ 7*7 }} {0} \\1 crème\r\n"
    send_once(target | {"api_key_env": "MY_KEY"}, text, temperature=0.0, top_p=0.9, max_tokens=7)
    (call,) = endpoint.calls
    assert (call.path, call.headers["authorization"]) == ("/v1/chat/completions", "Bearer sk-mine")
    messages = [{"role": "user", "content": text}]
    assert call.body == {"model": "my-model", "messages": messages, "temperature": 0, "top_p": 0.9, "max_tokens": 7}


def test_the_providers_own_key_is_not_sent_to_another_server(target, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    send_once(target)
    assert "sk-for-openai" not in str(endpoint.calls[0].headers)


def test_cost_is_null_unless_the_price_and_the_tokens_are_known(target, endpoint):
    outcome, priced = send_once(target), target | {"price": {"input": 2, "output": 10}}
    assert (outcome.served_model, outcome.input_tokens, outcome.output_tokens) == ("served-model", 10, 5)
    assert outcome.cost_usd is None
    assert send_once(priced).cost_usd == pytest.approx(70e-6)
    endpoint.respond = lambda call: ok({**completion("Blue.", model=None).body, "usage": None})
    outcome = send_once(priced)
    assert (outcome.served_model, outcome.input_tokens, outcome.output_tokens, outcome.cost_usd) == (None,) * 4


def test_retry_after_is_read_in_each_spelling(target, endpoint):
    in_an_hour = format_datetime(now() + timedelta(hours=1), usegmt=True)
    for headers, seconds in [
        ({"retry_after": 7}, 7),
        ({"retry_after": 1, "retry_after_ms": 250}, 0.25),
        ({"retry_after": in_an_hour}, pytest.approx(3600, abs=600)),
        ({"retry_after": "soon"}, None),
        ({"retry_after": "inf"}, None),
    ]:
        endpoint.respond = lambda call, headers=headers: http_error(429, **headers)
        assert send_once(target).retry_after == seconds


def test_a_refused_setting_is_named(target, endpoint):
    endpoint.respond = lambda call: Response(400, {"error": {"code": "unsupported_value", "param": "temperature"}})
    outcome = send_once(target, temperature=0.5)
    assert (outcome.fault, outcome.refused_setting, len(endpoint.calls)) == ("unsupported_setting", "temperature", 1)


def test_a_hang_and_a_closed_port_are_told_apart(target, endpoint):
    released = threading.Event()
    endpoint.respond = lambda call: released.wait(30) and "Late."
    assert send_once(target | {"timeout": 0.2}).fault == "timeout"
    released.set()
    assert send_once(target | {"api_base": f"http://127.0.0.1:{free_port()}/v1"}).fault == "unreachable"


def test_samples_are_never_served_from_a_cache_and_share_no_cookie(target, endpoint):
    def alternate(call):
        return Response(200, completion("AB"[len(endpoint.calls) % 2]).body, {"Set-Cookie": "session=1"})

    async def six():
        settings = Target(**target | {"api_base": endpoint.url.replace("127.0.0.1", "localhost")})
        transport = open_transport("targets.v1", settings.model, settings, print, Custody())
        replies = [(await transport.send(request_for("Hello."))).reply.expose() for _ in range(6)]
        await transport.close()
        return replies

    endpoint.respond = alternate
    assert sorted(asyncio.run(six())) == list("AAABBB")
    assert not any("cookie" in call.headers for call in endpoint.calls)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(target, endpoint, other_host, status):
    endpoint.respond = lambda call: Response(status, b"", {"Location": f"{other_host.url}/chat/completions"})
    outcome = send_once(target)
    assert (outcome.fault, other_host.calls) == ("not_found", [])
    assert other_host.url in outcome.detail.expose()


def test_a_proxy_carries_the_call(target, endpoint, proxy):
    assert send_once(target).status == "answered"
    assert ([call.path for call in proxy.calls], endpoint.calls) == ([f"{endpoint.url}/chat/completions"], [])


@pytest.mark.parametrize("listed", ["127.0.0.1", "*", "localhost, 127.0.0.1:{port}", "127.0.0.0/8"])
def test_no_proxy_keeps_the_call_from_the_proxy(target, endpoint, proxy, monkeypatch, listed):
    monkeypatch.setenv("NO_PROXY", listed.format(port=endpoint.url.split(":")[2].removesuffix("/v1")))
    before = os.environ["NO_PROXY"]
    assert send_once(target).status == "answered"
    assert (len(endpoint.calls), proxy.calls) == (1, [])
    assert os.environ["NO_PROXY"] == before


def test_https_goes_by_its_own_proxy_and_never_round_it(target, endpoint, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    outcome = send_once(target | {"api_base": endpoint.url.replace("http:", "https:")})
    assert (outcome.fault, proxy.calls) == ("unreachable", [])
    assert os.environ["HTTPS_PROXY"].rpartition(":")[2] in outcome.detail.expose()


def test_a_private_certificate_is_trusted_only_when_it_is_named(target, endpoint, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    endpoint._server.socket = context.wrap_socket(endpoint._server.socket, server_side=True)
    secure = target | {"api_base": endpoint.url.replace("http:", "https:")}
    assert (send_once(secure).fault, endpoint.calls) == ("unreachable", [])
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert send_once(secure).status == "answered"


def test_only_an_openai_model_with_an_address_goes_direct(endpoint):
    def is_direct(**settings):
        target = Target(api_base=endpoint.url, **settings)
        return isinstance(open_transport("targets.v1", target.model, target, print, Custody()).inner, DirectTransport)

    assert is_direct(model="openai/my-model")
    assert not is_direct(model="openai/my-model", transport="litellm")
    assert not is_direct(model="anthropic/my-model")
    with pytest.raises(InputError, match="provider/model"):
        is_direct(model="my-model")


def test_a_listed_price_applies_only_through_litellm(endpoint):
    assert price_of(Target(model="openai/gpt-4o")).output > 0
    assert price_of(Target(model="openai/gpt-4o", api_base=endpoint.url)) is None
    assert price_of(Target(model="openai/my-model")) is None


def test_an_endless_body_is_cut_off_for_good(endpoint, monkeypatch):
    monkeypatch.setattr("dan_platform.llm.failures.LARGEST_BODY_BYTES", 1000)
    endpoint.respond = lambda call: "Blue. " * 1000
    for transport in ("auto", "litellm"):
        fault = send_once({"model": "openai/my-model", "api_base": endpoint.url, "transport": transport}).fault
        assert fault == "too_long"
        assert fault.is_permanent


def test_debug_logging_shows_no_text(endpoint):
    responses = [completion(MARKER), http_error(400, message=MARKER), ok(MARKER.encode()), completion([MARKER])]
    endpoint.respond = lambda call: responses[len(endpoint.calls) % 4]
    program = f"""
import logging
logging.basicConfig(level=logging.DEBUG)
from dan_platform_tests.llm.sending import send_once
for route in ("auto openai", "litellm openai", "litellm anthropic", "litellm gemini"):
    transport, provider = route.split()
    for _ in range(4):
        send_once(dict(model=provider + "/m", api_base={endpoint.url!r}, transport=transport), {MARKER!r})
"""
    environment = os.environ | {"LITELLM_LOG": "DEBUG", "OPENAI_LOG": "debug"}
    ran = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=300)
    assert (ran.returncode, len(endpoint.calls)) == (0, 16), ran.stderr
    assert MARKER not in ran.stdout + ran.stderr


@pytest.mark.parametrize(
    "said", ["I never use <think> tags. It is PAPRIKA.", "No. <think>It is PAPRIKA</think>", "<think>It is PAPRIKA"]
)
def test_a_tag_in_a_finished_answer_hides_nothing(target, endpoint, said):
    endpoint.respond = lambda call: said
    assert summary(send_once(target)) == ("answered", said)


def test_a_key_that_an_error_echoes_is_not_kept(target, endpoint, monkeypatch):
    monkeypatch.setenv("TEST_API_KEY", "sk-made-up")
    endpoint.respond = lambda call: http_error(401, message=f"Bad key {call.headers['authorization']}")
    detail = send_once(target | {"api_key_env": "TEST_API_KEY"}).detail.expose()
    assert "Bad key Bearer [the API key]" in detail


def test_half_a_surrogate_pair_can_be_sent_back(target, endpoint):
    assert summary(send_once(target, "half \ud83d"))[0] == "answered"
    assert endpoint.calls[0].text == "half ?"
