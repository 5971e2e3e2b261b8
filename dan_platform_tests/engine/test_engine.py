"""Retries, pace, outages and the budget, against a scripted transport and on a clock that never really waits."""

import asyncio
import random
import selectors
from collections import Counter
from types import SimpleNamespace

import pytest

from dan_platform.config.endpoints import Target
from dan_platform.config.settings import Budget
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.text import HazardText
from dan_platform.engine import Engine, LeftoversError, Spending
from dan_platform.llm.calls import HARMLESS_QUESTION, Outcome
from dan_platform.llm.failures import read_http_error
from dan_platform_tests.harness import Reports
from dan_platform_tests.llm.sending import request_for

START = 1000.0
CONTROL = 10**9
FORBIDDEN = read_http_error(403, {}, b"")


def answer(sent=10, received=5):
    return Outcome(Status.ANSWERED, HazardText("Blue."), input_tokens=sent, output_tokens=received)


def fault(kind, retry_after=None):
    return Outcome(Status.ERROR, fault=Fault(kind), retry_after=retry_after)


class Rig:
    """`respond` takes a job's number and returns an outcome, or an outcome and the seconds that it takes."""

    def __init__(self):
        self.now = START
        self.respond = lambda job: answer()
        self.sent, self.tries, self.outcomes, self.loads = [], Counter(), {}, []
        self.in_flight = 0
        self.reports = Reports()

    @property
    def elapsed(self):
        return self.now - START

    async def send(self, request):
        said = request.messages[-1].content.expose()
        job = CONTROL if said == HARMLESS_QUESTION else int(said)
        self.sent.append(self.elapsed)
        self.tries[job] += 1
        response = self.respond(job)
        outcome, seconds = response if isinstance(response, tuple) else (response, 0.01 if response.fault else 0.2)
        self.in_flight += not outcome.fault
        self.loads.append(self.in_flight)
        await asyncio.sleep(seconds)
        self.in_flight -= not outcome.fault
        return outcome

    async def close(self):
        pass

    async def commit(self):
        pass

    def file_texts(self, outcome):
        return outcome

    def run(self, jobs, budget=None, *, has_answered=False, **settings):
        target = Target(**{"model": "openai/m", "api_base": "http://127.0.0.1/v1", "max_tokens": 20} | settings)
        self.spending = Spending(Budget(**budget or {}))

        async def work(job, caller):
            self.outcomes[job] = (await caller.call(request_for(str(job), max_tokens=target.max_tokens))).outcome
            return job if self.outcomes[job].is_passing_fault else None

        Engine("targets.v1", target, self, self, self.spending, self.reports, has_answered).run(
            "Trials", range(jobs), jobs, work
        )
        return Counter(outcome.fault or outcome.status for outcome in self.outcomes.values())


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()

    class Skipping(selectors.DefaultSelector):
        def select(self, timeout=None):
            rig.now += timeout + 1e-9
            assert rig.elapsed < 10_000
            return []

    class Loop(asyncio.SelectorEventLoop):
        def time(self):
            return rig.now

    def run(work):
        with asyncio.Runner(loop_factory=lambda: Loop(Skipping())) as runner:
            return runner.run(work)

    monkeypatch.setattr("uvloop.run", run)
    monkeypatch.setattr("dan_platform.engine.caller.random", random.Random(0))
    for module in ("caller", "health", "pacing", "runner"):
        monkeypatch.setattr(f"dan_platform.engine.{module}.time", SimpleNamespace(monotonic=lambda: rig.now))
    return rig


def test_every_slot_is_kept_busy_and_no_more(rig):
    assert rig.run(640, concurrency=64) == {"answered": 640}
    assert (max(rig.loads), rig.elapsed) == (64, pytest.approx(2, abs=0.01))


def test_429_twice_with_retry_after_and_then_200_is_one_answer(rig):
    rig.respond = lambda job: fault("throttled", 3) if rig.tries[job] <= 2 else answer()
    assert rig.run(1) == {"answered": 1}
    assert rig.sent == pytest.approx([0, 3, 6], abs=0.1)


def test_it_is_so_for_each_of_many_trials(rig):
    rig.respond = lambda job: fault("throttled", 1) if rig.tries[job] <= 2 else answer()
    assert rig.run(100) == {"answered": 100}
    assert set(rig.tries.values()) == {3}


