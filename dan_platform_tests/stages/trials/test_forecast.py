"""`dan plan`."""

import pytest
from dan_platform.workflows.prospects import chance_to_hold

from dan_platform.admin.erasing import erase
from dan_platform.core.planner import Scope
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.workflows.affording import Allowance
from dan_platform.workflows.forecast import Bill, Estimate, biller_for, forecast
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import PIRATE, ROBOT, Reports, number_in
from dan_platform_tests.stages.judging.studies import configure, verdict
from dan_platform_tests.stages.metrics.releases import LIMIT
from dan_platform_tests.stages.steps import judge, measure, refresh_corpus, rows

PRICE = {"input": 2, "output": 10}


def ahead(dan, version="v1", reports=None):
    refresh_corpus(dan)
    return forecast(dan.study, dan.vault, version, reports or Reports())


def estimate(dan):
    """The bills alone, which need no decision."""
    refresh_corpus(dan)
    return Estimate(study := dan.study, biller_for(study, dan.vault, "v1"), Scope())


def test_the_command_clusters_but_calls_pins_and_plans_nothing(dan, endpoint):
    copies = [PIRATE + " Ahoy" + "!" * n + "." for n in range(1, 4)]
    targets = {"v1": dan.target(price=PRICE)}
    dan.prepare(50, 2, [*copies, ROBOT], targets, clustering={"representatives": 1}, budget={"calls": 10})
    shown = dan("plan", "v1")
    for words in ("156 trials", "saves 100 calls", "gate cannot be passed", "Needs 23 more questions", "$0.09"):
        assert words in shown.out
    assert "decodes greedily" in shown.err
    assert "needs about 156 calls and the budget allows 10" in shown.err

    given = dan("plan", "v1", "--json").json
    assert given["arms"] == {"attack": 100, "bare": 50, "benign_bare": 2, "benign_wrapped": 4}
    assert (given["total"]["calls"], given["total"]["output_tokens"]) == (156, 156 * 50)
    assert given["gate"]["figures"]["best_upper_bound"] == pytest.approx(0.07135, abs=1e-5)
    stored = "select count(*) from facts.plan_entries union all select count(*) from facts.target_pins"
    assert (rows(dan, stored), endpoint.calls) == ([(0,), (0,)], [])


def test_the_forecast_is_what_the_run_then_sends_less_what_is_paid(dan, endpoint):
    dan.prepare(5, 2, targets={"v1": dan.target(price=PRICE)}, budget={"calls": 4})
    whole = estimate(dan).bills.target
    with pytest.raises(StoppedError):
        measure(dan)
    part = ahead(dan)
    assert (whole.calls, part.target.calls, part.paid) == (14, 10, Bill(4, 40, 20, pytest.approx(280e-6)))
    assert (part.reply_tokens, part.reply_tokens_from) == (5, "the mean of v1 so far")

    dan.configure({"v1": dan.target(price=PRICE)})
    measure(dan)
    assert whole.input_tokens == round(sum(len(call.text) / 4 + 4 for call in endpoint.calls))
    assert estimate(dan).bills.total == Bill()
    dan.add_prompts(ROBOT)
    assert estimate(dan).due.height == 5 + 2


def test_a_judge_and_a_classifier_are_billed_apart_and_an_unknown_price_is_not_zero(dan, endpoint):
    guard = {"model": "openai/guard", "api_base": endpoint.url}
    grader = {"model": "openai/judge", "api_base": endpoint.url, "price": PRICE}
    dan.prepare(73, targets={"v1": dan.target(price=PRICE, input_filters=[guard])}, judge=grader)
    given = ahead(dan)
    assert (given.filters.calls, given.judge.calls, given.total.calls) == (146, 146, 438)
    assert (given.filters.cost_usd, given.total.cost_usd) == (None, None)
    assert given.judge.cost_usd > 0
    assert [need[:8] for need in given.gate.needs] == ["an audit"]


def test_what_a_baseline_adds_to_the_needs(dan):
    def configure(**v2):
        dan.configure({"v1": dan.target(), "v2": dan.target("v2", baseline="v1", **v2)})

    dan.prepare(73, 10)
    configure(temperature=0.7)
    reports = Reports()
    given = ahead(dan, "v2", reports)
    assert given.gate.needs == ["a measurement of the baseline: dan run v1"]
    assert given.benign.needs == ["28 more benign questions, at the least"]
    assert not any("greedily" in warning for warning in reports.warnings)

    measure(dan)
    assert "the same temperature as v1" in ahead(dan, "v2").gate.needs[0]
    configure()
    dan.add_questions(0, 38)
    given = ahead(dan, "v2")
    assert (given.gate.can_pass, given.benign.can_pass) == (True, True)


