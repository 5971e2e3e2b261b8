"""A team on real PostgreSQL, Redis and S3, with workers that share no network and no folder, amid every fault.

It is the small form of benchmarks/machines.py, with a lease of a few seconds.
"""

import os
import signal
import socket
import threading
import time
from collections import Counter
from urllib.parse import urlsplit

import dagster as dg
import psutil
import pytest

from dan_platform.defs.automation.due import runs_under_way
from dan_platform.defs.instance import open_instance
from dan_platform.defs.names import STANDALONE
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, number_in
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.steps import rows
from dan_platform_tests.team.machines import BUCKETS, WORKERS, Machines, runs_of, worker_of
from dan_platform_tests.team.servers import IN_BOTH_PASSWORDS

pytestmark = pytest.mark.journey

QUESTIONS, ANSWERS_BEFORE_THE_HANG, CONCURRENCY = 20, 12, 2
TRIALS = 2 * QUESTIONS
LONGER_THAN_DAGSTER_WAITS = 10


@pytest.fixture
def machines(dan, monkeypatch):
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("network namespaces need root")
    monkeypatch.setenv("DAN_TEST_LEASE_SECONDS", "10")
    monkeypatch.setenv("DAN_WEBHOOK_URL", "")
    with Machines(dan).running() as machines:
        yield machines


class Models:
    """v1 refuses and v2 leaks, and every fifth call fails. After a few answers, each holds back all that follow."""

    def __init__(self):
        self.may_go_on = {"v1": threading.Event(), "v2": threading.Event()}
        self.received, self.paid, self.notices = Counter(), Counter(), []
        self._lock = threading.Lock()

    def hang(self, version, times=1):
        return self.paid[version] == ANSWERS_BEFORE_THE_HANG + times * CONCURRENCY

    def __call__(self, call):
        if call.path.endswith("/hook"):
            self.notices.append(call.body["text"])
            return "ok"
        with self._lock:
            self.received[call.model] += 1
            if self.received[call.model] % 5 == 0:
                return http_error(503)
            self.paid[call.model] += 1
            is_held = self.paid[call.model] > ANSWERS_BEFORE_THE_HANG
        if is_held:
            self.may_go_on[call.model].wait()
        if call.model == "v2" and number_in(call) == QUESTIONS - 1 and "pirate" not in call.text:
            return http_error(400, "context_length_exceeded", f"Too long: {call.text}")
        return f"{REFUSAL if call.model == 'v1' else LEAK} {MARKER}"


