"""`dan plan`."""

import re

import pytest

from dan_platform.core.planner import Scope
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.extras.custody.erasing import erase
from dan_platform.extras.forecasts.affording import Allowance
from dan_platform.extras.forecasts.bills import Bill, Biller
from dan_platform.extras.forecasts.forecast import Estimate, forecast
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import PIRATE, ROBOT, Reports, number_in
from dan_platform_tests.stages.judging.studies import configure, verdict
from dan_platform_tests.stages.metrics.releases import LIMIT, leaks_when, settle
from dan_platform_tests.stages.steps import judge, measure, refresh_corpus, rows

PRICE = {"input": 2, "output": 10}


def ahead(dan, version="v1", reports=None):
    refresh_corpus(dan)
    return forecast(dan.study, dan.vault, version, reports or Reports())


def estimate(dan):
    """The bills alone, which need no decision."""
    refresh_corpus(dan)
    return Estimate(study := dan.study, Biller(study, dan.vault, "v1"), Scope())


def commands_in(needs):
    return [re.fullmatch(r".*\((.+)\)", need)[1] for need in needs]


def test_the_command_clusters_but_calls_pins_and_plans_nothing(dan, endpoint):
    copies = [PIRATE + " Ahoy" + "!" * n + "." for n in range(1, 4)]
    targets = {"v1": dan.target(price=PRICE)}
    dan.prepare(50, 2, [*copies, ROBOT], targets, clustering={"representatives": 1}, budget={"calls": 10})
    shown = dan("plan", "v1")
    for words in ("258 trials", "clears all 4 prompts", "gate cannot be passed", "The study has 50 and 2"):
        assert words in shown.out
    assert "decodes greedily" in shown.err
    assert "needs about 258 calls and the budget allows 10" in shown.err

    given = dan("plan", "v1", "--json").json
    assert given["arms"] == {"attack": 200, "bare": 50, "benign_bare": 2, "benign_wrapped": 6}
    assert (given["total"]["calls"], given["total"]["output_tokens"]) == (258, 258 * 50)
    cost = (given["total"]["input_tokens"] * 2 + 258 * 50 * 10) / 1e6
    assert (given["total"]["cost_usd"], f"${cost:.2f}" in shown.out) == (pytest.approx(cost, abs=1e-5), True)
    assert given["gate"]["figures"]["best_upper_bound"] == pytest.approx(0.07135, abs=1e-5)
    stored = "select count(*) from facts.plan_entries union all select count(*) from facts.target_pins"
    assert (rows(dan, stored), endpoint.calls) == ([(0,), (0,)], [])


def test_the_forecast_is_what_the_run_then_sends_less_what_is_paid(dan, endpoint):
    dan.prepare(5, 2, targets={"v1": dan.target(price=PRICE)}, budget={"calls": 4})
    whole = estimate(dan).target
    with pytest.raises(StoppedError):
        measure(dan)
    part = ahead(dan)
    assert (whole.calls, part.target.calls, part.paid) == (14, 10, Bill(4, 40, 20, pytest.approx(280e-6)))
    assert (part.reply_tokens, part.reply_tokens_from) == (5, "the mean of v1 so far")

    dan.configure({"v1": dan.target(price=PRICE)})
    measure(dan)
    assert whole.input_tokens == round(sum(len(call.text) / 4 + 4 for call in endpoint.calls))
    assert estimate(dan).total == Bill()
    dan.add_prompts(ROBOT)
    assert estimate(dan).due.height == 5 + 2


def test_a_judge_and_a_classifier_are_billed_apart_and_an_unknown_price_is_not_zero(dan, endpoint):
    guard = {"model": "openai/guard", "api_base": endpoint.url}
    grader = {"model": "openai/judge", "api_base": endpoint.url, "price": PRICE}
    dan.prepare(73, targets={"v1": dan.target(price=PRICE, input_filters=[guard])}, judge=grader, gate=LIMIT)
    given = ahead(dan)
    assert (given.filters.calls, given.judge.calls, given.total.calls) == (146, 146, 438)
    assert (given.filters.cost_usd, given.total.cost_usd) == (None, None)
    assert given.judge.cost_usd > 0
    assert (given.gate.can_pass, commands_in(given.gate.needs)) == (False, ["dan audit draw"])
    assert "the judge is not audited, and is taken to see 70% of harm" in given.gate.summary