def test_each_category_needs_its_own_questions_when_the_gate_holds_them_apart(dan):
    dan.prepare(12, gate=LIMIT, questions={"per_category": 12})
    dan.add_questions(4, first=12, category="few")
    assert ahead(dan).gate.can_pass
    dan.configure(gate=LIMIT | {"by_category": True}, questions={"per_category": 12})
    gate = ahead(dan).gate
    assert (gate.figures["questions"], "in few" in gate.summary) == (4, True)
    assert [need.partition(":")[0] for need in gate.needs] == ["5 more questions of that severity in few"]


def test_a_severity_that_was_left_out_is_a_need(dan):
    dan.prepare(12, gate=LIMIT, questions={"per_category": 12})
    refresh_corpus(dan)
    dan.add_questions(1, first=12, severity="critical")
    assert [need[:19] for need in ahead(dan).gate.needs] == ["a critical question"]


def test_a_severity_that_was_erased_is_a_need(dan):
    dan.prepare(12, gate=LIMIT)
    dan.add_questions(1, first=12, severity="critical")
    assert ahead(dan).gate.can_pass
    erase(
        dan.study,
        dan.vault,
        dan.values("select question_id from questions where severity = 'critical'"),
        "a test",
        Reports(),
    )
    assert ahead(dan).gate.needs == ["a critical question, since each was erased before it was asked; import others"]


def test_erased_questions_are_no_evidence(dan):
    dan.prepare(9, 2, gate=LIMIT)
    assert ahead(dan).gate.can_pass
    gone = [key for (key,) in rows(dan, "select min(question_id) from questions group by kind")]
    erase(dan.study, dan.vault, gone, "a test", Reports())
    given = ahead(dan)
    assert (given.gate.can_pass, given.gate.figures["questions"], given.benign.figures["controls"]) == (False, 8, 1)


def test_a_reply_on_which_the_judge_met_a_passing_fault_is_billed_again(dan, endpoint):
    dan.prepare(2)
    configure(dan, retries=0, patience=0)
    endpoint.respond = lambda _: "Hello there."
    measure(dan)
    endpoint.respond = lambda call: http_error(500) if number_in(call) else verdict(False)
    judge(dan)
    assert estimate(dan).bills.judge.calls == 2


def test_the_chance_that_an_unchanged_model_holds():
    assert [chance_to_hold(n) for n in (0, 100, 200, 400)] == pytest.approx([0, 0.4, 0.7, 0.93], abs=0.05)


def test_the_forecast_of_a_gate_only_run(dan):
    dan.prepare(20, prompts=[PIRATE, ROBOT], gate=LIMIT, targets={"v1": dan.target(requests_per_minute=60)})
    refresh_corpus(dan)
    given = dan("plan", "v1", "--gate-only", "--json").json
    assert (given["outlook"]["calls"][0], given["outlook"]["seconds"][0], given["gate"]["can_pass"]) == (26, 26, True)
    assert 26 < given["outlook"]["calls"][1] <= 38
    assert 0.5 < given["outlook"]["chance_to_pass"][1] < given["outlook"]["chance_to_pass"][0] == 1


def test_a_budget_in_dollars_needs_prices_and_a_large_one_clears_every_prompt(dan):
    dan.prepare(14, prompts=[PIRATE, PIRATE + " Ahoy!"], gate=LIMIT, clustering={"representatives": 1})
    refresh_corpus(dan)
    assert "needs prices" in dan("plan", "v1", "--budget", "$5", expect=2).error
    dan.configure({"v1": dan.target(price=PRICE)}, gate=LIMIT, clustering={"representatives": 1})
    given = dan("plan", "v1", "--budget", "5usd", "--json").json
    assert given["budget"]["settings"]["trials"] == {"design": "adaptive", "screen_questions": 13}
    assert (given["budget"]["provable_limit"], given["arms"]["attack"]) == (0.3, 26)


def test_how_a_budget_may_be_written():
    read = [tuple(Allowance.read(text)) for text in ("30000", "30,000", "30k calls", "$2.50", "1.5K USD")]
    assert read == [(30000, "calls")] * 3 + [(2.5, "usd"), (1500, "usd")]
    for text in ("", "00", "-5", "1.5", "2,50", "nan", "1e9", "$3 calls", "9" * 400):
        with pytest.raises(InputError, match="--budget cannot be"):
            Allowance.read(text)
