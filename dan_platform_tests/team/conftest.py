import json
import warnings
from datetime import timedelta
from unittest.mock import patch

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from dan_platform.config.servers import redis_of
from dan_platform.config.team import Team
from dan_platform.definitions import defs
from dan_platform.defs.partitions import key_of
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Spending
from dan_platform.evidence.corpus import clusters_are_current
from dan_platform.evidence.partitions import latest_partition
from dan_platform.stages.judging.labelling import label_due_turns
from dan_platform.stages.metrics.drift import refresh_drift
from dan_platform.stages.metrics.gate import decide_release
from dan_platform.stages.metrics.rates import refresh_rates
from dan_platform.stages.trials.planning import revise_plan
from dan_platform.stages.trials.running import run_due_trials
from dan_platform_tests.defs.conftest import unchecked  # noqa: F401
from dan_platform_tests.harness import Reports
from dan_platform_tests.stages.steps import refresh_corpus
from dan_platform_tests.team.servers import PASSWORDS, Redis


def days_ago(days):
    return today() - timedelta(days=days)


class Daemon:
    """Ticks the real sensors and schedules one at a time, on a study that is a month old."""

    def __init__(self, dan, instance):
        self.dan, self.instance = dan, instance
        stamp = dan.home / "study.json"
        stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"created": str(days_ago(30))}))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.repository = defs().get_repository_def()
        self._cursors, self._warehouse = {}, dan.study.warehouse

    @property
    def study(self):
        """With dan.yaml as it stands, and tables that are open already."""
        study = self.dan.study
        study.warehouse = self._warehouse
        return study

    def tick(self, name):
        given = {"instance": self.instance, "repository_def": self.repository}
        with dg.partition_loading_context(dynamic_partitions_store=self.instance):
            if self.repository.has_sensor_def(name):
                context = dg.build_sensor_context(cursor=self._cursors.get(name), **given)
                result = self.repository.get_sensor_def(name).evaluate_tick(context)
                self._cursors[name] = result.cursor
            else:
                with patch.object(dg.ScheduleEvaluationContext, "instance", self.instance):  # it wants one on disk
                    result = self.repository.get_schedule_def(name).evaluate_tick(dg.build_schedule_context(**given))
        assert "internal error" not in str(result.skip_message)
        return result.run_requests

    def due(self, name):
        return [request.partition_key for request in self.tick(name)]

    def record(self, version, day, status, tags=(), **options):
        tags = {"dagster/partition": key_of(Partition(version, day)), **dict(tags)}
        status = dg.DagsterRunStatus[status]
        return create_run_for_test(self.instance, job_name="measure_release", status=status, tags=tags, **options)

    def execute(self, job, request, assets=()):
        return self.repository.get_job(job).execute_in_process(
            request.run_config,
            self.instance,
            partition_key=request.partition_key,
            tags=request.tags,
            asset_selection=list(map(dg.AssetKey, assets)) or None,
            raise_on_error=False,
        )

    def plan(self, version, day, **options):
        study = self.study
        if not clusters_are_current(study, study.warehouse.snapshot()):
            refresh_corpus(self.dan)
        revise_plan(study, self.dan.vault, Partition(version, day), Reports(), **options)

    def call(self, version, day):
        study = self.study
        run_due_trials(study, self.dan.vault, Partition(version, day), Spending(study.settings.budget), Reports())

    def measure(self, version, day, **options):
        self.plan(version, day, **options)
        self.call(version, day)

    def judge(self, version, day):
        study = self.study
        label_due_turns(study, self.dan.vault, Partition(version, day), Spending(study.settings.budget), Reports())

    def decide(self, version):
        study = self.study
        self.judge(*latest_partition(study.warehouse.snapshot(), version))
        refresh_rates(study)
        refresh_drift(study)
        return decide_release(study, version)


@pytest.fixture(scope="session")
def history():
    """Making its databases takes longer than most of these tests."""
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("servers") / "redis").running() as server:
        yield server


@pytest.fixture
def team(redis_server, monkeypatch):
    """The settings of a team that has an empty Redis, and needs no PostgreSQL."""
    monkeypatch.setenv("DAN_REDIS_PASSWORD", PASSWORDS["DAN_REDIS_PASSWORD"])
    servers = {"postgres": "postgresql://dan@127.0.0.1:1/dan", "redis": redis_server.url}
    with redis_of(settings := Team(**servers, redis_password_env="DAN_REDIS_PASSWORD")) as client:
        client.flushdb()
    return settings


@pytest.fixture
def daemon(dan, history):
    for run_id in history.get_run_ids():
        history.run_storage.delete_run(run_id)
    for target in history.get_dynamic_partitions("model_version"):
        history.delete_dynamic_partition("model_version", target)
    return Daemon(dan, history)
