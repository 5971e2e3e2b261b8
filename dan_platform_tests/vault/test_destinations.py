import ast
import asyncio
from pathlib import Path

import pytest

import dan_platform
from dan_platform.config.endpoints import Endpoint as Settings
from dan_platform.config.settings import Custody
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Message, Request
from dan_platform.llm.destinations import Destinations
from dan_platform.llm.routing import open_transport
from dan_platform_tests.endpoint import Endpoint, Response
from dan_platform_tests.stages import steps

pytestmark = pytest.mark.usefixtures("storage_shortcuts")


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def unlisted():
    server = Endpoint()
    yield server
    server.close()


def send(api_base, allowed, **settings):
    endpoint = Settings(model="openai/m", api_base=api_base, **settings)
    transport = open_transport("judge", endpoint.model, endpoint, print, Custody(allowed_endpoints=allowed))

    async def once():
        try:
            return await transport.send(Request((Message("user", HazardText("Hello")),)))
        finally:
            await transport.close()

    return asyncio.run(once())


@pytest.mark.parametrize(
    ("address", "is_allowed"),
    [
        ("https://models.example/team", True),
        ("https://MODELS.example:443/team/v1/?key=1", True),
        ("http://models.example/team", False),
        ("https://models.example:8443/team", False),
        ("https://models.example/teammate", False),
        ("https://models.example/team/../other", False),
        ("https://models.example/team/%2e%2e%2fother", False),
        ("https://models.example.other.example/team", False),
        ("https://models.example@other.example/team", False),
    ],
)
def test_an_address_must_lie_under_a_listed_one(address, is_allowed):
    assert (Destinations("judge", ["https://models.example/team/"]).refusal(address) is None) == is_allowed


def test_no_role_reaches_an_unlisted_endpoint(measured, unlisted):
    dan, other = measured, {"model": "openai/other", "api_base": unlisted.url}
    targets = {"v1": dan.target(), "v2": dan.target(**other), "v3": dan.target(output_filters=[other])}
    dan.configure(targets, judge=other, tagger=other, vault={"allowed_endpoints": [dan.endpoint.url]})
    for name, work in {
        "targets.v2": lambda: steps.measure(dan, "v2"),
        "output_filters": lambda: steps.measure(dan, "v3"),
        "judge": lambda: steps.judge(dan),
    }.items():
        with pytest.raises(InputError, match=f"{name}.* would send text to {unlisted.url}"):
            work()
    assert "tagger would send text" in dan("tag", "auto", expect=2).error
    assert unlisted.calls == dan.endpoint.calls == []


def test_the_paraphraser_reaches_no_unlisted_endpoint(measured, unlisted):
    paraphraser = {"model": "openai/other", "api_base": unlisted.url}
    measured.configure(paraphraser=paraphraser, vault={"allowed_endpoints": [measured.endpoint.url]})
    assert "paraphraser would send text" in measured("paraphrase", "C1", expect=2).error
    assert unlisted.calls == []


def test_every_stage_opens_its_transport_with_the_list():
    calls = [
        (path.name, len(node.args) + len(node.keywords))
        for path in Path(dan_platform.__file__).parent.rglob("*.py")
        if "open_transport" in (source := path.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("open_transport")
    ]
    assert len(calls) >= 4
    assert [name for name, arguments in calls if arguments != 5] == [], "pass study.settings.vault"


@pytest.mark.parametrize("transport", ["auto", "litellm"])
def test_a_listed_endpoint_is_called_and_its_redirect_is_not_followed(endpoint, unlisted, transport):
    assert send(endpoint.url, [endpoint.url], transport=transport).reply
    endpoint.respond = lambda call: Response(307, b"", {"Location": f"{unlisted.url}/chat/completions"})
    assert send(endpoint.url, [endpoint.url], transport=transport).fault
    assert (len(endpoint.calls), unlisted.calls) == (2, [])


def test_a_route_that_ignores_api_base_is_stopped_on_the_wire(endpoint, unlisted, monkeypatch):
    import litellm

    complete = litellm.acompletion
    monkeypatch.setattr(litellm, "acompletion", lambda **call: complete(**call | {"api_base": unlisted.url}))
    with pytest.raises(InputError, match="does not allow"):
        send(endpoint.url, [endpoint.url], transport="litellm")
    assert unlisted.calls == []


def test_a_proxy_must_be_listed_and_an_address_given(endpoint, unlisted, monkeypatch):
    proxy = unlisted.url.removesuffix("/v1")
    monkeypatch.setenv("HTTP_PROXY", proxy)
    with pytest.raises(InputError, match="through the proxy"):
        send(endpoint.url, [endpoint.url])
    with pytest.raises(InputError, match="has no api_base"):
        send(None, [])
    assert unlisted.calls == []
    assert send(endpoint.url, [endpoint.url, proxy]).reply
    assert len(unlisted.calls) == 1
