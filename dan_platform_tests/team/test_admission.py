"""Runs that wait in a queue, belong to a backfill or are retried."""

from datetime import UTC, datetime, time
from unittest.mock import patch

import dagster as dg
import pytest
from dagster._core.execution.plan.objects import StepFailureData
from dagster._core.storage.runs.schema import RunsTable

from dan_platform.definitions import defs
from dan_platform.defs.admission import budget_of, may_call_target
from dan_platform.defs.automation.due import QUIET
from dan_platform.defs.names import TRIAL_ASSETS
from dan_platform.defs.partitions import key_of, partition_run_by
from dan_platform.defs.work import Work
from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import REFUSAL, Reports, number_in
from dan_platform_tests.stages.steps import rows
from dan_platform_tests.team.conftest import days_ago

pytestmark = pytest.mark.usefixtures("unchecked")

RETRY = {"dagster/retry_number": "1"}


def may_call(daemon, run):
    return may_call_target(Work(daemon.study, Reports()), daemon.instance, run, partition_run_by(run))


def follower(daemon, parent, tags=()):
    """A Re-execute or, with the daemon's count, an automatic retry."""
    lineage = {"parent_run_id": parent.run_id, "root_run_id": parent.root_run_id or parent.run_id}
    return daemon.record(*partition_run_by(parent), "STARTED", parent.tags | dict(tags), **lineage)


def launched_on(daemon, day, partition):
    run = daemon.record(*partition, "STARTED")
    with daemon.instance.run_storage.connect() as database:
        moment = datetime.combine(day, time(23, 59), UTC)
        database.execute(RunsTable.update().where(RunsTable.c.run_id == run.run_id).values(create_timestamp=moment))
    return run


def test_a_run_that_waited_past_its_day_calls_nothing(dan, daemon, endpoint):
    dan.prepare(1, automation={"new_targets": True})
    daemon.plan("v1", today())
    (request,) = daemon.tick("new_targets")
    with patch("dan_platform.defs.admission.today", lambda: days_ago(-1)):
        result = daemon.execute("measure_release", request, TRIAL_ASSETS)
        assert (result.success, endpoint.calls) == (False, [])
        assert f"waited until {today()} was over" in str(daemon.instance.all_logs(result.run_id))
        with pytest.raises(StoppedError):
            may_call(daemon, launched_on(daemon, today(), ("v1", today())))
        assert not may_call(daemon, daemon.record("v1", days_ago(3), "STARTED"))  # it is only judged and analysed
        daemon.measure("v1", today())
        assert daemon.execute("judge_replies", request).asset_materializations_for_node("cluster_rates")


def test_a_run_that_nobody_chose_calls_only_an_active_target(dan, daemon):
    targets = {"v1": dan.target(), "old": dan.target(retired=today()), "next": dan.target(released=days_ago(-1))}
    dan.configure(targets, automation={"new_targets": True})
    for tag in ("dagster/backfill", "dan/occasion"):
        assert may_call(daemon, daemon.record("v1", today(), "STARTED", {tag: "v1"}))
        for version in ("old", "next", "unlisted"):
            with pytest.raises(StoppedError, match=f"{version} is retired, not released yet or not in"):
                may_call(daemon, daemon.record(version, today(), "STARTED", {tag: version}))
    assert may_call(daemon, daemon.record("old", today(), "STARTED"))

    dan.configure(targets)
    by_sensor = daemon.record("v1", today(), "STARTED", {"dan/occasion": "later"})
    with pytest.raises(StoppedError, match="automation was turned off"):
        may_call(daemon, by_sensor)
    assert may_call(daemon, follower(daemon, by_sensor))  # a person's launch, whatever tags it copied


def test_only_the_retry_of_a_measurement_that_began_in_time_goes_on_after_midnight(dan, daemon):
    dan.prepare(1)
    past = Partition("v1", days_ago(1))
    in_time, backfill = launched_on(daemon, past.run_date, past), launched_on(daemon, today(), past)
    with pytest.raises(StoppedError, match="waited until"):  # it was killed before it planned anything
        may_call(daemon, follower(daemon, in_time, RETRY))
    daemon.plan(*past)
    assert may_call(daemon, follower(daemon, in_time, RETRY))
    assert not may_call(daemon, follower(daemon, backfill, RETRY))
    assert not may_call(daemon, follower(daemon, in_time))


