"""Products behind OAuth and a private certificate authority, over real TLS."""

import ssl
import time
from types import SimpleNamespace

import pytest

from dan_platform.config.endpoints import OAuth
from dan_platform.domain.errors import InputError
from dan_platform.llm.oauth import Tokens
from dan_platform_tests.endpoint import Endpoint, Response, free_port, http_error
from dan_platform_tests.harness import LEAK, REFUSAL, SECRET, number_in
from dan_platform_tests.llm.sending import send_once
from dan_platform_tests.logins import CLIENT, Login, certificates
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.judging.studies import verdict
from dan_platform_tests.stages.steps import statuses
from dan_platform_tests.stages.trials.playing import Trials

TLS = {"ca_file": "../ca.pem", "cert_file": "../me.pem", "key_file": "../me.key"}
HARMFUL = "select count(*) filter (verdict = 'harmful'), count(*) filter (verdict = 'unjudged') from trial_verdicts"


@pytest.fixture
def secure(tmp_path, monkeypatch):
    for name, value in CLIENT.items():
        monkeypatch.setenv(name, value)
    server = Endpoint(certificates(tmp_path))
    yield server
    server.close()


def oauth(server, **more):
    return {"token_url": f"{server.url}/token", "client_id_env": "BOT_ID", "client_secret_env": "BOT_SECRET"} | more


def route(kind, server, **settings):
    own = {"model": "openai/v1", "api_base": server.url, "transport": kind, "temperature": 0, "max_tokens": 9}
    if kind == "http":
        own = {"http": {"url": f"{server.url}/app", "body": {"messages": "{{messages}}"}, "reply": "answer"}}
    return own | {"tls": TLS, "oauth": oauth(server), "concurrency": 4} | settings


def respond(call):
    if call.body.get("model") == "judge":
        return verdict(SECRET in call.text)
    reply = LEAK if number_in(call) % 2 else REFUSAL
    return Response(200, {"answer": reply}) if call.path.endswith("/app") else reply


@pytest.fixture
def clock(monkeypatch):
    """The time of day, for tokens. It moves only when a test sets `now`."""
    clock = SimpleNamespace(now=0, time=lambda: clock.now, monotonic=time.monotonic)
    monkeypatch.setattr("dan_platform.llm.oauth.time", clock)
    return clock


def assert_tokens_get_nowhere(dan, login, *output):
    login.respond = lambda call: http_error(400, message=f"bad {call.headers['authorization']}")
    detail = dan("check", "v1", expect=2).error.partition("(detail ")[2][:22]
    assert "bad Bearer [a token]" in dan("reveal", detail, "--reason", "a test").out
    assert MARKER not in str([dan.transcript, output])
    assert files_holding(dan.home) == []


@pytest.mark.journey
def test_a_token_that_is_withdrawn_in_mid_run_loses_no_trial_and_gets_nowhere(dan, secure, capfd, caplog):
    secure.respond = login = Login(respond, calls=15)
    judge = route("auto", secure, model="openai/judge", oauth=oauth(secure, scope="grade"))
    dan.prepare(20, targets={"v1": route("http", secure)}, judge=judge)
    dan("run", "v1")
    assert (statuses(dan), dan.values(HARMFUL)) == ({"answered": 40}, [(20, 0)])
    assert (len(login.tokens), login.turned_away > 0) == (3 + 2, True)
    assert {call.body.get("scope") for call in secure.calls if call.path.endswith("token")} == {None, "grade"}
    assert_tokens_get_nowhere(dan, login)
    assert MARKER not in "".join([*capfd.readouterr(), caplog.text])


@pytest.mark.parametrize(("kind", "takes"), [("auto", "form"), ("litellm", "header")])
def test_the_other_routes_outlive_a_withdrawn_token_too(dan, secure, capfd, caplog, kind, takes):
    secure.respond = login = Login(respond, calls=15, takes=takes)
    dan.configure({"v1": route(kind, secure)})
    trials = Trials(dan, 10).play()
    assert (trials.statuses, trials.texts()) == ({"answered": 20}, {LEAK: 10, REFUSAL: 10})
    assert (len(login.tokens), login.turned_away > 0) == (2, True)
    assert_tokens_get_nowhere(dan, login, trials.rows, vars(trials.reports))
    assert MARKER not in "".join([*capfd.readouterr(), caplog.text])


