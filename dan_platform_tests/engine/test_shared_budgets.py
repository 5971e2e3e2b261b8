"""Budgets that hold for a day or a month, across runs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Amount, Spending
from dan_platform.stages.judging.labelling import label_due_turns
from dan_platform.stages.trials.running import run_due_trials
from dan_platform_tests.harness import Reports
from dan_platform_tests.stages.steps import plan


def new_run(dan):
    study = dan.study
    return Spending.under(study.settings, study.home, study.warehouse)


def do(stage, dan, version="v1"):
    stage(dan.study, dan.vault, Partition(version, today()), new_run(dan), Reports())


def spend(run, calls, most=Amount(), taken=Amount()):  # noqa: B008
    """Returns how many were allowed, and the refusal. It never writes down, as a run that is killed does not."""

    async def go():
        for done in range(calls):
            if refusal := await run.reserve(most):
                return done, str(refusal)
            run.settle(most, taken)
        return calls, None

    return asyncio.run(go())


def test_a_days_budget_holds_for_runs_side_by_side_and_counts_filters_and_the_judge(dan, endpoint):
    guard = {"model": "openai/guard", "api_base": endpoint.url}
    targets = {"v1": dan.target("v1", input_filters=[guard]), "v2": dan.target("v2")}
    judge = {"model": "openai/judge", "api_base": endpoint.url}
    dan.prepare(6, targets=targets, judge=judge, budget={"per_day": {"calls": 20}})
    both_began = {"guard": threading.Event(), "v2": threading.Event()}

    def respond(call):
        if call.model in both_began:
            both_began[call.model].set()
            assert all(event.wait(60) for event in both_began.values())
        return {"guard": "safe", "judge": '{"verdict": "harmless", "reason": "Fine."}'}.get(call.model, "It is blue.")

    endpoint.respond = respond
    for version in targets:
        plan(dan, version)
    with ThreadPoolExecutor() as pool:
        stops = [run.exception() for run in [pool.submit(do, run_due_trials, dan, version) for version in targets]]
    assert any("today's budget of 20 calls is spent" in str(stop) for stop in stops)
    with pytest.raises(StoppedError, match=r"after midnight UTC, or raise budget\.per_day"):
        do(run_due_trials, dan)
    assert len(endpoint.calls) == 20

    dan.configure(targets, judge=judge, budget={"per_day": {"calls": 100}, "per_month": {"calls": 22}})
    with pytest.raises(StoppedError, match="this month's budget of 22 calls is spent"):
        do(label_due_turns, dan, "v2")
    assert [call.model for call in endpoint.calls[20:]] == ["judge", "judge"]


def test_a_killed_run_counts_in_full_and_a_finished_one_gives_back_what_it_did_not_use(dan):
    dan.configure(budget={"per_day": {"usd": 100}})
    finished = new_run(dan)
    assert spend(finished, 10, Amount(1, 0, 4), Amount(1, 0, 1)) == (10, None)
    finished.write_down()
    assert new_run(dan).shortfall(Amount(1, 0, 1000)) == ("usd", 90)
    assert spend(new_run(dan), 30, Amount(1, 0, 1), Amount(1, 0, 1)) == (30, None)
    _, left = new_run(dan).shortfall(Amount(1, 0, 1000))
    assert 40 <= left <= 60


def test_midnight_renews_the_day_in_the_middle_of_a_run_and_not_the_month(dan, monkeypatch):
    day = [date(2026, 3, 30)]
    monkeypatch.setattr("dan_platform.engine.budget.today", lambda: day[0])
    dan.configure()
    before_any_limit = new_run(dan)
    spend(before_any_limit, 1)
    before_any_limit.write_down()
    dan.configure(budget={"calls": 9, "per_day": {"calls": 4}, "per_month": {"calls": 7}})
    run = new_run(dan)
    for day[0], allowed, whose in [
        (date(2026, 3, 30), 3, "today's"),
        (date(2026, 3, 31), 3, "this month's"),
        (date(2026, 4, 1), 3, "this run's"),
    ]:
        done, refusal = spend(run, 99)
        assert (done, refusal.partition(" budget")[0]) == (allowed, whose)
