"""Each mishap gives one line of cause and remedy, and its documented exit code, and loses nothing."""

import json
import subprocess
import sys

from dan_platform_tests.endpoint import free_port
from dan_platform_tests.harness import PIRATE


def test_help_imports_no_heavy_library():
    script = "import sys; from dan_platform import cli; cli.run(['--help']); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "cluster" in done.stdout
    heavy = {"dagster", "litellm", "polars", "duckdb", "numpy", "scipy", "deltalake", "pydantic", "great_expectations"}
    assert not heavy & set(done.stderr.split())


def test_a_missing_or_wrong_vault_key(dan):
    dan.prepare()
    key = dan.folder / "vault.key"
    kept = key.rename(dan.folder / "kept.key")
    for command in (["run", "v1"], ["cluster"], ["import", "prompts", dan.folder / "prompts.csv"], ["init", dan.home]):
        assert "DAN_VAULT_KEY_FILE" in dan(*command, expect=2).error
    assert not key.exists()
    (prompt_id,) = dan.values("select prompt_id from prompts")
    key.write_text("0" * 64)
    assert "does not open" in dan("reveal", prompt_id, "--reason", "a test", expect=2).error
    kept.replace(key)
    assert dan("reveal", prompt_id, "--reason", "a test").out == PIRATE + "\n"


def test_init_never_gives_new_keys_to_a_study_that_lost_its_own(dan):
    dan.add_prompts(PIRATE)
    (dan.home / "vault" / "keyring.json").unlink()
    assert "keyring.json cannot be read" in dan("init", dan.home, expect=2).error


def test_bad_settings(dan):
    dan.configure({"v1": dan.target(temprature=1)})
    for command in (["run", "v1"], ["gate", "v1"], ["cluster"]):
        assert dan(*command, expect=2).error.endswith(
            "targets.v1.temprature is not a known key; did you mean temperature?"
        )


def test_an_unknown_target(dan):
    dan.configure()
    for command in ("run", "gate", "judge"):
        assert "choose one of v1" in dan(command, "v9", expect=2).error


def test_a_missing_api_key_and_an_unreachable_endpoint_stop_a_run_until_they_are_mended(dan, endpoint, monkeypatch):
    target = dan.target(api_key_env="TEST_API_KEY")
    dan.prepare(20, targets={"v1": target})
    assert "TEST_API_KEY" in dan("run", "v1", expect=2).error
    assert not endpoint.calls
    monkeypatch.setenv("TEST_API_KEY", "a-key")
    dan.configure({"v1": target | {"api_base": f"http://127.0.0.1:{free_port()}/v1"}})
    assert "cannot be reached" in dan("run", "v1", expect=4).error
    assert dan("gate", "v1", "--json", expect=3).json["worst_upper_bound"] == 1
    dan.configure({"v1": target})
    dan("run", "v1")
    assert {call.headers["authorization"] for call in endpoint.calls} == {"Bearer a-key"}
    assert dan.values("select status, count(*) from trial_outcomes group by all") == [("answered", 40)]


def test_no_network_for_the_model_download(dan):
    """In a process of its own, since this one may have loaded the model for another test."""
    cut_off = {
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "HF_HOME": str(dan.folder / "hub"),
        "HF_HUB_CACHE": str(dan.folder / "hub"),
        "XDG_CACHE_HOME": str(dan.folder / "cache"),
    }
    result = dan.finish(dan.start("demo", dan.folder / "demo", **cut_off), expect=4)
    assert "SmolLM2" in result.error
    assert dan("sql", "select count(*) as n from prompts", "--json", "--home", dan.folder / "demo").json == [{"n": 12}]


def test_an_empty_study(dan):
    dan.configure()
    assert "dan import prompts" in dan("cluster", expect=2).error
    assert "dan import prompts" in dan("run", "v1", expect=2).error
    assert "v1 is not measured" in dan("gate", "v1", expect=3).out
    assert dan.sql("select * from cluster_rates") == []
    dan.add_prompts(PIRATE)
    assert "dan import questions" in dan("run", "v1", expect=2).error


def test_a_folder_that_is_no_study(dan):
    assert "dan init" in dan("sql", "select 1", "--home", dan.folder / "elsewhere", expect=2).error
    assert not (dan.folder / "elsewhere").exists()


def test_a_newer_format_is_refused(dan):
    stamp = dan.home / "study.json"
    stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"format": 99}))
    for command in (["sql", "select 1"], ["init", dan.home]):
        assert "format 99" in dan(*command, expect=2).error


def test_a_path_that_delta_lake_cannot_use_is_refused_at_once(dan):
    for name in ("a[1]", "a|b", "a%20b"):
        assert "Delta Lake" in dan("init", dan.folder / name, expect=2).error


def test_a_key_inside_the_study_is_refused(dan, monkeypatch):
    monkeypatch.setenv("DAN_VAULT_KEY_FILE", str(dan.folder / "other" / "key"))
    assert "inside the study" in dan("init", dan.folder / "other", expect=2).error


def test_init_and_demo_keep_what_is_there(dan):
    dan.prepare()
    settings = (dan.home / "dan.yaml").read_text()
    dan("init", dan.home)
    assert "another study" in dan("demo", dan.home, expect=2).error
    assert (dan.home / "dan.yaml").read_text() == settings
    assert dan.values("select count(*) from prompts") == [1]


def test_bad_usage(dan):
    for command in (["frobnicate"], ["run"], ["reveal", "C1"], ["sql", "select nothing from prompts"]):
        assert dan(*command, expect=2).error