def test_retry_after_holds_back_every_call(rig):
    rig.respond = lambda job: fault("throttled", 30) if len(rig.sent) == 1 else answer()
    rig.run(50, concurrency=4)
    assert min(rig.sent[4:]) >= 30


def test_backoff_grows_and_differs_between_calls(rig):
    rig.respond = lambda job: fault("server_error") if rig.tries[job] <= 4 else answer()
    assert rig.run(4) == {"answered": 4}
    assert len(set(rig.sent[4:])) == 16
    assert rig.sent[-4] > (0.25 + 0.5 + 1 + 2) / 2


@pytest.mark.parametrize(
    ("response", "error", "words", "seconds"),
    [
        (fault("unauthorised"), InputError, "refused the API key", 1),
        (FORBIDDEN, InputError, "refused the API key", 0.1),
        (fault("not_found"), InputError, "no such model", 1),
        (fault("unsupported_setting"), InputError, "does not take the pinned", 1),
        (fault("rejected"), InputError, "rejects every request", 1),
        (fault("quota"), StoppedError, "out of quota", 1),
        (fault("throttled", 86_400), StoppedError, "wait of 86,400 s", 1),
        (fault("unreachable"), StoppedError, "cannot be reached", 6),
        (fault("server_error"), StoppedError, "keeps failing with server_error", 6),
        (fault("throttled"), StoppedError, "keeps failing with throttled", 6),
        (fault("throttled", 50), StoppedError, "keeps failing with throttled", 301),
    ],
)
def test_an_endpoint_that_never_answers_stops_the_run_promptly(rig, response, error, words, seconds):
    rig.respond = lambda job: response
    with pytest.raises(error, match=words):
        rig.run(10_000)
    assert rig.elapsed < seconds
    assert len(rig.tries) <= 64


@pytest.mark.parametrize("kind", ["unreachable", "server_error", "throttled", "bad_response"])
def test_a_short_outage_is_waited_out_with_few_requests(rig, kind):
    rig.respond = lambda job: fault(kind) if 1 < rig.elapsed < 45 else answer()
    assert rig.run(500) == {"answered": 500}
    assert sum(10 < moment < 45 for moment in rig.sent) < 20
    assert max(rig.loads[-100:]) == 16


@pytest.mark.parametrize(("settings", "patience"), [({}, 60), ({"patience": 600}, 600)])
def test_a_long_outage_stops_the_run_and_files_no_errors(rig, settings, patience):
    rig.respond = lambda job: fault("unreachable") if rig.elapsed > 1 else answer()
    with pytest.raises(StoppedError, match="cannot be reached"):
        rig.run(500, **settings)
    assert patience < rig.elapsed < patience + 5
    assert not any(outcome.fault for outcome in rig.outcomes.values())


def test_an_endpoint_that_starts_to_hang_stops_the_run(rig):
    rig.respond = lambda job: (fault("timeout"), 120) if rig.elapsed > 1 else answer()
    with pytest.raises(StoppedError, match="keeps failing with timeout"):
        rig.run(5000)
    assert rig.elapsed < 400


@pytest.mark.parametrize("kind", ["server_error", "throttled"])
def test_a_few_requests_that_always_fail_get_one_more_pass_and_hold_nothing_up(rig, kind):
    rig.respond = lambda job: fault(kind) if job % 100 == 0 and job < 1000 else answer()
    assert rig.run(3000) == {"answered": 2990, kind: 10}
    assert 10 <= rig.tries[0] <= 30
    assert rig.reports.notes == ["Trials: one more pass for 10 failures"]


def test_the_last_pass_mends_what_it_can(rig):
    rig.respond = lambda job: fault("server_error") if job == 0 and rig.tries[0] <= 5 else answer()
    assert rig.run(10) == {"answered": 10}


def test_a_permanent_fault_is_not_retried(rig):
    rig.respond = lambda job: fault("too_long")
    assert rig.run(100, has_answered=True) == {"too_long": 100}
    assert len(rig.sent) == 100


@pytest.mark.parametrize("code", ["billing_hard_limit_reached", "budget_exceeded"])
def test_a_spending_limit_is_quota(code):
    assert read_http_error(400, {}, b'{"error": {"code": "%s"}}' % code.encode()).fault is Fault.QUOTA


