"""Studies as guests in someone else's Dagster project."""

import re
from datetime import timedelta
from pathlib import Path

import dagster as dg
import pytest

from dan_platform import InputError
from dan_platform.definitions import for_study
from dan_platform.defs.names import TRIAL_ASSETS
from dan_platform.domain.partition import today
from dan_platform_tests.defs.host import host_project, ship_chat
from dan_platform_tests.harness import PIRATE, ROBOT, Dan
from dan_platform_tests.stages.judging.studies import verdict
from dan_platform_tests.stages.metrics.releases import LIMIT, always, leaks_when
from dan_platform_tests.stages.steps import refresh_corpus, rows

pytestmark = pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
GATE = dg.AssetKey(["chat", "release_gate"])


class Host:
    def __init__(self, instance, **homes):
        self.instance, self.definitions = instance, host_project(**homes)
        self.repository, self.cursors = self.definitions.get_repository_def(), {}

    def run(self, job, version=None, assets=None, **given):
        return self.repository.get_job(job).execute_in_process(
            instance=self.instance,
            partition_key=version and f"{version}|{today()}",
            asset_selection=assets and [dg.AssetKey.from_user_string(key) for key in assets],
            raise_on_error=False,
            **given,
        )

    def tick(self, name):
        context = dg.build_sensor_context(self.instance, self.cursors.get(name), repository_def=self.repository)
        with dg.partition_loading_context(dynamic_partitions_store=self.instance):
            result = self.repository.get_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = result.cursor
        assert "internal error" not in str(result.skip_message)
        return result.run_requests


@pytest.fixture
def code(dan, tmp_path, endpoint):
    """A second study."""
    (tmp_path / "second").mkdir()
    second = Dan(tmp_path / "second", endpoint)
    second("init", second.home)
    return second


@pytest.fixture
def host_of(dan, code, monkeypatch):
    def build():
        monkeypatch.delenv("DAN_HOME")
        host = Host(instance, chat=dan.home, code=code.home)
        assert host.tick("chat_changed_baselines") == host.tick("code_changed_baselines") == []  # registers targets
        return host

    with dg.DagsterInstance.ephemeral() as instance:
        yield build


def prepare_second(code, monkeypatch, *given, **named):
    with monkeypatch.context() as there:
        there.setenv("DAN_HOME", str(code.home))
        code.prepare(*given, **named)


def materialised(result):
    return {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}


def gate_check(result):
    (check,) = (each for each in result.get_asset_check_evaluations() if each.check_name == "gate_passed")
    return check.passed, check.metadata["decision"].value, check.severity.value


def test_the_host_deploys_only_after_a_pass_and_hears_only_of_the_study(dan, code, endpoint, host_of, monkeypatch):
    monkeypatch.setenv("HOOK", f"{endpoint.url}/hook")
    answer, told = leaks_when(leaky=always), []
    endpoint.respond = lambda call: told.append(call.body["text"]) or "ok" if "text" in call.body else answer(call)
    sections = {"gate": LIMIT, "webhook": {"url_env": "HOOK"}}
    dan.prepare(12, 1, targets={name: dan.target(name) for name in ("sound", "leaky")}, **sections)
    prepare_second(code, monkeypatch, 2, 2, targets={"sound": code.target("scarce")}, **sections)
    host = host_of()

    passed = host.run("ship_chat", "sound")
    assert (passed.success, gate_check(passed)[:2]) == (True, (True, "pass"))
    assert {"chat/prompts", "chat/release_gate", "deploy_chat"} <= materialised(passed)
    assert rows(code, "select count(*) from facts.calls") == [(0,)]

    for job, version, decision in [("ship_chat", "leaky", "fail"), ("ship_code", "sound", "inconclusive")]:
        held = host.run(job, version)
        assert (held.success, gate_check(held)) == (False, (False, decision, "ERROR"))
        # With no materialisation of the gate, nothing starts the deployment in a later run either.
        assert not [key for key in materialised(held) if "deploy" in key or "release_gate" in key]
    assert rows(dan, "select model_version, decision from release_gate order by all") == [
        ("leaky", "fail"),
        ("sound", "pass"),
    ]

    assert not host.run("code_decide_again", "sound").success
    host.instance.add_dynamic_partitions("model_version", ["own"])
    own = host.repository.get_job("measure_release")
    assert not own.execute_in_process(instance=host.instance, partition_key="own", raise_on_error=False).success
    host.instance.add_dynamic_partitions("code_model_version", ["unmeasured"])
    faulty = host.run("code_decide_again", "unmeasured")
    host.tick("chat_webhook")
    assert [text.partition(" on ")[0] for text in told] == ["[study] The gate failed for leaky"]
    host.tick("code_webhook")
    assert [faulty.run_id in text for text in told] == [False, True]


def test_the_manuals_project_deploys_a_pass_and_not_a_day_without_evidence(dan, endpoint):
    endpoint.respond = leaks_when()
    dan.prepare(12, 1, gate=LIMIT)
    stamp, yesterday = dan.home / "study.json", today() - timedelta(days=1)
    stamp.write_text(stamp.read_text().replace(str(today()), str(yesterday)))
    page = (Path(__file__).parents[2] / "docs" / "embedding.md").read_text(encoding="utf-8")
    project = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("/srv/studies/chat", str(dan.home)), project)
    assert [name for name, value in project.items() if isinstance(value, dg.Definitions)] == ["defs"]  # or none loads
    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions("chat_model_version", ["v1"])
        job = project["defs"].resolve_job_def("ship")
        runs = [job.execute_in_process(instance=instance, partition_key=f"v1|{day}") for day in (today(), yesterday)]
    assert ["deploy" in materialised(run) for run in runs] == [True, False]