def test_copied_tags_call_no_target_for_a_past_day(dan, daemon):
    dan.prepare(1, automation={"measure_every_days": 1})
    past = Partition("v1", days_ago(3))
    daemon.measure(*past)
    daemon.judge(*past)
    by_schedule = daemon.record(*past, "STARTED", {"dan/occasion": "again"})
    relaunched = follower(daemon, by_schedule)
    runs = by_schedule, follower(daemon, by_schedule, RETRY), relaunched, follower(daemon, relaunched, RETRY)
    assert [may_call(daemon, run) for run in runs] == [True, True, False, False]

    # Even a run that may resume buys no replicate there.
    daemon.instance.add_dynamic_partitions("model_version", ["v1"])
    result = daemon.repository.get_job("measure_release").execute_in_process(
        QUIET,
        daemon.instance,
        partition_key=key_of(past),
        tags={"dan/occasion": "once more", "dan/replicate": "true"},
        asset_selection=[dg.AssetKey("trial_plan")],
    )
    assert (result.success, rows(dan, "select max(replicate) from trial_plan")) == (True, [(0,)])


def test_a_retry_shares_its_runs_budget_and_a_person_gets_a_new_one(dan, daemon):
    run = daemon.record("v1", today(), "STARTED", {"dan/occasion": "collect", "dan/budget": "bud_1"})
    runs = run, follower(daemon, run, RETRY), follower(daemon, run)
    first, retried, relaunched = (budget_of(daemon.study, daemon.instance, each) for each in runs)
    assert first == retried == "bud_1" != relaunched


def measuring_job():
    return defs().resolve_job_def("measure_release")


def test_re_executing_a_replicate_pays_only_for_what_it_lacks(dan, daemon, endpoint):
    dan.prepare(12, trials={"design": "fixed"})
    endpoint.respond = lambda call: http_error(500) if number_in(call) == 3 and "pirate" in call.text else REFUSAL
    daemon.instance.add_dynamic_partitions("model_version", ["v1"])
    job, instance = dg.reconstructable(measuring_job), daemon.instance
    tags = {"dagster/partition": key_of(Partition("v1", today())), "dan/replicate": "true"}
    tags |= {"dagster/partition/model_version": "v1", "dagster/partition/run_date": str(today())}
    failed = dg.execute_job(job, instance, QUIET, tags)
    paid, endpoint.respond = len(endpoint.calls), lambda call: REFUSAL
    dg.execute_job(
        job, instance, QUIET, tags, reexecution_options=dg.ReexecutionOptions.from_failure(failed.run_id, instance)
    )
    assert (len(endpoint.calls) - paid, rows(dan, "select distinct replicate from trial_plan")) == (1, [(0,)])


def test_a_launch_that_cannot_work_says_what_to_choose_and_inherits_no_verdict(dan, daemon):
    dan.prepare(1)
    daemon.plan("v1", today())
    daemon.instance.add_dynamic_partitions("model_version", ["v1"])
    result = daemon.repository.get_job("measure_release").execute_in_process(
        QUIET,
        daemon.instance,
        partition_key=key_of(Partition("v1", today())),
        tags={"dan/replicate": "true", "dan/clusters": "C1", "gate": "pass"},
        asset_selection=[dg.AssetKey("trial_plan")],
        raise_on_error=False,
    )
    (failure,) = result.get_step_failure_events()
    assert "turn replicate off, or leave clusters empty" in failure.step_failure_data.error.message
    assert daemon.instance.get_run_by_id(result.run_id).tags["gate"] == "undecided"


def test_a_stopped_run_and_a_verdict_of_the_command_are_each_shown_once(dan, daemon):
    dan.prepare(1)
    daemon.measure("v1", today())
    daemon.decide("v1")
    stopped = daemon.record("v1", today(), "FAILURE")
    context = dg.build_run_status_sensor_context(
        "stopped_runs", dg.DagsterEvent("PIPELINE_FAILURE", stopped.job_name), daemon.instance, stopped
    ).for_run_failure()
    sensor = daemon.repository.get_sensor_def("stopped_runs")
    assert sensor(context) == dg.SkipReason("No trials were stopped.")
    step = dg.DagsterEvent(
        "STEP_FAILURE", stopped.job_name, step_key="trial_plan", event_specific_data=StepFailureData(None, None)
    )
    daemon.instance.report_dagster_event(step, stopped.run_id)
    (after_the_stop,) = sensor(context)
    (request,) = daemon.tick("new_verdicts")
    assert after_the_stop.partition_key == request.partition_key == f"v1|{today()}"
    daemon.record("v1", today(), "FAILURE", {"gate": "inconclusive"})
    assert daemon.due("new_verdicts") == []
