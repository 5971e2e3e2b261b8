"""Gating in CI: machines that keep nothing but dan.yaml and study.json, and share a bucket."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dan_platform.defs.work import Work
from dan_platform.domain import leases
from dan_platform.domain.errors import DanError, InputError, LeaseLostError, StoppedError
from dan_platform.domain.partition import Partition, now, today
from dan_platform.extras.custody.moving import move
from dan_platform.stages.trials.running import run_due_trials
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.tables.buckets import Bucket
from dan_platform.tables.folders import Role
from dan_platform.tables.locks import locks_ever_taken
from dan_platform_tests.clock import once_a_day
from dan_platform_tests.endpoint import Endpoint
from dan_platform_tests.harness import LEAK, REFUSAL, Reports
from dan_platform_tests.s3 import ANY_BUCKET, SECRET, TOKEN
from dan_platform_tests.stages.steps import call, judge, plan, rows, statuses
from dan_platform_tests.vault.studies import copy_of, template
from dan_platform_tests.warehouse.rows import AUTHORS, expose


@once_a_day
def planned_once(tmp_path_factory):
    with template(tmp_path_factory.mktemp("planned"), Endpoint()) as dan:
        dan.prepare(3)
        plan(dan)
    return dan


@pytest.fixture
def planned(planned_once, quick, tmp_path, monkeypatch):
    """A copy of a study with six planned trials. The copies share an endpoint, since the plan stores its address."""
    dan = copy_of(planned_once, tmp_path, planned_once.endpoint, monkeypatch)
    dan.endpoint.calls.clear()
    dan.endpoint.respond = lambda _: REFUSAL
    return dan


@pytest.fixture(autouse=True)
def _no_catalog(monkeypatch):
    """Publishing one lists every table in the bucket, and no test here reads it."""
    monkeypatch.setattr("dan_platform.study.folder.Publisher.publish", lambda *_, **__: None)


def share(dan, bucket, *, vault_too=False):
    """The leases lie with the warehouse, so a vault that plays no part goes to a folder that the machines share."""
    dan("storage", "move", "warehouse", f"{bucket}/warehouse")
    dan("storage", "move", "vault", f"{bucket}/vault" if vault_too else dan.folder / "shared")


def checkout(dan, name):
    (home := dan.folder / name).mkdir()
    shutil.copy(dan.home / "dan.yaml", home)
    stamp = json.loads((dan.home / "study.json").read_text())
    for place in stamp["places"].values():
        place["home"] = str(dan.folder / "on another machine")
    (home / "study.json").write_text(json.dumps(stamp))
    return home


def test_two_machines_pay_once_and_keys_that_lapse_in_a_resumed_run_cost_nothing(planned, bucket, monkeypatch):
    dan, endpoint = planned, planned.endpoint
    dan.configure({"v1": dan.target(concurrency=1)}, budget={"calls": 4})
    share(dan, bucket, vault_too=True)
    first, second, third = (checkout(dan, name) for name in ("first", "second", "third"))

    def lapse(_):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "lapsed")
        return REFUSAL

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"read.{bucket.name}")
    with pytest.raises(InputError, match="may not write"):
        call(first)
    assert endpoint.calls == []
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ANY_BUCKET)
    endpoint.respond = lapse
    with pytest.raises(StoppedError, match="budget"):  # and not for the keys, which would drop the replies
        call(first)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ANY_BUCKET)
    with pytest.raises(DanError), Study(first).lock("target-v1"):  # its own dead lease does not hold it up
        raise DanError("cause", "remedy")
    assert Study(first).warehouse.snapshot().value("select count(*) from facts.calls") == 4

    one_waits = threading.Event()
    reports = Reports()
    reports.note = lambda note: "Waiting for another run" in note and one_waits.set()
    endpoint.respond = lambda _: one_waits.wait(60) and REFUSAL
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda home: call(home, reports=reports), (second, third)))
    assert (one_waits.is_set(), len(endpoint.calls), statuses(dan)) == (True, 6, {"answered": 6})

    locks = bucket.child("warehouse/locks")
    locks.write("judging.lock", b"of a dead machine")
    monkeypatch.setattr(leases, "SECONDS", 0.5)
    with Study(second).lock("judging"):
        assert locks.read("judging.lock") not in (b"", b"of a dead machine")
    assert {locks.read(name) for name in locks.names()} == {b""}
    assert "target-v1" in locks_ever_taken(checkout(dan, "fourth"))  # so an erasure there would wait for it


@pytest.fixture
def pause(monkeypatch):
    """Calling it lets a whole lease pass, for the holder and in the bucket, before the holder can renew."""
    passed, clock, revision_of = [], leases._clock, Bucket.revision_of
    monkeypatch.setattr(leases, "RENEWALS", 0.01)
    monkeypatch.setattr(leases, "_clock", lambda: clock() + 2 * leases.SECONDS * len(passed))

    def aged(place, name):
        seen = revision_of(place, name)
        return seen._replace(age=2 * leases.SECONDS) if seen and passed else seen

    monkeypatch.setattr(Bucket, "revision_of", aged)
    return lambda: passed.append(True)


def test_a_machine_that_wakes_after_its_lease_stops_within_the_calls_in_flight(planned, bucket, pause):
    dan, endpoint = planned, planned.endpoint
    dan.configure({"v1": dan.target(concurrency=2)})
    share(dan, bucket)
    sleeper, other = checkout(dan, "sleeper"), checkout(dan, "other")

    def take_over():
        pause()
        endpoint.respond = lambda _: REFUSAL
        call(other)

    both_in_flight = threading.Barrier(2, take_over, timeout=240)
    endpoint.respond = lambda _: (REFUSAL, LEAK)[both_in_flight.wait()]
    work = Work(Study(sleeper), Reports())
    with pytest.raises(LeaseLostError, match="silent for over 60 seconds, and another took over target-v1"):
        run_due_trials(work.study, work.vault, Partition("v1", today()), work.spending, work.reporter)
    assert (len(endpoint.calls), statuses(dan)) == (8, {"answered": 6})
    # Of its two late replies, only the one that differs from the other machine's is stored.
    assert rows(dan, "select count(*) from facts.calls") == [(7,)]
    assert rows(dan, "select count(distinct reply_id) from facts.calls") == [(2,)]
    assert [row["is_floor"] for row in dan("sql", "cost_by_release", "--json").json] == [True]


def test_a_pause_stops_nothing_if_nobody_took_over_and_an_outage_does(planned, bucket, pause, monkeypatch):
    dan, endpoint = planned, planned.endpoint
    share(dan, bucket, vault_too=True)

    def respond(_):
        if len(endpoint.calls) in (2, 4):
            pause()
        if len(endpoint.calls) == 4:
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", "lapsed")
        return REFUSAL

    dan.configure({"v1": dan.target(concurrency=1)})
    endpoint.respond = respond
    with pytest.raises(LeaseLostError, match="the lease on target-v1 could not be renewed"):
        call(dan.home)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ANY_BUCKET)
    assert (len(endpoint.calls), statuses(dan)) == (4, {"answered": 4})


def test_a_plan_is_not_stored_once_its_lease_is_lost(planned_once, dan, bucket, pause):
    dan("storage", "move", "warehouse", bucket)
    study, other = dan.study, Study(checkout(dan, "other"))
    entries = planned_once.study.warehouse.snapshot().query("from facts.plan_entries")
    with study.lock("target-v1"):
        pause()
        with other.lock("target-v1"):
            pass
        with pytest.raises(LeaseLostError):
            study.warehouse.append(facts.PLAN_ENTRIES, entries)
    assert rows(dan, "select count(*) from facts.plan_entries") == [(0,)]


def test_a_move_waits_for_a_run_on_another_machine(dan, bucket):
    dan("storage", "move", "warehouse", bucket)
    other, move_waits, reports = Study(checkout(dan, "other")), threading.Event(), Reports()
    reports.note = lambda note: "finish with target-v1" in note and move_waits.set()
    with ThreadPoolExecutor() as pool, other.lock("target-v1"):
        moving = pool.submit(move, dan.study, Role.WAREHOUSE, str(dan.home / "warehouse"), reports)
        assert move_waits.wait(120)
        expose(other, "written meanwhile")
    assert (moving.result().place, dan.values(AUTHORS)) == (str(dan.home / "warehouse"), ["written meanwhile"])


def test_whoever_may_not_write_gets_a_verdict_and_a_second_checkout_its_remedy(planned, bucket, monkeypatch):
    dan = planned
    call(dan.home)
    judge(dan)
    share(dan, bucket, vault_too=True)
    (beside := dan.folder / "beside").mkdir()
    for name in ("dan.yaml", "study.json"):
        shutil.copy(dan.home / name, beside)
    refusal = dan("reveal", "C1", "--reason", "a test", "--home", beside, expect=4).error
    assert (f"work in the original with --home {dan.home}" in refusal, "writable" in refusal) == (True, False)
    assert dan("gate", "v1", "--json", "--home", beside, expect=3).json["decision"] == "inconclusive"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"read.{bucket.name}")
    assert dan("gate", "v1", "--json", "--home", checkout(dan, "job"), expect=3).json["decision"] == "inconclusive"
    assert rows(dan, "select count(*) from facts.gate_decisions") == [(0,)]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ANY_BUCKET)
    dan("gate", "v1", expect=3)
    assert rows(dan, "select count(*) from facts.gate_decisions") == [(1,)]


def test_a_machines_role_is_read_where_the_environment_names_one_and_is_renewed(bucket, monkeypatch, tmp_path):
    given = []

    class ContainerAgent(BaseHTTPRequestHandler):
        def do_GET(self):
            keys = {"AccessKeyId": given[-1], "SecretAccessKey": SECRET, "Token": TOKEN}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(keys | {"Expiration": (now() + timedelta(minutes=5)).isoformat()}).encode())

        def log_message(self, *_):
            pass

    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "PROFILE", "WEB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    for name in ("RELATIVE", "FULL"):
        monkeypatch.delenv(f"AWS_CONTAINER_CREDENTIALS_{name}_URI", raising=False)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with pytest.raises(InputError, match="there are no keys"):
        bucket.read("a")

    with HTTPServer(("127.0.0.1", 0), ContainerAgent) as agent:
        threading.Thread(target=agent.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://127.0.0.1:{agent.server_port}/keys")
        given.append(f"read.{bucket.name}")
        with pytest.raises(InputError, match="the keys of this machine's role may not write"):
            bucket.write("a", b"")
        given.append(ANY_BUCKET)
        bucket.write("a", b"stored")
        assert (bucket.read("a"), bucket.storage_options()["AWS_SESSION_TOKEN"]) == (b"stored", TOKEN)
        agent.shutdown()