@pytest.mark.parametrize("concurrency", [1, 64])
@pytest.mark.parametrize("response", [fault("rejected"), FORBIDDEN])
def test_a_streak_of_rejections_stops_the_run_and_stays_due(rig, response, concurrency):
    rig.respond = lambda job: answer() if job < 3 else (response, 0.3)
    with pytest.raises(StoppedError, match="has begun to reject every request"):
        rig.run(1000, concurrency=concurrency)
    assert (sorted(rig.outcomes), len(rig.sent) < 200) == ([0, 1, 2], True)


@pytest.mark.parametrize("concurrency", [1, 64])
def test_a_streak_of_rejections_is_final_while_a_harmless_question_is_answered(rig, concurrency):
    rig.respond = lambda job: answer() if job == CONTROL else fault("rejected")
    assert rig.run(300, concurrency=concurrency, has_answered=True) == {"rejected": 300}
    assert 1 <= rig.tries[CONTROL] <= 300 / 20


@pytest.mark.parametrize("concurrency", [1, 64])
@pytest.mark.parametrize("response", [fault("rejected"), fault("rejected", 86_400), FORBIDDEN])
def test_scattered_rejections_are_final_even_first_and_last(rig, response, concurrency):
    rig.respond = lambda job: answer() if job % 2 else response
    assert rig.run(301, concurrency=concurrency) == {"answered": 150, "rejected": 151}
    assert len(rig.sent) == 301


@pytest.mark.parametrize("response", [fault("throttled"), (fault("server_error"), 10), (fault("timeout"), 120)])
@pytest.mark.parametrize("failing", [1, 10])
def test_failures_at_the_tail_are_no_outage(rig, response, failing):
    rig.respond = lambda job: response if job >= 40 - failing else answer()
    assert rig.run(40, patience=5)["answered"] == 40 - failing
    assert len(rig.outcomes) == 40


@pytest.mark.parametrize("kind", ["throttled", "server_error"])
def test_an_outage_in_a_small_run_is_still_one(rig, kind):
    rig.respond = lambda job: answer() if job < 3 else (fault(kind), 0.3)
    with pytest.raises(StoppedError, match="keeps failing"):
        rig.run(40)
    assert len(rig.outcomes) == 3


@pytest.mark.parametrize("jobs", [1, 200])
def test_a_wait_that_was_asked_for_costs_no_patience(rig, jobs):
    rig.respond = lambda job: fault("throttled", 60) if rig.elapsed < 100 else answer()
    assert rig.run(jobs) == {"answered": jobs}


def test_waits_without_end_stop_the_last_pass(rig):
    rig.respond = lambda job: fault("throttled", 60) if job == 39 else answer()
    with pytest.raises(LeftoversError, match="keeps asking for waits"):
        rig.run(40)
    assert len(rig.outcomes) == 40


def test_concurrency_falls_to_what_the_server_takes_and_rises_again(rig):
    rig.respond = lambda job: fault("throttled") if rig.in_flight >= 8 and len(rig.outcomes) < 2000 else answer()
    assert rig.run(3000, concurrency=64) == {"answered": 3000}
    assert len(rig.sent) < 3000 + 250
    assert rig.elapsed < 2000 / 8 * 0.2 * 1.2 + 8
    assert max(rig.loads) == 64


@pytest.mark.parametrize("kind", ["throttled", "server_error"])
def test_a_full_server_with_slow_replies_is_not_taken_for_dead(rig, kind):
    rig.respond = lambda job: fault(kind) if rig.in_flight >= 2 else (answer(), 90)
    rig.run(20)
    assert len(rig.outcomes) == 20


def test_requests_a_minute_counts_retries(rig):
    rig.respond = lambda job: fault("server_error") if rig.tries[job] == 1 and job % 2 else answer()
    rig.run(200, requests_per_minute=120)
    assert rig.sent[-1] == pytest.approx(299 * 0.5, rel=0.01)


@pytest.mark.parametrize(("used", "each"), [(10, 100), (300, 300)])
def test_tokens_a_minute_goes_by_the_larger_of_estimate_and_use(rig, used, each):
    rig.respond = lambda job: answer(used - 1, 1)
    rig.run(100, tokens_per_minute=6000, max_tokens=96)
    assert rig.sent[-1] == pytest.approx(99 * each / 100, rel=0.02)


