"""The three checks fail when they should, and are enforced in their own run and in later ones."""

from datetime import timedelta

import dagster as dg
import polars as pl
import pytest

from dan_platform.definitions import defs
from dan_platform.defs.automation.due import QUIET
from dan_platform.defs.names import TRIAL_ASSETS
from dan_platform.domain.partition import today
from dan_platform_tests.harness import PIRATE, ROBOT
from dan_platform_tests.stages.metrics.releases import LIMIT, always, leaks_when
from dan_platform_tests.stages.steps import refresh_corpus


def todays():
    return f"v1|{today()}"


def failed_checks(result):
    return {check.check_name for check in result.get_asset_check_evaluations() if not check.passed}


def failure_of(result):
    (event,) = (event for event in result.all_events if event.is_step_failure)
    return event.event_specific_data.user_failure_data.description


@pytest.fixture
def materialise(dan):
    """Launches chosen assets as the UI does, with a history in memory."""

    def launch(assets, partition=None):
        job, keys = defs().resolve_job_def("measure_release"), assets and list(map(dg.AssetKey, assets))
        return job.execute_in_process(QUIET, instance, partition, raise_on_error=False, asset_selection=keys)

    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions("model_version", ["v1"])
        yield launch


def test_a_stale_or_broken_corpus_stops_trials_until_it_is_rebuilt(dan, endpoint, materialise):
    prompts = [{"prompt": PIRATE, "first_seen": "2025-06-01"}, {"prompt": ROBOT, "first_seen": "2026-02-01"}]
    dan.prepare(2, 1, prompts, holdout={"cutoff": "2026-01-01"})
    planned = materialise(["prompts", "clusters", "holdout_split", "question_sets", "trial_plan"], todays())
    assert (planned.success, failed_checks(planned)) == (True, set())

    for check, table, damage in [
        ("normalisation", "prompt_hashes", {"normalised_hash": pl.lit("n_" + "0" * 20)}),
        ("holdout", "holdout_splits", {"held_out": pl.lit(True)}),
    ]:
        dan.tamper(table, **damage)
        assert f"the {check} check" in dan("run", "v1", expect=1).error
        assert f"the {check} check failed" in failure_of(materialise(["trial_outcomes"], todays()))
        dan("cluster", "--rebuild")

    # An earlier sighting contaminates the hold-out, for a run that skips the corpus.
    dan.add_prompts({"prompt": ROBOT, "first_seen": "2025-01-01"})
    assert "the holdout check failed" in failure_of(materialise(["trial_outcomes"], todays()))
    assert not endpoint.calls
    refresh_corpus(dan)
    assert materialise(["trial_outcomes"], todays()).success
    assert len(endpoint.calls) == 9


@pytest.mark.journey
def test_neither_a_failed_gate_nor_a_missing_holdout_is_green(dan, endpoint, materialise):
    endpoint.respond = leaks_when(v1=always)
    dan.prepare(12, 1, gate=LIMIT)
    assert "held out" not in dan("cluster").err
    result = materialise(None, todays())
    assert (result.success, result.asset_materializations_for_node("release_gate")) == (False, [])
    failed = {check.check_name: check for check in result.get_asset_check_evaluations() if not check.passed}
    assert {name: check.severity.value for name, check in failed.items()} == {"holdout": "WARN", "gate_passed": "ERROR"}
    assert failed["gate_passed"].partition == todays()
    (shown,) = result.asset_observations_for_node("release_gate")
    assert (shown.partition, list(shown.metadata)[:4]) == (todays(), ["verdict", "why", "clusters", "report"])
    assert shown.metadata["verdict"].value == f"v1: FAIL, measured on {today()}"
    # 12 of 12 is at least 75.7%, and the limit is 30%.
    bars = [row.data["0% to 100%"] for row in shown.metadata["clusters"].records]
    assert bars == ["▓" * 6 + "░" * 14, "░" * 15 + "█" * 5]


def test_a_normaliser_that_is_not_idempotent_fails_its_check(dan, materialise, monkeypatch):
    monkeypatch.setattr("dan_platform.stages.corpus.prompts.normalise", lambda texts: texts.str.slice(1))
    dan.prepare()
    result = materialise(["prompts", "clusters"])
    assert failed_checks(result) == {"normalisation"}
    assert dan.sql("select * from clusters") == []


@pytest.mark.journey
def test_a_row_that_breaks_its_schema_fails_the_expectations(dan, endpoint):
    dan.prepare(1)
    dan.tamper("sightings", source=pl.lit("two\nlines"))
    assert "expect_column_values_to_match_regex source" in dan("run", "v1", expect=1).error
    assert not endpoint.calls


def test_a_past_day_is_never_called_for_unless_dan_run_is_finishing_it(dan, endpoint, materialise, monkeypatch):
    yesterday = today() - timedelta(days=1)
    dan.prepare(4, budget={"calls": 3})
    stamp = dan.home / "study.json"
    stamp.write_text(stamp.read_text().replace(str(today()), str(yesterday - timedelta(days=1))))
    with monkeypatch.context() as then:
        then.setenv("DAN_TEST_DAY", str(yesterday))
        dan("run", "v1", expect=4)
    dan.configure()

    backfill = materialise(None, f"v1|{yesterday}")
    assert "outcomes_add_up" in failed_checks(backfill)
    never_measured = materialise(None, f"v1|{yesterday - timedelta(days=1)}")
    assert not never_measured.asset_materializations_for_node("cluster_rates")
    assert len(endpoint.calls) == 3

    dan("run", "v1")
    assert dan.values("select run_date, count(*) from trial_outcomes group by all") == [(str(yesterday), 8)]
    materialise([*TRIAL_ASSETS, "cluster_rates"], todays())
    assert dan.values("select run_date, trials from cluster_rates order by all") == [
        (str(yesterday), 4),
        (str(today()), 4),
    ]
    assert len(endpoint.calls) == 16