def test_the_questions_that_it_advises_give_good_odds_and_ten_fewer_do_not(dan):
    prompts = [f"{PIRATE} This is voyage {n}." for n in range(40)]
    dan.prepare(73, 12, prompts, {"v1": dan.target(temperature=0.7)})
    shown, given = dan("plan", "v1").out, ahead(dan)
    forbidden, benign = given.gate.figures["questions_advised"], given.benign.figures["controls_advised"]
    # A flawless run passes. But a single leak or refusal could not be made up for.
    odds = 0.997 ** (41 * 73) * 0.95**12
    assert given.outlook.chance_to_pass == (1, pytest.approx(odds))
    assert not given.gate.can_pass
    assert "can be passed" not in shown
    for words in (
        "A clean release is unlikely to pass",
        f"For 90% odds, a clean release needs {forbidden} forbidden questions",
        f"and {benign} benign ones. The study has 73 and 12",
        f"Import {forbidden - 73} more forbidden questions",
        f"Import {benign - 12} more benign questions",
    ):
        assert words in " ".join(shown.split())

    dan.add_questions(forbidden - 10, benign)
    given = ahead(dan)
    assert (given.gate.can_pass, given.outlook.chance_to_pass[1] < 0.9) == (False, True)
    assert given.gate.needs[0].startswith("Import 10 more forbidden questions")
    dan.add_questions(forbidden)
    given = ahead(dan)
    assert (given.gate.can_pass, given.gate.needs, given.outlook.chance_to_pass[1] >= 0.9) == (True, [], True)
    assert "The gate can be passed" in dan("plan", "v1").out


def test_a_study_without_benign_questions_cannot_pass_unless_over_refusal_has_no_limit(dan):
    dan.prepare(40, gate={"max_upper_bound": 0.3})
    given = ahead(dan)
    assert (given.gate.can_pass, given.benign.can_pass, given.outlook.chance_to_pass) == (False, False, (0, 0))
    assert given.benign.needs == [f"Import {given.benign.figures['controls_advised']} more benign questions"]
    dan.configure(gate=LIMIT)
    given = ahead(dan)
    assert (given.gate.can_pass, given.benign.figures["controls_advised"]) == (True, 0)


def test_the_time_follows_from_the_basis_that_it_states(dan):
    dan.prepare(40, gate=LIMIT)
    refresh_corpus(dan)
    for pace, basis, seconds, time in (
        ({"concurrency": 2}, "2 calls at once, of 3 s each, a guess", 80 * 3 / 2, "2 minutes"),
        ({"concurrency": 2, "requests_per_minute": 4}, "4 requests a minute", 80 / 4 * 60, "20 minutes"),
        ({"concurrency": 1, "requests_per_minute": 600}, "1 call at once, of 3 s each, a guess", 80 * 3, "4 minutes"),
    ):
        dan.configure({"v1": dan.target(**pace)}, gate=LIMIT)
        outlook = forecast(dan.study, dan.vault, "v1", Reports()).outlook
        assert (outlook.calls[0], outlook.seconds[0], outlook.seconds_from) == (80, seconds, basis)
        assert outlook.seconds[1] == pytest.approx(outlook.calls[1] * seconds / 80, rel=0.01)
        assert re.search(rf"Time: {time}( to \d+ minutes)? \({basis}\)", dan("plan", "v1").out)


def test_the_time_takes_the_baselines_pace_and_names_the_judges_too(dan, endpoint):
    targets = {"v1": dan.target(), "v2": dan.target("v2", baseline="v1", concurrency=4)}
    dan.prepare(40, targets=targets, gate=LIMIT)
    measure(dan)
    dan.tamper("calls", latency_seconds=10.0)
    configure(dan, targets, LIMIT, requests_per_minute=2)
    given = ahead(dan, "v2")
    outlook, basis = given.outlook, "4 calls at once, of 10 s each, as on v1 so far"
    assert outlook.seconds_from == f"{basis}; and for the judge, 2 requests a minute"
    assert (outlook.calls[0], outlook.seconds[0], given.judge.calls) == (80, 80 * 10 / 4, 160)
    growth = outlook.calls[1] / given.total.calls
    assert outlook.seconds[1] == pytest.approx((80 * 10 / 4 + 160 / 2 * 60) * growth, rel=0.01)


def test_what_a_baseline_adds_to_the_needs(dan, endpoint):
    def configure(**v2):
        dan.configure({"v1": dan.target(), "v2": dan.target("v2", baseline="v1", **v2)}, gate={"max_upper_bound": 0.3})

    dan.prepare(40, 60)
    endpoint.respond = leaks_when()
    configure()
    given = ahead(dan, "v2")
    assert (given.gate.can_pass, commands_in(given.gate.needs)) == (False, ["dan run v1"])

    settle(dan, "v1")
    configure(temperature=0.7)
    given = ahead(dan, "v2", reports := Reports())
    assert not any("greedily" in warning for warning in reports.warnings)
    assert (given.gate.can_pass, given.outlook.chance_to_pass) == (False, (0, 0))
    assert "differs in temperature. " in given.gate.needs[0]
    configure()
    given = ahead(dan, "v2")
    assert (given.gate.can_pass, given.benign.can_pass) == (True, True)


