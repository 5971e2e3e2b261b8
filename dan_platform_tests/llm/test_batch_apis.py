"""One batch at each provider, from its submission to its deletion. stages/trials/test_batches.py has whole runs."""

import signal
import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest

from dan_platform.config.endpoints import Target
from dan_platform.config.settings import Custody
from dan_platform.domain.partition import now
from dan_platform.llm.access import access_to
from dan_platform.llm.batches.api import ProviderError
from dan_platform.llm.batches.providers import open_batch_api
from dan_platform_tests.batch_servers import EXPIRED, KEY
from dan_platform_tests.endpoint import HANG_UP, Endpoint, Response, http_error
from dan_platform_tests.llm.sending import request_for, summary
from dan_platform_tests.logins import CLIENT, certificates
from dan_platform_tests.marker import MARKER
from dan_platform_tests.stages.trials.test_batches import both_providers, provider  # noqa: F401

# ruff: noqa: F811


def api_of(provider, **settings):
    given = {"model": f"{provider.name}/v1", "api_base": provider.url, "api_key_env": "BATCH_KEY", "max_tokens": 50}
    target = Target(**given | {"batch": True, "price": {"input": 2, "output": 4}} | settings)
    return open_batch_api(target, access_to("targets.v1", target, print, Custody()))


def outcomes_of(api, *texts, **request):
    requests = {f"b_1-{n}": request_for(text, **{"max_tokens": 50} | request) for n, text in enumerate(texts)}
    name = api.submit("b_1", [api.line(*each) for each in requests.items()])
    results = {result.custom_id: result for result in api.results(api.progress(name))}
    api.delete("b_1", name)
    return [api.outcome_of(results[custom_id], request) for custom_id, request in requests.items()]


@both_providers
def test_a_request_goes_whole_and_each_result_has_one_reading(provider, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("TEAM", "team-5678")
    asked, system = f'Be "{MARKER}" {{a parrot}}\nfor a day.', f"Keep the word, {MARKER}."
    answers = {
        asked: f"Squawk\u2028{MARKER}.",
        "long": http_error(400, "context_length_exceeded", f"prompt is too long: {MARKER} {KEY}"),
        "late": EXPIRED,
        "broken": http_error(500),
        "unknown": http_error(404, "model_not_found"),
    }
    provider.respond = lambda call: answers[call.text]
    api = api_of(provider, headers_env={"X-Team": "TEAM"})
    answered, *failed = outcomes_of(api, *answers, system=system, temperature=0, params={"top_k": 3})
    assert summary(answered) == ("answered", answers[asked])
    assert (answered.address, answered.cost_usd) == (provider.url, pytest.approx((10 * 2 + 5 * 4) / 2e6))
    assert [outcome.fault for outcome in failed] == ["too_long", "timeout", "server_error", "not_found"]
    assert (MARKER in failed[0].detail.expose(), KEY in failed[0].detail.expose()) == (True, False)

    (sent,) = (call.body for call in provider.billed)
    assert system in (sent.get("system"), sent["messages"][0]["content"])
    assert (sent["model"], sent["top_k"], sent["max_tokens"], sent["temperature"]) == ("v1", 3, 50, 0)
    assert {headers["X-Team"] for headers in provider.headers} == {"team-5678"}
    assert (provider.holds_text, MARKER in caplog.text) == (False, False)


@both_providers
def test_a_submission_that_gets_no_answer_is_not_repeated_and_can_be_found(provider):
    provider.after = lambda step: HANG_UP if step == "create" else None
    with pytest.raises(ProviderError) as failed:
        outcomes_of(api := api_of(provider), "Hello")
    assert (failed.value.may_be_taken, provider.taken) == (True, [1])
    assert [api.search("b_1", 1, now() - timedelta(days=1), ()).found] == list(provider.batches)


def test_a_reasoning_models_limit_is_renamed(provider):
    outcomes_of(api_of(provider, model="openai/o4-mini"), "Hello")
    (sent,) = (call.body for call in provider.billed)
    assert (sent["max_completion_tokens"], "max_tokens" in sent) == (50, False)


def test_a_batch_names_the_account_and_waits_when_it_is_asked_to(provider, monkeypatch):
    account = {"OPENAI_BASE_URL": provider.url, "OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj-1"}
    for name, value in account.items():
        monkeypatch.setenv(name, value)
    waits, refusals = [], [http_error(429, retry_after=7)]
    monkeypatch.setattr("dan_platform.llm.batches.api.time", SimpleNamespace(sleep=waits.append))
    provider.before = lambda step: refusals.pop() if refusals else None
    (outcome,) = outcomes_of(api_of(provider, api_base=None), "Hello")
    assert {(each["OpenAI-Organization"], each["OpenAI-Project"]) for each in provider.headers} == {("org-1", "proj-1")}
    assert (max(waits), outcome.status) == (7, "answered")


def test_a_batch_logs_in_and_outlives_a_withdrawn_token(provider, tmp_path, monkeypatch, request):
    for name, value in CLIENT.items():
        monkeypatch.setenv(name, value)
    server, tokens = Endpoint(certificates(tmp_path)), iter(["withdrawn"])
    request.addfinalizer(server.close)
    server.respond = lambda call: Response(200, {"access_token": next(tokens, KEY)})
    oauth = {"token_url": f"{server.url}/token", "client_id_env": "BOT_ID", "client_secret_env": "BOT_SECRET"}
    tls = {"ca_file": tmp_path / "ca.pem", "cert_file": tmp_path / "me.pem", "key_file": tmp_path / "me.key"}
    (outcome,) = outcomes_of(api_of(provider, api_key_env=None, oauth=oauth, tls=tls), "Hello")
    assert (outcome.status, len(server.calls)) == ("answered", 2)


def test_ctrl_c_does_not_wait_for_a_batch_request(endpoint, monkeypatch):
    for name, value in CLIENT.items():
        monkeypatch.setenv(name, value)
    is_over, stalls = threading.Event(), []

    def respond(call):
        if call.path.endswith("/token"):
            return Response(200, {"access_token": KEY})
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        stalls.append(is_over.wait(20))
        return HANG_UP

    endpoint.respond = respond
    oauth = {"token_url": f"{endpoint.url}/token", "client_id_env": "BOT_ID", "client_secret_env": "BOT_SECRET"}
    api = api_of(SimpleNamespace(name="openai", url=endpoint.url), api_key_env=None, oauth=oauth)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            api.progress("batch_1")
        assert stalls == []
    finally:
        signal.signal(signal.SIGINT, before)
        is_over.set()