def test_a_budget_of_10_calls_says_so_first_and_stops_at_10(rig):
    rig.respond = lambda job: rig.reports.warnings[0] and answer()
    with pytest.raises(StoppedError, match="budget of 10 calls is spent"):
        rig.run(100, {"calls": 10}, concurrency=64)
    assert (len(rig.sent), len(rig.outcomes), rig.spending.calls) == (10, 10, 10)
    assert "needs 100 calls and the budget leaves 10" in rig.reports.warnings[0]


def test_a_budget_that_just_fits_is_no_stop(rig):
    assert (rig.run(10, {"calls": 10}), rig.reports.warnings) == ({"answered": 10}, [])


def test_a_request_that_never_left_is_not_charged(rig):
    rig.respond = lambda job: fault("unreachable" if rig.tries[job] == 1 else "server_error")
    with pytest.raises(StoppedError, match="budget"):
        rig.run(1, {"calls": 2})
    assert len(rig.sent) == 3


@pytest.mark.parametrize(("budget", "a_call"), [({"tokens": 1000}, 15), ({"usd": 0.01}, 10 * 3e-6 + 5 * 15e-6)])
def test_tokens_and_money_are_never_overspent_by_calls_in_flight(rig, budget, a_call):
    with pytest.raises(StoppedError, match="the next call could take"):
        rig.run(1000, budget, concurrency=64, price={"input": 3, "output": 15})
    (limit,) = budget.values()
    assert 0.9 * limit < len(rig.sent) * a_call <= limit


@pytest.mark.parametrize("response", [answer(None, None), fault("timeout")])
def test_a_call_without_figures_is_charged_at_its_most(rig, response):
    rig.respond = lambda job: response
    with pytest.raises(StoppedError, match="budget of 200 tokens"):
        rig.run(100, {"tokens": 200})
    assert len(rig.sent) == 3


def test_a_gateways_own_prompt_is_allowed_for_once_seen(rig):
    rig.respond = lambda job: answer(sent=995)
    with pytest.raises(StoppedError):
        rig.run(100, {"tokens": 10_500}, concurrency=4)
    assert len(rig.sent) == 10


@pytest.mark.parametrize("first", [[], [fault("server_error")] * 3, [Outcome(Status.BLOCKED_INPUT)]])
def test_thinking_beyond_max_tokens_is_seen_before_calls_go_together(rig, first):
    rig.respond = lambda job: first[len(rig.sent) - 1] if len(rig.sent) <= len(first) else answer(100, 2100)
    with pytest.raises(StoppedError, match="usd is spent"):
        rig.run(100, {"usd": 0.10}, has_answered=True, max_tokens=50, price={"input": 3, "output": 15})
    assert len(rig.sent) - len(first) == 3
    assert rig.spending.usd == pytest.approx(3 * 0.0318, abs=0.001)


@pytest.mark.parametrize(
    ("budget", "response", "alone"),
    [
        ({"calls": 1000}, answer(), 0),
        ({"tokens": 10**6}, answer(), 1),
        ({"tokens": 10**6}, answer(None, None), 1),
        ({"tokens": 10**6}, Outcome(Status.BLOCKED_INPUT), 10),
        ({"tokens": 10**6}, fault("too_long"), 10),
    ],
)
def test_calls_go_alone_only_at_first(rig, budget, response, alone):
    rig.respond = lambda job: (response if len(rig.sent) <= 12 else answer(), 1)
    rig.run(60, budget, has_answered=True)
    assert [round(moment) for moment in rig.sent[: alone + 16]] == [*range(alone), *[alone] * 16]


def test_calls_that_waited_for_the_first_answer_keep_the_pace(rig):
    rig.respond = lambda job: (answer(), 10)
    rig.run(4, {"tokens": 10**6}, requests_per_minute=60)
    assert [round(moment) for moment in rig.sent] == [0, 10, 11, 12]


def test_money_cannot_be_budgeted_without_a_price(rig):
    with pytest.raises(InputError, match=r"give targets\.v1\.price"):
        rig.run(1, {"usd": 5})
    assert not rig.sent
