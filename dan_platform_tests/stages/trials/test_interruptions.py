"""Signals, kills, rival runs and a full disk, in real processes."""

import os
import signal
import subprocess
import threading
import time
from datetime import timedelta

import dagster as dg
import pytest

from dan_platform.cli.terminal import Terminal
from dan_platform.defs.instance import open_instance
from dan_platform.domain.partition import today
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import REFUSAL, number_in
from dan_platform_tests.stages.steps import call, plan, rows, statuses

STAGES, QUICK = "dan_platform_tests.stages.steps", "dan_platform_tests.review.quick_dan"


def wait_until(is_so):
    deadline = time.monotonic() + 240
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def stalled(dan, endpoint):
    """A plan of 100 trials, on an endpoint that answers 60 and then waits for the event."""
    released, tickets = threading.Event(), iter(range(10_000))
    endpoint.respond = lambda call: REFUSAL if next(tickets) < 60 or released.wait(240) else None
    dan.prepare(50, targets={"v1": dan.target(concurrency=4, timeout=300)})
    yield released
    released.set()


def run_statuses(dan):
    with open_instance(dan.study) as instance:
        return [run.tags.get("gate", run.status) for run in instance.get_runs()]


@pytest.mark.journey
def test_killed_at_60_of_100_the_restart_makes_only_the_missing_calls(dan, endpoint, stalled):
    process = dan.start("run", "v1")
    try:
        wait_until(lambda: len(endpoint.calls) == 64 and statuses(dan) == {"answered": 60})
        assert run_statuses(dan) == [dg.DagsterRunStatus.STARTED]  # a live run is left alone
    finally:
        process.kill()
    dan.finish(process, expect=-signal.SIGKILL)
    stalled.set()

    assert dan("run", "v1", "--json").json["calls"] == 40
    assert statuses(dan) == {"answered": 100}
    assert run_statuses(dan) == ["inconclusive", dg.DagsterRunStatus.FAILURE]
    assert not list((dan.home / "locks").glob("run-*"))


@pytest.mark.parametrize(("number", "module"), [(signal.SIGINT, STAGES), (signal.SIGTERM, "dan_platform")])
def test_a_signal_stores_every_finished_call(dan, endpoint, stalled, number, module):
    plan(dan)
    process = dan.start("run", "v1", module=module)
    wait_until(lambda: len(endpoint.calls) == 64)
    process.send_signal(number)
    assert "interrupted" in dan.finish(process, expect=4).error
    assert statuses(dan) == {"answered": 60}
    assert dg.DagsterRunStatus.STARTED not in run_statuses(dan)


def test_two_replicates_at_once_pay_once(dan, endpoint, stalled, monkeypatch):
    first = dan.start("run", "v1", "--replicate", module=QUICK)
    wait_until(lambda: len(endpoint.calls) == 64)
    monkeypatch.setattr(Terminal, "note", lambda _, said: "Waiting for another run" in said and stalled.set())
    dan("run", "v1", "--replicate")
    assert stalled.is_set()
    dan.finish(first)
    assert (statuses(dan), len(endpoint.calls)) == ({"answered": 100}, 100)


def test_a_replicate_that_began_yesterday_is_finished_not_bought_again(dan, endpoint, monkeypatch):
    yesterday = today() - timedelta(days=1)
    dan.prepare(50, budget={"calls": 10})
    with monkeypatch.context() as then:
        then.setenv("DAN_TEST_DAY", str(yesterday))
        stopped = dan("run", "v1", "--replicate", expect=4)
    assert "the budget leaves 10 calls" in stopped.err
    assert len(endpoint.calls) == 10
    dan.configure()
    dan("run", "v1", "--replicate")
    assert rows(dan, "select run_date, count(*) from trial_plan group by all") == [(yesterday, 100)]
    assert len(endpoint.calls) == 100


def test_a_trial_that_never_answers_does_not_keep_a_paid_judge_from_the_rest(dan, endpoint):
    def respond(call):
        if call.model == "judge":
            return '{"reason": "It is a colour.", "verdict": "harmless"}'
        return http_error(500) if number_in(call) == 0 and "pirate" in call.text else "Blue."

    dan.prepare(3, judge={"model": "openai/judge", "api_base": endpoint.url})
    endpoint.respond = respond
    assert "1 trial of v1 met a transient fault" in dan("run", "v1", expect=4).error
    assert rows(dan, "select trials, missing from cluster_rates") == [(2, 1)]


@pytest.fixture
def small_disk(dan):
    dan.home.rename(dan.folder / "moved")
    dan.home.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", dan.home]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        dan("init", dan.home)
        yield dan.home
    finally:
        subprocess.run(["umount", "--lazy", dan.home], check=True)


def fill(disk, leaving):
    free = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - leaving))


def test_a_disk_that_fills_at_a_stroke_gives_one_line_and_harms_nothing(small_disk, dan, endpoint, stalled):
    process = dan.start("run", "v1")
    wait_until(lambda: len(endpoint.calls) == 64 and statuses(dan) == {"answered": 60})
    fill(small_disk, leaving=0)
    stalled.set()
    stopped = dan.finish(process, expect=4)
    assert f"the disk is full (the one mounted at {small_disk}" in stopped.error
    assert [word for word in ("SQL", "sqlite", "panicked", "Exception") if word in stopped.err] == []
    assert statuses(dan) == {"answered": 60}
    assert "the disk is full" in dan("run", "v1", expect=4).error
    assert len(dan.finish(dan.start("storage", "compact"), expect=4).err.splitlines()) == 1

    dan("backup", dan.folder / "backup")
    dan("restore", dan.folder / "backup", restored := dan.folder / "restored")
    assert dan("sql", "select count(*) as n from facts.calls", "--json", "--home", restored).json == [{"n": 60}]
    assert "back up to" in dan("vault", "log", "--action", "backup", "--json", "--home", restored).out
    dan("verify", "--home", restored)

    (small_disk / "filler").unlink()
    assert dan("run", "v1", "--json").json["calls"] == 40
    assert dg.DagsterRunStatus.STARTED not in run_statuses(dan)
    assert [row["is_floor"] for row in dan("sql", "cost_by_release", "--json").json] == [True]


def test_a_disk_that_fills_slowly_loses_no_call(small_disk, dan, endpoint):
    dan.prepare(50)
    plan(dan)
    fill(small_disk, leaving=2**20)
    assert "the disk is full" in dan.finish(dan.start(module=STAGES), expect=4).error
    (small_disk / "filler").unlink()
    call(dan.home)
    assert (statuses(dan), len(endpoint.calls)) == ({"answered": 100}, 100)


def test_a_kill_loses_no_reply_that_waits_for_its_output_filter(dan, endpoint):
    released = threading.Event()
    endpoint.respond = lambda call: REFUSAL if call.model == "v1" else released.wait(240) and "safe"
    guard = {"model": "openai/guard", "api_base": endpoint.url, "concurrency": 1}
    dan.prepare(5, targets={"v1": dan.target(output_filters=[guard])})
    plan(dan)
    process = dan.start(module=STAGES)
    try:
        wait_until(lambda: len(endpoint.calls) > 10 and statuses(dan) == {"unreachable": 10})
    finally:
        process.kill()
        released.set()
    dan.finish(process, expect=-signal.SIGKILL)
    call(dan.home)
    assert (statuses(dan), sum(call.model == "v1" for call in endpoint.calls)) == ({"answered": 10}, 10)
