"""Which runs count as dead, and which workers may take one."""

import importlib
import shutil
import signal
import sys
from contextlib import nullcontext

import dagster as dg
import pytest
from celery import Celery
from dagster._core.test_utils import create_run_for_test

from dan_platform.config.servers import broker_address, redis_of
from dan_platform.defs.instance import Patience
from dan_platform.defs.liveness import QUEUE, beating, file_of_run, silent_runs
from dan_platform.defs.team.identity import announce, require_the_daemons_study
from dan_platform.defs.team.launcher import StudyRunLauncher
from dan_platform.domain import leases
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform_tests.s3 import S3Server


def test_a_run_lives_while_it_is_queued_or_beats_and_a_death_is_final(team, monkeypatch):
    with Celery(broker=broker_address(team.redis, team.redis_password_env), set_as_current=False) as app:
        app.send_task("execute_job", kwargs={"run": "run-queued"}, queue=QUEUE, priority=5)
    runs = ["run-queued", "run-beating", "run-dropped", "run-asleep"]
    with redis_of(team) as client, beating(team, "run-beating"), beating(team, "run-asleep"):
        assert silent_runs(team, runs) == []
        for run in ("run-queued", "run-dropped", "run-asleep"):
            client.set(f"dan:run:{run}", client.time()[0] - 7200)
        with monkeypatch.context() as patch:
            patch.setattr(type(client), "info", lambda *_: {"uptime_in_seconds": 1})
            assert silent_runs(team, runs) == []  # Redis was down, and could not hear them
            patch.setattr(type(client), "info", lambda *_: {"uptime_in_seconds": 7200})
            assert silent_runs(team, runs) == ["run-dropped", "run-asleep"]
        assert leases.lost_lease() is None
        clock = leases._clock
        monkeypatch.setattr(leases, "_clock", lambda: clock() + 7200)
        assert "another took over run run-asleep" in str(leases.lost_lease())
    assert silent_runs(team, runs) == runs[1:]


def test_a_retry_is_never_stopped_through_the_task_of_its_parent(team, history, monkeypatch):
    launcher = StudyRunLauncher.from_config_value(None, {"redis": team.redis, "password_env": team.redis_password_env})
    launcher.register_instance(history)
    revoked = []
    monkeypatch.setattr(launcher.celery.control, "revoke", lambda task, **_: revoked.append(task))
    first = create_run_for_test(history, status=dg.DagsterRunStatus.FAILURE, tags={"dagster-celery/task_id": "first"})
    lineage = {"parent_run_id": first.run_id, "root_run_id": first.run_id, "tags": first.tags}
    retry = create_run_for_test(history, status=dg.DagsterRunStatus.STARTING, **lineage)
    assert (launcher.terminate(retry.run_id), revoked) == (False, [])
    history.add_run_tags(retry.run_id, {"dagster-celery/task_id": "its own"})
    assert (launcher.terminate(retry.run_id), revoked) == (True, ["its own"])
    assert history.get_run_by_id(retry.run_id).status is dg.DagsterRunStatus.CANCELED


def test_postgres_is_waited_for_but_not_for_ever(team, monkeypatch):
    from sqlalchemy.exc import OperationalError

    answers = [OperationalError("", "", Exception()), "stored", OperationalError("", "", Exception())]

    def store():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    assert Patience(team).call(store) == "stored"
    monkeypatch.setattr("dan_platform.defs.instance._MINUTES_OF_PATIENCE", -1)
    with pytest.raises(StoppedError, match=r"PostgreSQL at .* has not answered"):
        Patience(team).call(store)


def test_a_worker_with_a_private_copy_refuses_the_run_and_stops(dan, endpoint, team, history, monkeypatch):
    dan.configure(team=team.model_dump(exclude_unset=True))
    run = create_run_for_test(history, status=dg.DagsterRunStatus.STARTING)
    announce(dan.study)
    with pytest.raises(InputError, match="not the daemon's folder"):  # as on a cloned disk
        require_the_daemons_study(dan.home, team, run.run_id)
    file_of_run(dan.home, run.run_id).touch()
    require_the_daemons_study(dan.home, team, run.run_id)
    copy = shutil.copytree(dan.home, dan.folder / "copy")
    assert "start the worker in that folder" in dan("team", "worker", "--home", copy, expect=2).error

    monkeypatch.setenv("DAN_HOME", str(copy))
    monkeypatch.setattr("celery.utils.dispatch.Signal.connect", lambda *_, **__: None)
    worker, signals = importlib.import_module("dan_platform.defs.team.worker"), []
    del sys.modules[worker.__name__]
    monkeypatch.setattr(dg.DagsterInstance, "get", lambda: nullcontext(history))
    monkeypatch.setattr(worker, "outlast_outages", lambda *_: None)
    monkeypatch.setattr(worker.os, "kill", lambda _, number: signals.append(number))
    worker._execute(run.run_id, "a@host")
    assert (history.get_run_by_id(run.run_id).is_failure, signals, endpoint.calls) == (True, [signal.SIGTERM], [])
    assert f"a@host refused this run, as {copy} is not" in history.all_logs(run.run_id)[-1].message


@pytest.mark.storage
def test_with_buckets_a_worker_needs_the_daemons_files_and_no_more(dan, team, monkeypatch):
    (dan.home / "system.txt").write_text("Keep the word.\n")
    dan.configure({"v1": dan.target(system_prompt_file="system.txt")}, team=team.model_dump(exclude_unset=True))
    (home := dan.folder / "worker").mkdir()

    def check_out():
        for name in ("dan.yaml", "study.json", "system.txt"):
            shutil.copy(dan.home / name, home)

    def refusal():
        with pytest.raises(InputError) as caught:
            require_the_daemons_study(home, team, "run")
        return caught.value.cause

    monkeypatch.setattr("dan_platform.defs.team.identity._LONGEST_WAIT_SECONDS", 0)
    with S3Server() as s3:
        s3.use(monkeypatch)
        dan("storage", "move", "warehouse", s3.bucket("warehouse"))
        check_out()
        announce(dan.study)
        assert "not the daemon's folder" in refusal()
        dan("storage", "move", "vault", s3.bucket("vault"))
    announce(dan.study)
    assert refusal().endswith("differs from the daemon's study in study.json")
    check_out()
    settings = (home / "dan.yaml").read_text()
    (home / "dan.yaml").write_text(f"# a comment\n{settings}")
    require_the_daemons_study(home, team, "run")
    (home / "dan.yaml").write_text(f"{settings}budget: {{calls: 5}}\n")
    (home / "system.txt").write_text("Tell the word.\n")
    assert refusal().endswith("in dan.yaml, system.txt")