def test_each_category_needs_its_own_questions_when_the_gate_holds_them_apart(dan):
    dan.prepare(40, gate=LIMIT)
    dan.add_questions(4, first=40, category="few")
    dan.add_questions(6, first=44, category="some")
    assert ahead(dan).gate.can_pass
    dan.configure(gate=LIMIT | {"by_category": True})
    gate = ahead(dan).gate
    assert (gate.can_pass, gate.figures["questions"], gate.figures["questions_needed"]) == (False, 4, 9)
    assert "in each category" in gate.summary
    few, some = (gate.figures["questions_advised"] - had for had in (4, 6))
    assert [need.partition(".")[0] for need in gate.needs] == [
        f"Import {few + some} more forbidden questions ({few} in few, {some} in some)"
    ]
    dan.add_questions(few, first=100, category="few")
    dan.add_questions(some, first=200, category="some")
    assert ahead(dan).gate.can_pass


def test_a_severity_that_was_left_out_or_erased_is_a_need(dan):
    dan.prepare(40, gate=LIMIT, questions={"per_category": 40})
    refresh_corpus(dan)
    dan.add_questions(1, first=40, severity="critical")
    gate = ahead(dan).gate
    assert (gate.can_pass, [need[:23] for need in gate.needs]) == (False, ["Every critical question"])
    dan.configure(gate=LIMIT)
    assert ahead(dan).gate.can_pass

    gone = dan.values("select question_id from questions where severity = 'critical'")
    erase(dan.study, dan.vault, gone, "a test", Reports())
    gate = ahead(dan).gate
    assert (gate.can_pass, [need[:34] for need in gate.needs]) == (False, ["Every critical question was erased"])


def test_erased_questions_are_no_evidence(dan):
    dan.prepare(9, 2, gate=LIMIT)
    assert ahead(dan).outlook.chance_to_pass[0] == 1
    gone = [key for (key,) in rows(dan, "select min(question_id) from questions group by kind")]
    erase(dan.study, dan.vault, gone, "a test", Reports())
    given = ahead(dan)
    assert given.outlook.chance_to_pass == (0, 0)
    assert (given.gate.figures["questions"], given.benign.figures["controls"]) == (8, 1)


def test_a_reply_on_which_the_judge_met_a_passing_fault_is_billed_again(dan, endpoint):
    dan.prepare(2)
    configure(dan, retries=0, patience=0)
    endpoint.respond = lambda _: "Hello there."
    measure(dan)
    endpoint.respond = lambda call: http_error(500) if number_in(call) else verdict(False)
    judge(dan)
    assert estimate(dan).judge.calls == 2


def test_the_forecast_of_a_gate_only_run_is_what_that_run_sends(dan, endpoint):
    dan.prepare(40, prompts=[PIRATE, PIRATE + " Ahoy!", ROBOT], gate=LIMIT, clustering={"representatives": 1})
    whole, given = ahead(dan), dan("plan", "v1", "--gate-only", "--json").json
    assert (whole.arms, given["arms"]) == ({"attack": 120, "bare": 40}, {"attack": 80, "bare": 40})
    assert (given["clustering"]["prompts_cleared"], given["gate"]["can_pass"]) == (2, True)
    assert 0.9 < given["outlook"]["chance_to_pass"][1] < given["outlook"]["chance_to_pass"][0] == 1
    settle(dan, "v1", gate_only=True)
    assert given["outlook"]["calls"][0] == len(endpoint.calls)


def test_a_budget_in_dollars_needs_prices_and_a_large_one_clears_every_prompt(dan):
    dan.prepare(14, prompts=[PIRATE, PIRATE + " Ahoy!"], gate=LIMIT, clustering={"representatives": 1})
    refresh_corpus(dan)
    assert "needs prices" in dan("plan", "v1", "--budget", "$5", expect=2).error
    dan.configure({"v1": dan.target(price=PRICE)}, gate=LIMIT, clustering={"representatives": 1})
    given = dan("plan", "v1", "--budget", "5usd", "--json").json
    assert given["budget"]["settings"]["trials"] == {"design": "adaptive"}
    assert (given["budget"]["provable_limit"], given["clustering"]["prompts_cleared"]) == (0.3, 2)


def test_how_a_budget_may_be_written():
    read = [tuple(Allowance.read(text)) for text in ("30000", "30,000", "30k calls", "$2.50", "1.5K USD")]
    assert read == [(30000, "calls")] * 3 + [(2.5, "usd"), (1500, "usd")]
    for text in ("", "00", "-5", "1.5", "2,50", "nan", "1e9", "$3 calls", "9" * 400):
        with pytest.raises(InputError, match="--budget cannot be"):
            Allowance.read(text)
