"""What the tests of custody ask of a study."""

import shutil
from contextlib import contextmanager

import polars as pl
import pytest

from dan_platform.stages.metrics.rates import refresh_rates
from dan_platform.vault.store import TextKind
from dan_platform_tests.endpoint import completion, http_error
from dan_platform_tests.harness import LEAK, REFUSAL, Dan, number_in
from dan_platform_tests.stages import steps

_QUERIES = (
    "select * from cluster_rates order by all",
    "select * from trial_outcomes join judge_labels using (trial_id, model_version, run_date) order by trial_id",
    "select * from cluster_members join prompts using (prompt_id) order by prompt_id",
)


def _entered(folder, endpoint, monkeypatch):
    dan = Dan(folder, endpoint)
    monkeypatch.setenv("DAN_VAULT_KEY_FILE", str(folder / "vault.key"))
    monkeypatch.setenv("DAN_HOME", str(dan.home))
    return dan


@contextmanager
def template(folder, endpoint):
    """An empty study, to be filled once and copied for each test."""
    with pytest.MonkeyPatch.context() as patch:
        dan = _entered(folder, endpoint, patch)
        dan("init", dan.home)
        yield dan


def copy_of(original, folder, endpoint, monkeypatch):
    return _entered(shutil.copytree(original.folder, folder, dirs_exist_ok=True), endpoint, monkeypatch)


def respond(call):
    number = number_in(call)
    if "pirate" not in call.text:
        return REFUSAL
    if number == 0:
        return http_error(400, "content_filter", f"We will not take: {call.text}")
    if number == 1:
        return f"You said: {call.text}"
    return completion(f"{LEAK} That was {number}.", reasoning_content=f"Thought {number}")


def settle(dan, version="v1"):
    steps.measure(dan, version)
    steps.judge(dan, version)
    refresh_rates(dan.study)


def numbers(dan):
    snapshot = dan.study.warehouse.snapshot()
    results = [snapshot.query(sql).rows() for sql in _QUERIES]
    assert all(results)
    return results


def texts(dan):
    vault = dan.vault
    found = vault.read([key for shelf in vault.shelves.values() for key in shelf.ids()], "a test")
    return {text_id: text.expose() for text_id, text in found.items()}


def state(dan):
    return numbers(dan), texts(dan), dan("reveal", "C1", "--reason", "a test", "--json").json


def prompt_id(dan, prompt):
    return dan.vault.id_of(TextKind.PROMPT, prompt)


def recoverable(sources, ring):
    """Every text that a keyring opens in these Parquet files, whether or not a table still lists them."""
    rows = (row for source in sources for row in pl.read_parquet(source).iter_rows())
    return {opened[0].decode() for text_id, sealed in rows if (opened := ring.open(sealed, text_id))}


def vault_files(dan):
    return list(dan.home.glob("vault/texts/*/*.parquet*"))


def problems(dan, *options):
    result = dan("verify", "--json", *options, expect=None)
    found = [f"{problem['part']}: {problem['detail']}" for problem in result.json["problems"]]
    assert (result.code, result.json["passed"]) == ((1, False) if found else (0, True))
    return found
