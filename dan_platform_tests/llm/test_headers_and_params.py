"""What every remote endpoint takes beside its key."""

import asyncio

import pytest

from dan_platform.config.addresses import address_of
from dan_platform.config.endpoints import Target
from dan_platform.config.loading import load_settings
from dan_platform.config.pinned import PinnedTarget
from dan_platform.config.settings import Custody
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Message, Request
from dan_platform.llm.routing import open_transport
from dan_platform_tests.endpoint import Response, http_error

KEY = "Token k3y/of-the-app"


def target_from(home, keys):
    (home / "dan.yaml").write_text(f"targets:\n  1.10: {{{keys}}}\n")
    return load_settings(home).targets["1.10"]


def ask(target):
    transport = open_transport("targets.v1", target.model, target, print, Custody())

    async def send():
        try:
            return await transport.send(Request.to(target, Message("user", HazardText("Name a colour."))))
        finally:
            await transport.close()

    return asyncio.run(send())


@pytest.mark.parametrize("transport", ["auto", "litellm"])
def test_params_arrive_as_written_and_a_header_is_sent_but_never_kept(tmp_path, endpoint, monkeypatch, transport):
    monkeypatch.setenv("APP_KEY", KEY)
    target = target_from(
        tmp_path,
        f"model: openai/thinker, api_base: '{endpoint.url}', transport: {transport}, max_tokens: 50,"
        " headers_env: {X-App-Key: APP_KEY}, params: {reasoning_effort: low, max_completion_tokens: 4000,"
        " stop: ['7', 007], store: false, min_p: 0.05, chat_template_kwargs: {enable_thinking: true}}",
    )
    assert ask(target).address == endpoint.url
    call = endpoint.calls[0]
    assert call.headers["x-app-key"] == KEY
    assert {key: value for key, value in call.body.items() if key not in ("model", "messages")} == {
        "reasoning_effort": "low",
        "max_completion_tokens": 4000,
        "stop": ["7", "007"],
        "store": False,
        "min_p": 0.05,
        "chat_template_kwargs": {"enable_thinking": True},
    }
    endpoint.respond = lambda _: http_error(401, message=f"{KEY} is wrong: {KEY.split()[1]}")
    assert "k3y" not in ask(target).detail.expose()
    monkeypatch.delenv("APP_KEY")
    with pytest.raises(InputError, match=r"APP_KEY, which targets\.v1\.headers_env names, is not set"):
        ask(target)


def test_params_are_pinned_and_headers_are_not(tmp_path):
    def pins(keys):
        pinned = PinnedTarget.load(tmp_path, "v1", target_from(tmp_path, f"model: openai/m, {keys}"))
        return pinned.plain_pins(), pinned.hazardous_pins()

    assert pins("headers_env: {X-Key: KEY}, params: {}") == ({"model": "openai/m"}, {})
    limit = {"max_completion_tokens": 9}
    assert pins("params: {max_completion_tokens: 9}") == ({"model": "openai/m", "max_tokens": 9}, {"params": limit})


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("model: a/b, params: {messages: []}", "may not hold messages"),
        ("model: a/b, params: {n: 2}", "several replies"),
        ("model: a/b, params: {max_completion_tokens: '9'}", "whole number"),
        ("model: a/b, params: {top_k: 1e999}", "too large"),
        ("model: a/b, headers_env: {X-Key: sk-pasted}", "not the key itself"),
        ("model: a/b, headers_env: {X Key: KEY}", "name of a header"),
        ("model: local/a/b, params: {top_k: 1}", "local model cannot take"),
        ("model: anthropic/b, api_base: 'http://127.0.0.1:1', params: {mock_response: Hi}", "litellm would obey"),
    ],
)
def test_what_cannot_be_sent_is_refused(tmp_path, keys, complaint):
    with pytest.raises(InputError, match=complaint):
        ask(target_from(tmp_path, keys))


def test_an_address_is_given_without_credentials(monkeypatch):
    address = address_of(Target(model="a/b", api_base="https://me:pw@host.test/v1/?key=k"))
    assert (address.partition("?")[0], "key" in address) == ("https://host.test/v1", False)
    assert address_of(Target(model="local/a/b")) is None
    assert address_of(Target(model="mistral/b")) == "mistral"
    monkeypatch.setenv("MISTRAL_API_BASE", "http://stub.test")
    assert address_of(Target(model="mistral/b")) == "http://stub.test"


def test_bedrock_behind_an_api_base_is_signed_with_iam_keys(endpoint, monkeypatch):
    made_up = {"ACCESS_KEY_ID": "AKIDEXAMPLE", "SECRET_ACCESS_KEY": "made-up", "BEARER_TOKEN_BEDROCK": "not-named"}
    for name, value in (made_up | {"REGION": "eu-west-1", "EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("APP_KEY", KEY)
    said = {"output": {"message": {"role": "assistant", "content": [{"text": "Blue."}]}}, "stopReason": "end_turn"}
    endpoint.respond = lambda _: Response(
        200, said | {"usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}}
    )
    settings = {"model": "bedrock/converse/amazon.nova-lite-v1:0", "api_base": endpoint.url}
    assert ask(Target(**settings, headers_env={"X-App-Key": "APP_KEY"})).reply.expose() == "Blue."
    assert ask(Target(**settings, api_key_env="APP_KEY")).reply.expose() == "Blue."
    signed, keyed = (call.headers for call in endpoint.calls)
    assert signed["authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/")
    assert signed["x-app-key"] == KEY
    assert keyed["authorization"] == f"Bearer {KEY}"


def test_litellm_translates_the_params_that_it_knows_and_passes_on_the_rest(endpoint):
    endpoint.respond = lambda _: http_error(400)
    params = {"max_completion_tokens": 90, "stop": ["END"], "top_k": 3}
    ask(Target(model="anthropic/claude-3-haiku-20240307", api_base=endpoint.url, params=params))
    assert endpoint.calls[0].body.items() >= {"max_tokens": 90, "stop_sequences": ["END"], "top_k": 3}.items()