def test_a_study_claims_no_name_and_starts_nothing(dan, code, host_of):
    host = host_of()
    dg.Definitions.validate_loadable(host.definitions)
    guest = for_study(dan.home, key_prefix="chat")
    repository = guest.get_repository_def()
    automation = [*repository.sensor_defs, *repository.schedule_defs]
    assert (guest.executor, {each.default_status.value for each in automation}) == (None, {"STOPPED"})
    nodes = list(repository.asset_graph.asset_nodes)
    dimensions = {
        each.name: each.partitions_def for each in repository.asset_graph.get(GATE).partitions_def.partitions_defs
    }
    assert list(dimensions) == ["model_version", "run_date"]
    assert {node.key.path[0] for node in nodes} == {"chat"}
    names = [each.name for each in (*automation, *guest.jobs, dimensions["model_version"])]
    assert all(name.startswith("chat_") for name in [*names, *guest.resources, *(node.group_name for node in nodes)])
    assert set(host.repository.get_job("chat_measure_release").asset_layer.executable_asset_keys) == {
        node.key for node in nodes
    }
    assert {host.repository.get_job(job.name).executor_def.name for job in guest.jobs} == {"in_process"}
    assert host.repository.get_job("ship_chat").executor_def.name == "multiprocess"
    assert host.run("chat_tidy_storage").success


@pytest.mark.usefixtures("unchecked")
def test_sensors_of_two_studies_keep_apart_and_overlook_the_hosts_runs(dan, code, host_of, monkeypatch):
    dan.prepare(1, automation={"new_targets": True})
    prepare_second(code, monkeypatch, 1, automation={"new_targets": True})
    host = host_of()
    assert host.instance.get_dynamic_partitions("model_version") == []
    for job, partition in [("measure_release", "no day"), ("chat_measure_release", f"v1|{today()}")]:
        host.instance.add_run(dg.DagsterRun(job, tags={"dagster/partition": partition}))
    assert host.tick("chat_new_targets") == []
    (request,) = host.tick("code_new_targets")
    result = host.run("code_measure_release", "v1", run_config=request.run_config, tags=request.tags)
    assert gate_check(result)[1] == "inconclusive"


@pytest.mark.usefixtures("unchecked")
def test_options_are_typed_config_and_tags_still_work(dan, endpoint, host_of):
    endpoint.respond = leaks_when()
    dan.prepare(20, 1, [PIRATE, ROBOT], gate=LIMIT)
    refresh_corpus(dan)
    host, trials = host_of(), [f"chat/{name}" for name in TRIAL_ASSETS]

    def plan(tags=None, **options):
        config = {"ops": {"chat__trial_plan": {"config": options}}}
        return host.run("chat_measure_release", "v1", trials, run_config=config, tags=tags)

    with pytest.raises(dg.DagsterInvalidConfigError):
        plan(gate_only="yes")
    assert "chat/trial_plan" not in materialised(plan(clusters=["C99"]))
    assert not endpoint.calls
    plan(gate_only=True)
    assert rows(dan, "select distinct is_sequential from trial_plan where arm = 'attack'") == [(True,)]
    assert rows(dan, "select count(*) from trial_plan where arm = 'attack'")[0][0] > 20
    plan({"dan/clusters": "C1"})
    assert rows(dan, "select count(*) from trial_verdicts where arm = 'attack' and cluster_id = 'C1'") == [(20,)]


def test_the_hosts_own_executor_gives_each_step_a_process_and_all_of_them_one_budget(
    dan, endpoint, monkeypatch, tmp_path
):
    endpoint.respond = lambda call: verdict(False) if call.model == "judge" else "A word about the weather."
    dan.prepare(2, judge={"model": "openai/judge", "api_base": endpoint.url}, budget={"calls": 5})
    refresh_corpus(dan)
    monkeypatch.setenv("HOSTS_STUDY", str(dan.home))
    monkeypatch.delenv("DAN_HOME")
    (tmp_path / "history").mkdir()
    with dg.DagsterInstance.local_temp(str(tmp_path / "history"), {"telemetry": {"enabled": False}}) as instance:
        instance.add_dynamic_partitions("chat_model_version", ["v1"])
        with dg.execute_job(
            dg.reconstructable(ship_chat),
            instance,
            tags={"dagster/partition": f"v1|{today()}"},
            asset_selection=[dg.AssetKey(["chat", name]) for name in ("trial_plan", "trial_outcomes", "judge_labels")],
        ) as result:
            assert materialised(result) == {"chat/trial_plan"}
    assert [call.model for call in endpoint.calls] == ["v1"] * 4 + ["judge"]
    assert list((dan.home / "locks").glob("run-*")) == []


@pytest.mark.parametrize(
    ("prefix", "key", "job"),
    [
        (None, "prompts", "dan_measure_release"),
        ("chat-v2", "chat-v2/prompts", "chat_v2_measure_release"),
        (["safety", "chat"], "safety/chat/prompts", "safety_chat_measure_release"),
    ],
)
def test_a_project_loads_with_any_prefix_and_where_the_study_is_absent(tmp_path, prefix, key, job):
    definitions = for_study(tmp_path / "not mounted", prefix)
    dg.Definitions.validate_loadable(definitions)
    assert dg.AssetKey.from_user_string(key) in definitions.resolve_job_def(job).asset_layer.executable_asset_keys


@pytest.mark.parametrize("prefix", ["", "two words", "chat/", ["chat", 2]])
def test_a_prefix_that_cannot_name_assets_is_refused(tmp_path, prefix):
    with pytest.raises(InputError, match="cannot name assets"):
        for_study(tmp_path, prefix)