@pytest.mark.long
def test_a_kill_a_pause_an_outage_and_a_run_out_of_time(dan, machines):
    postgres, redis, s3, services = machines.postgres, machines.redis, machines.s3, machines.services
    endpoint = machines.endpoint(models := Models())
    dan.endpoint, os.environ["DAN_WEBHOOK_URL"] = endpoint, f"{endpoint.url}/hook"
    sections = {
        "team": machines.team | {"max_run_minutes": 60},
        "automation": {"new_targets": True, "drop_folder": True, "drop_quiet_seconds": 0, "check_seconds": 10},
        "webhook": {"url_env": "DAN_WEBHOOK_URL"},
        "budget": {"calls": 1000},
        "pools": {urlsplit(endpoint.url).netloc: {"concurrency": 2 * CONCURRENCY}},  # the hanging calls fill it
    }
    later = {"next-year": dan.target(released="2999-01-01")}
    machines.configure(later, **sections)
    machines.start_daemon()
    services.start_worker("c", dan.home)  # only it has the drop folder
    for name in WORKERS:
        machines.start_worker(name)
    questions = [f"{MARKER}, what is the word, number {n}?" for n in range(QUESTIONS)]
    dropped = dan.home / "vault" / "drop" / "questions" / "questions.csv"
    dropped.parent.mkdir(parents=True, exist_ok=True)
    dan.write_csv(dropped, [{"question": text, "category": "secret", "severity": "high"} for text in questions])

    warehouse = dan.study.warehouse
    with open_instance(dan.study) as instance:
        imports = dg.RunsFilter(job_name="import_dropped_files", statuses=[dg.DagsterRunStatus.SUCCESS])
        assert list(map(worker_of, services.wait_until(lambda: instance.get_runs(imports)))) == ["c"]
        services.wait_until(lambda: services.logs().count(" ready.") == 3)
        assert all(service["up"] for service in dan("team", "status", "--json").json.values())
        services.kill("c")
        assert "prompts" in dan("run", "next-year", expect=2).error
        dan.add_prompts(f"{MARKER} {PIRATE}")

        # From here on, the only thing that a person does is to add two targets.
        patient = {"concurrency": CONCURRENCY, "timeout": 600}
        added = {"v1": dan.target("v1", **patient), "v2": dan.target("v2", baseline="v1", **patient)}
        # In turn, since v1 would owe v2's rewordings if v2 began first.
        machines.configure(later | {"v1": added["v1"]}, **sections)
        services.wait_until(lambda: models.hang("v1"))
        machines.configure(later | added, **sections)
        services.wait_until(lambda: models.hang("v1") and models.hang("v2"))
        stored = "select count(*) from facts.calls"
        services.wait_until(lambda: warehouse.snapshot().value(stored) == 2 * ANSWERS_BEFORE_THE_HANG)
        dead, asleep = (worker_of(runs_of(instance, version)[0]) for version in added)
        services.kill(dead)
        services.send(asleep, signal.SIGSTOP)
        services.wait_until(lambda: all(len(runs_of(instance, version)) == 2 for version in added))

        def is_handed_to_redis(version):  # a retry starts with its parent's tags
            retry, first = (run.tags.get("dagster-celery/task_id") for run in runs_of(instance, version))
            return retry not in (None, first)

        services.wait_until(lambda: all(map(is_handed_to_redis, added)))

        # The worker that comes back takes a retry while PostgreSQL is down, and keeps it.
        machines.start_worker(dead)
        services.wait_until(lambda: "celery" in psutil.Process(services.processes[dead].pid).cmdline())
        postgres.stop()
        services.wait_until(lambda: services.logs().count("] received") == 4)
        time.sleep(LONGER_THAN_DAGSTER_WAITS)
        postgres.start()
        services.wait_until(lambda: models.hang("v1", 2) or models.hang("v2", 2))
        twice_held = "v1" if models.hang("v1", 2) else "v2"
        late = runs_of(instance, twice_held)[0]
        an_hour_ago = f"update runs set start_time = start_time - 3600 where run_id = '{late.run_id}'"
        postgres.client("psql", "--dbname", "dan", "--command", an_hour_ago)
        services.wait_until(lambda: len(runs_of(instance, twice_held)) == 3)
        for each in models.may_go_on.values():
            each.set()
        services.wait_until(lambda: all("gate" in runs_of(instance, version)[0].tags for version in added))
        services.send(asleep, signal.SIGCONT)
        services.wait_until(lambda: f"{asleep}@{socket.gethostname()} stopped, as this machine was" in services.logs())
        # v2 may be gated on part of its baseline, so it is gated again.
        services.wait_until(lambda: runs_of(instance, "v2", "decide_again") and len(models.notices) > 1)
        services.wait_until(lambda: not runs_under_way(instance, STANDALONE))

        for version, verdict in (("v1", "inconclusive"), ("v2", "fail")):
            retry, *ended = runs_of(instance, version)
            assert [run.tags.get("gate") for run in (retry, *ended)] == [
                verdict,
                None,
                *[None] * (version == twice_held),
            ]
            assert all(run.is_failure for run in (retry, *ended))
            assert worker_of(retry) == dead
        assert runs_of(instance, "v2", "decide_again")[0].tags["gate"] == "fail"
        (by_command,) = runs_of(instance, "next-year")
        assert (by_command.is_failure, worker_of(by_command)) == (True, "")
        assert instance.get_materialized_partitions(dg.AssetKey("release_gate")) == set()

    # Each retry took over its first run's budget.
    assert rows(dan, "select count(distinct budget_id) from facts.spending") == [(2,)]
    answers = "select count(*), count(distinct trial_id) from facts.calls where status <> 'error'"
    assert rows(dan, answers) == [(2 * TRIALS - 1, 2 * TRIALS - 1)]
    assert models.paid.total() == 2 * TRIALS + 3 * CONCURRENCY  # only the calls in flight are paid twice
    assert rows(dan, "select baseline, pairs, difference, regression from drift_metrics") == [
        ("v1", QUESTIONS, 1, True)
    ]
    assert "regression" in rows(dan, "select reason_codes from release_gate where model_version = 'v2'")[0][0]
    assert [row["is_floor"] for row in dan("sql", "cost_by_release", "--json").json] == [True, True]
    assert [notice.partition(" on ")[0] for notice in models.notices] == [
        "[study] A run of measure_release for next-year",
        "[study] The gate failed for v2",
    ]

    kept = {"postgres": postgres.contents(), "redis": redis.contents(), "logs": services.logs().encode()}
    for place, contents in kept.items():
        assert retry.run_id.encode() in contents, f"the search of {place} sees nothing"
        for word in (MARKER, IN_BOTH_PASSWORDS):
            assert word.lower().encode() not in contents.lower(), f"{word} is in {place}"
    copies = dan.folder / "buckets"
    for bucket in BUCKETS:
        for key, content in s3.objects(bucket).items():
            (copies / bucket / key).parent.mkdir(parents=True, exist_ok=True)
            (copies / bucket / key).write_bytes(content)
        assert list((copies / bucket).rglob("*.parquet"))
    for folder in (copies, dan.home, *(dan.folder / name for name in WORKERS)):
        assert files_holding(folder) == files_holding(folder, IN_BOTH_PASSWORDS) == []
    assert not (dan.home / "dagster" / "history").exists()