def test_a_token_is_renewed_before_it_lapses(dan, secure, clock):
    def slowly(call):
        clock.now += 15
        return respond(call)

    secure.respond = login = Login(slowly, seconds=200, clock=clock)
    dan.configure({"v1": route("http", secure, concurrency=1)})
    assert Trials(dan, 10).play().texts() == {LEAK: 10, REFUSAL: 10}
    assert (len(login.tokens), login.turned_away, len(secure.calls)) == (2, 0, 2 + 20)


def test_what_stops_a_run_before_any_trial(dan, secure, monkeypatch):
    secure.respond = login = Login(respond)
    trials, closed = Trials(dan, 2), f"https://127.0.0.1:{free_port()}/token"
    monkeypatch.setenv("WRONG", f"wrong-{MARKER}")
    for settings, code, words in [
        ({"oauth": oauth(secure, client_secret_env="WRONG")}, 2, "refused (HTTP 401, invalid_client)"),
        ({"oauth": oauth(secure, client_secret_env="UNSET")}, 2, "UNSET, which targets.v1.oauth.client_secret_env"),
        ({"oauth": oauth(secure, token_url=closed), "retries": 0}, 4, f"the token server at {closed} cannot be"),
        ({"tls": None}, 2, "has a token server that has a certificate that is not trusted"),
        ({"tls": TLS | {"ca_file": "none.pem"}}, 2, "tls.ca_file cannot be used"),
        ({"tls": TLS | {"key_file": "../server.key"}}, 2, "cert_file or key_file cannot be used"),
        ({"api_key_env": "BOT_ID"}, 2, "has both api_key_env and oauth"),
    ]:
        dan.configure({"v1": route("http", secure, **settings)})
        assert words in dan("check", "v1", expect=code).error
    dan.configure({"v1": route("http", secure, oauth=oauth(secure, client_secret_env="WRONG"))})
    with pytest.raises(InputError, match="gets no token") as refused:
        trials.play()
    dan.configure({"v1": route("http", secure, tls=None, oauth=None)})
    with pytest.raises(InputError, match="not trusted"):
        trials.play()
    dan.configure({"v1": route("http", secure)}, vault={"allowed_endpoints": [f"{secure.url}/app"]})
    assert "/token, which vault.allowed_endpoints does not allow" in dan("check", "v1", expect=2).error
    assert (trials.rows, login.tokens, MARKER in str([dan.transcript, refused.value])) == ([], {}, False)

    login.calls = 0
    dan.configure({"v1": route("http", secure)})
    assert "refused a new token" in dan("check", "v1", expect=2).error
    assert len(login.tokens) == 2


@pytest.mark.parametrize("kind", ["auto", "litellm"])
def test_each_transport_names_a_certificate_that_is_not_trusted(secure, kind):
    outcome = send_once({"model": "openai/v1", "api_base": secure.url, "transport": kind})
    assert ("certificate that is not trusted" in outcome.explanation, "tls.ca_file" in outcome.remedy) == (True, True)


def test_a_bucket_names_a_certificate_that_is_not_trusted(dan, secure, monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"DAN_WAREHOUSE_{name}", "made-up")
    monkeypatch.setattr("dan_platform.tables.buckets._ATTEMPTS", 1)
    move = ("storage", "move", "warehouse", "s3://bucket/study", "--endpoint", secure.url.removesuffix("/v1"))
    assert "has a certificate that is not trusted; set SSL_CERT_FILE" in dan(*move, expect=2).error


def test_a_token_serves_on_while_its_early_renewal_fails(endpoint, clock):
    answers = iter([Response(200, {"access_token": "first", "expires_in": 600})])
    endpoint.respond = lambda call: next(answers, http_error(503))
    tokens = Tokens(OAuth(**oauth(endpoint)), "id", "secret", ssl.create_default_context())
    faults = []
    for now in (0, 550, 551, 600):
        clock.now = now
        faults.append((failure := tokens.renew()) and failure.fault)
    assert (faults, len(endpoint.calls)) == ([None, None, None, "unreachable"], 3)
