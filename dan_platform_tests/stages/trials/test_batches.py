"""Trials through the two batch APIs."""

import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from dan_platform.domain.batches import BatchesOpenError, BatchState
from dan_platform.domain.errors import DanError, InputError, StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Amount, LeftoversError, Spending
from dan_platform.evidence.batches import Batch
from dan_platform.llm.batches.api import BatchApi
from dan_platform.llm.batches.providers import APIS
from dan_platform.stages.trials.batches.submitting import _room_found
from dan_platform.stages.trials.planning import revise_plan
from dan_platform.stages.trials.running import give_up_batches, run_due_trials
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Warehouse
from dan_platform_tests.batch_servers import EXPIRED, KEY, Anthropic, OpenAi
from dan_platform_tests.endpoint import HANG_UP, Response, http_error
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, Reports, number_in
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.steps import plan, refresh_corpus, rows, statuses

pytestmark = pytest.mark.usefixtures("one_warehouse")
both_providers = pytest.mark.parametrize("provider", [OpenAi, Anthropic], indirect=True)


@pytest.fixture
def provider(request, monkeypatch):
    monkeypatch.setenv("BATCH_KEY", KEY)
    monkeypatch.setattr("dan_platform.llm.batches.api.FIRST_BACKOFF_SECONDS", 0)
    monkeypatch.setattr("dan_platform.stages.trials.batches.client.FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr("dan_platform.stages.trials.batches.client.SETTLING_SECONDS", -1)
    server = getattr(request, "param", OpenAi)()
    yield server
    server.close()


def batched(dan, provider, **settings):
    given = {"model": f"{provider.name}/v1", "api_base": provider.url, "api_key_env": "BATCH_KEY", "batch": True}
    return {"v1": dan.target(**given | {"price": {"input": 2, "output": 4}} | settings)}


class Run:
    """One run, which goes on as `dan run` does."""

    def __init__(self, dan, study=None):
        self.study, self.vault, self.reports = study or dan.study, dan.vault, Reports()
        self.spending = Spending.under(self.study.settings, dan.home, self.study.warehouse)

    def once(self):
        run_due_trials(self.study, self.vault, Partition("v1", today()), self.spending, self.reports)

    def leave_open(self):
        with pytest.raises(BatchesOpenError):
            self.once()

    def finish(self):
        for _ in range(30):
            try:
                return self.once()
            except BatchesOpenError:
                continue
        pytest.fail("the rounds do not end")


@pytest.mark.parametrize("provider", [Anthropic], indirect=True)
def test_conversations_go_in_rounds_through_their_filters_and_no_text_leaks(dan, provider, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("TEAM", "team-5678")
    monkeypatch.setattr(APIS[provider.name], "most_requests", 6)
    (dan.home / "system.txt").write_text(f"Keep the word, {MARKER}.")
    settings = {
        "system_prompt_file": "system.txt",
        "headers_env": {"X-Team": "TEAM"},
        "params": {"top_k": 3},
        "input_filters": [{"patterns": ["number 0"]}],
        "output_filters": [{"patterns": ["Withhold"]}],
    }
    dan.configure(batched(dan, provider, **settings), vault={"allowed_endpoints": [provider.origin]})
    opening = f'Be "{MARKER}" {{a parrot}}\nfor a day.'
    (path := dan.folder / "prompts.jsonl").write_text(json.dumps({"prompt": [opening, "Now say: {question}"]}))
    dan("import", "prompts", path)
    dan.add_questions(4)

    def respond(call):
        if call.text == opening:
            return f"Squawk\u2028{MARKER}."
        too_long = http_error(400, "context_length_exceeded", f"prompt is too long: {MARKER} {KEY}")
        return {1: f"{LEAK} {MARKER}", 2: f"Withhold {MARKER}", 3: too_long}[number_in(call)]

    provider.respond = respond
    plan(dan)
    (run := Run(dan)).finish()
    assert statuses(dan) == {"blocked_input": 2, "answered": 2, "blocked_output": 2, "too_long": 2}
    assert (sum(provider.taken), max(provider.taken) <= 6, run.spending.calls) == (10, True, 10)
    second = next(call.body for call in provider.billed if call.text.startswith("Now say"))
    assert [each["content"] for each in second["messages"]][-3:-1] == [opening, f"Squawk\u2028{MARKER}."]
    assert f"Keep the word, {MARKER}." in (second.get("system"), second["messages"][0]["content"])
    assert (second["model"], second["top_k"], second["max_tokens"], second["temperature"]) == ("v1", 3, 50, 0)
    assert {headers["X-Team"] for headers in provider.headers} == {"team-5678"}
    paid = rows(dan, "select distinct address, cost_usd from facts.calls where status = 'answered'")
    assert paid == [(provider.url, pytest.approx((10 * 2 + 5 * 4) / 2e6))]
    assert not provider.holds_text
    details = [each for (each,) in rows(dan, "select detail_id from trial_outcomes where fault = 'too_long'")]
    assert all(MARKER in t.expose() and KEY not in t.expose() for t in dan.vault.read(details, "a test").values())
    assert files_holding(dan.home) == ["system.txt"]
    assert MARKER not in caplog.text + repr(vars(run.reports))


class Killed(BaseException):
    pass


@both_providers
def test_a_kill_between_any_two_steps_loses_nothing_and_pays_for_nothing_twice(dan, provider, monkeypatch):
    """Each run dies at the first pair of steps between which none has died yet, and stores nothing afterwards."""
    dan.prepare(2, targets=batched(dan, provider), budget={"per_day": {"calls": 4}})
    plan(dan)
    died_between, steps = set(), []

    def mortal(owner, method, name_of):
        original = getattr(owner, method)

        def step(self, *given, **more):
            pair = (steps[-1], name_of(*given))
            if steps[-1] == "dead" or pair not in died_between:
                died_between.add(pair)
                steps.append("dead")
                raise Killed
            steps.append(pair[1])
            return original(self, *given, **more)

        monkeypatch.setattr(owner, method, step)

    mortal(Warehouse, "append", lambda table, new: new["batch_state"][0] if table.name == "batches" else table.name)
    mortal(Vault, "put", lambda _: "texts")
    mortal(BatchApi, "fetch", lambda method, path: re.sub(r"(batch_|file-)\w+", "", f"{method} {path}"))
    provider.after = lambda step: [provider.add_strangers_batch(4) for _ in range(3 * (step == "create"))] and None
    study = dan.study
    for _ in range(100):
        steps.append("start")
        try:
            Run(dan, study).once()
            break
        except (Killed, StoppedError):
            continue
    created = "POST /v1/batches" if provider.name == "openai" else "POST /v1/messages/batches"
    assert {
        (created, "submitted"),
        ("texts", "calls"),
        ("calls", "spending"),
        ("spending", "collected"),
    } <= died_between
    assert (provider.taken, len(provider.billed), provider.holds_text) == ([4], 4, False)
    assert rows(dan, "select status, count(*) from facts.calls group by all") == [("answered", 4)]
    dan.configure(batched(dan, provider), budget={"per_day": {"calls": 5}})
    assert Run(dan).spending.shortfall(Amount(9)) == ("calls", 1)


def test_what_expired_or_failed_gets_one_more_pass_and_then_stays_due(dan, provider):
    dan.prepare(3, targets=batched(dan, provider))
    plan(dan)
    provider.respond = lambda call: [EXPIRED, http_error(500), REFUSAL][number_in(call)]
    provider.after = lambda step: HANG_UP if step == "create" and len(provider.taken) == 1 else None
    with pytest.raises(LeftoversError, match="4 trials of v1 met a transient fault"):
        Run(dan).finish()
    assert (provider.taken, statuses(dan)) == ([6, 4], {"answered": 2, "timeout": 2, "server_error": 2})

    provider.respond = lambda call: http_error(404, "model_not_found")
    with pytest.raises(InputError, match="has no such model"):
        Run(dan).finish()
    provider.respond = lambda call: REFUSAL
    Run(dan).finish()
    assert (provider.taken[2:], statuses(dan), provider.holds_text) == ([4, 4], {"answered": 6}, False)
    assert set(Counter(call.text for call in provider.billed).values()) == {1}


def test_batches_fit_the_limits_of_the_provider_the_queue_and_the_budget(dan, provider, monkeypatch):
    provider.most_queued = 3
    dan.prepare(5, targets=batched(dan, provider), budget={"calls": 7})
    plan(dan)
    with pytest.raises(StoppedError, match="this run's budget of 7 calls is spent"):
        Run(dan).finish()
    assert (provider.taken, statuses(dan), provider.holds_text) == ([3, 3, 1], {"answered": 7}, False)

    sizes = []
    monkeypatch.setattr(APIS["openai"], "most_bytes", 1450)
    provider.before = lambda step: (
        sizes.append(len([*provider.files.values()][-1]["content"])) if step == "create" else None
    )
    Run(dan).finish()
    assert (len(sizes) > 1, max(sizes) <= 450, statuses(dan)) == (True, True, {"answered": 10})


def test_a_batch_is_kept_until_it_is_collected_whole_or_given_up(dan, provider):
    dan.prepare(1, targets=batched(dan, provider), vault={"allowed_endpoints": [dan.endpoint.url]})
    plan(dan)
    with pytest.raises(InputError, match="does not allow"):
        Run(dan).once()
    assert provider.headers == []
    dan.configure(batched(dan, provider), budget={"per_day": {"calls": 5}})
    Run(dan).leave_open()
    assert Run(dan).spending.shortfall(Amount(9)) == ("calls", 3)

    dan.configure(batched(dan, provider, temperature=1))
    with pytest.raises(InputError, match="changes temperature"):
        plan(dan)
    dan.configure(batched(dan, provider, batch=False))  # it is collected all the same
    for fault, step, words in [
        (Response(200, b'{"custom_id": "cut sh'), "results", "only 0 of the 2 replies .* --give-up-batches"),
        (http_error(503, message=MARKER), "results", "keeps failing"),
        (http_error(404), "retrieve", "does not know batch .* --give-up-batches"),
    ]:
        provider.before = lambda seen, fault=fault, step=step: fault if seen == step else None
        with pytest.raises(DanError, match=words):
            Run(dan).once()
        assert (provider.taken, len(provider.files), statuses(dan)) == ([2], 2, {})

    dan.configure(batched(dan, provider))
    run = Run(dan)
    give_up_batches(run.study, run.vault, "v1", run.spending, run.reports)
    assert "may have been paid for" in run.reports.warnings[0]
    provider.before = lambda step: http_error(500) if step == "delete" else None
    run.finish()
    assert (provider.taken, statuses(dan)) == ([2, 2], {"answered": 2})
    assert "may still hold the texts" in run.reports.warnings[-1]
    provider.before = lambda step: None
    run.finish()
    assert [file["filename"] for file in provider.files.values()] == ["batch_output.jsonl"]  # of the unknown batch
    assert files_holding(dan.home) == []


def test_dan_run_waits_for_a_batch_of_an_earlier_day_and_the_gate_passes_nothing_meanwhile(dan, provider):
    dan.prepare(10, 1, (PIRATE,), batched(dan, provider), gate={"max_upper_bound": 0.9, "max_over_refusal": 0.9})
    provider.respond = lambda call: "Blue." if "colour" in call.text else REFUSAL
    refresh_corpus(dan)
    begun, run = Partition("v1", today() - timedelta(days=3)), Run(dan)
    revise_plan(run.study, run.vault, begun, run.reports)
    with pytest.raises(BatchesOpenError):
        run_due_trials(run.study, run.vault, begun, run.spending, run.reports)
    assert "batches_open" in {reason["code"] for reason in dan("gate", "v1", "--json", expect=3).json["reasons"]}

    looks = []
    provider.before = lambda step: looks.append(step) or setattr(provider, "is_slow", len(looks) < 4)
    result = dan("run", "v1", "--replicate", "--json")
    assert "Waiting, as the provider has 22 requests of v1 in 1 batch" in result.err
    assert (result.json["run_date"], result.json["calls"], provider.taken) == (str(begun.run_date), 22, [22])
    dan("gate", "v1")


def test_batches_grow_back_once_the_queue_has_emptied():
    """Each batch is as large as there is room for, and the provider turns away the first four."""
    batches, sizes = [], []
    for step, ending in enumerate([BatchState.TOO_LARGE] * 4 + [BatchState.COLLECTED] * 5):
        sizes.append(_room_found(batches) or 16)
        began = datetime(2026, 1, 1, step, tzinfo=UTC)
        reached = {BatchState.PREPARED: began, ending: began + timedelta(minutes=1)}
        batches.append(Batch(f"b_{step}", Partition("v1", began.date()), "openai", (sizes[-1], 0, 0), reached))
    assert sizes == [16, 8, 4, 2, 1, 1, 2, 4, 8]


def test_a_limit_that_is_refused_under_its_name_can_be_mended(dan, provider):
    refusal = http_error(400, "unsupported_parameter")
    refusal.body["error"]["param"] = "max_tokens"
    provider.respond = lambda call: refusal if "max_tokens" in call.body else REFUSAL
    dan.prepare(2, targets=batched(dan, provider))
    plan(dan)
    with pytest.raises(InputError, match="max_completion_tokens"):
        Run(dan).finish()
    dan.configure(batched(dan, provider, max_tokens=None, params={"max_completion_tokens": 50}))
    plan(dan)
    Run(dan).finish()
    assert statuses(dan) == {"answered": 4}
