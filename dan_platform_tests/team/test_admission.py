"""Runs that wait in a queue, belong to a backfill or are retried."""

import uuid
from datetime import UTC, datetime, time

import dagster as dg
import pytest

from dan_platform.defs.abandoned import holding
from dan_platform.defs.admission import admit, let_retry_resume, may_call_target, record_spending, spent_before
from dan_platform.defs.automation.due import QUIET
from dan_platform.defs.partitions import key_of
from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Amount, Spending
from dan_platform_tests.stages.steps import rows
from dan_platform_tests.team.conftest import days_ago

RETRY = {"dagster/retry_number": "1"}


def test_a_run_that_waited_past_its_day_calls_nothing(dan, daemon, endpoint, monkeypatch):
    dan.prepare(1, automation={"new_targets": True})
    (request,) = daemon.tick("new_targets")
    monkeypatch.setattr("dan_platform.defs.admission.today", lambda: days_ago(-1))
    result = daemon.execute("measure_release", request)
    assert (result.success, endpoint.calls) == (False, [])
    assert f"waited until {today()} was over" in str(daemon.instance.all_logs(result.run_id))
    with pytest.raises(StoppedError):
        admit(dan.study, daemon.instance, daemon.record("v1", today(), "STARTED"), Partition("v1", today()))
    # These call no target, so they go ahead.
    admit(dan.study, daemon.instance, daemon.record("v1", days_ago(3), "STARTED"), Partition("v1", days_ago(3)))
    daemon.measure("v1", today())
    assert daemon.execute("judge_replies", request).success


def test_a_run_that_nobody_chose_calls_only_an_active_target(dan, daemon):
    targets = {"v1": dan.target(), "old": dan.target(retired=today()), "next": dan.target(released=days_ago(-1))}
    dan.configure(targets, automation={"new_targets": True})

    def start(version, day, tag):
        admit(dan.study, daemon.instance, daemon.record(version, day, "STARTED", {tag: "x"}), Partition(version, day))

    for tag in ("dagster/backfill", "dan/occasion"):
        start("v1", today(), tag)
        for version in ("old", "next", "unlisted"):
            start(version, days_ago(2), tag)  # a past day is only judged and analysed
            with pytest.raises(StoppedError, match=f"{version} is retired, not released yet or not in"):
                start(version, today(), tag)
    start("old", today(), "launched/by_hand")
    dan.configure(targets)
    with pytest.raises(StoppedError, match="automation was turned off"):
        start("v1", today(), "dan/occasion")


def test_only_the_retry_of_a_measurement_that_began_in_time_goes_on_after_midnight(dan, daemon, monkeypatch):
    dan.prepare(1)
    instance, day = daemon.instance, days_ago(1)

    def may_call(began_on, tags=RETRY):
        killed = daemon.record("v1", day, "STARTING")
        with monkeypatch.context() as clock:
            clock.setattr("time.time", datetime.combine(began_on, time(23, 59), UTC).timestamp)
            instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "measure_release"), killed.run_id)
        retry = daemon.record("v1", day, "STARTING", tags, parent_run_id=killed.run_id, root_run_id=killed.run_id)
        let_retry_resume(dan.study, instance, retry)
        return may_call_target(instance, instance.get_run_by_id(retry.run_id), Partition("v1", day))

    assert not may_call(day)  # it was killed before it planned anything
    daemon.plan("v1", day)
    assert may_call(day)
    assert not may_call(today())  # a backfill
    assert not may_call(day, {})  # launched again by hand
    assert not may_call(day, RETRY | {"dan/replicate": "true"})


def test_copied_tags_call_no_target_for_a_past_day(dan, daemon):
    dan.prepare(1)
    instance, past = daemon.instance, Partition("v1", days_ago(3))
    daemon.measure(*past)
    daemon.judge(*past)

    def may_call(run):
        let_retry_resume(dan.study, instance, run)
        return may_call_target(instance, instance.get_run_by_id(run.run_id), past)

    def follower(parent, tags=()):
        inherited = instance.get_run_by_id(parent.run_id).tags | dict(tags)
        root = parent.root_run_id or parent.run_id
        return daemon.record(*past, "STARTED", inherited, parent_run_id=parent.run_id, root_run_id=root)

    with holding(dan.study, run_id := str(uuid.uuid4())) as tags:
        by_command = daemon.record(*past, "STARTED", tags | {"dan/resume": "true"}, run_id=run_id)
    by_schedule = daemon.record(*past, "STARTED", {"dan/resume": "true", "dan/occasion": "again"})
    for run in (by_command, by_schedule):
        relaunched = follower(run)
        assert [may_call(each) for each in (run, relaunched, follower(relaunched, RETRY))] == [True, False, False]
    assert may_call(retry := follower(by_schedule, RETRY))
    assert not may_call(daemon.record(*past, "STARTED", {"dan/resume": retry.run_id}))

    # Even a run that may resume buys no replicate there.
    instance.add_dynamic_partitions("model_version", ["v1"])
    with holding(dan.study, run_id := str(uuid.uuid4())) as tags:
        result = daemon.repository.get_job("measure_release").execute_in_process(
            QUIET,
            instance,
            partition_key=key_of(past),
            tags=tags | {"dan/resume": "true", "dan/replicate": "true"},
            asset_selection=[dg.AssetKey("trial_plan")],
            run_id=run_id,
        )
    assert (result.success, rows(dan, "select max(replicate) from trial_plan")) == (True, [(0,)])


def test_a_retry_spends_what_is_left_of_the_budget(dan, daemon):
    dan.configure(budget={"calls": 10})
    first, run = Spending(dan.study.settings.budget), daemon.record("v1", today(), "STARTED")
    first.carry_over(Amount(7, 100, 0.5))
    record_spending(daemon.instance, run, first)
    inherited = daemon.instance.get_run_by_id(run.run_id).tags
    assert spent_before(daemon.record("v1", today(), "STARTED", inherited | RETRY)) == (7, 100, 0.5)
    assert spent_before(daemon.record("v1", today(), "STARTED", inherited)) == (0, 0, 0)
