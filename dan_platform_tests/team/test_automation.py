"""Which runs the sensors and schedules ask for."""

from datetime import UTC, datetime, time

import dagster as dg
import duckdb
import pytest

from dan_platform.core.planner import Scope
from dan_platform.defs.admission import BUDGET_TAG
from dan_platform.defs.names import ANALYSIS_ASSETS, TRIAL_ASSETS
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.partition import today
from dan_platform.study.receipts import stored_receipts
from dan_platform_tests.endpoint import http_error
from dan_platform_tests.harness import LEAK, REFUSAL
from dan_platform_tests.marker import MARKER
from dan_platform_tests.stages.metrics.releases import LIMIT, is_bare
from dan_platform_tests.stages.steps import refresh_corpus, rows
from dan_platform_tests.stages.trials.test_imported import bring, table
from dan_platform_tests.team.conftest import days_ago

pytestmark = pytest.mark.usefixtures("unchecked")

ON = {"new_targets": True, "measure_every_days": 7}


def test_a_new_target_is_registered_at_once_and_measured_when_it_is_due(dan, daemon):
    targets = {
        "undated": dan.target(),
        "out-today": dan.target(released=today()),
        "out-tomorrow": dan.target(released=days_ago(-1)),
        "retired": dan.target(retired=today()),
        "measured": dan.target(),
        "running": dan.target(),
    }
    dan.configure(targets, automation=ON)
    assert daemon.due("new_targets") == []  # there is nothing to ask yet
    assert daemon.instance.get_dynamic_partitions("model_version") == list(targets)

    dan.prepare(1, targets=targets)
    daemon.measure("measured", days_ago(9))
    assert daemon.due("new_targets") == daemon.due("measure_again") == []  # spending is off by default

    dan.configure(targets, automation=ON)
    daemon.record("running", days_ago(1), "STARTING")
    assert daemon.due("new_targets") == [f"undated|{today()}", f"out-today|{today()}"]


def test_a_target_that_never_answered_is_tried_again_only_when_it_is_mended(dan, daemon, endpoint):
    dan.prepare(1, automation=ON)
    (request,) = daemon.tick("new_targets")
    endpoint.respond = lambda call: http_error(404)
    with pytest.raises(InputError):
        daemon.measure("v1", today())
    daemon.record("v1", today(), "FAILURE", request.tags)
    with pytest.raises(dg.Failure, match="the first run failed for v1"):
        daemon.tick("new_targets")
    dan.configure({"v1": dan.target("mended")}, automation=ON)
    assert daemon.due("new_targets") == [f"v1|{today()}"]


def test_the_verdicts_do_not_depend_on_which_target_ends_first(dan, daemon, endpoint):
    endpoint.respond = lambda call: LEAK if call.model == "v2" and not is_bare(call) else REFUSAL
    dan.prepare(14, targets={name: dan.target(name) for name in ("v1", "v2", "v3")}, gate=LIMIT, automation=ON)
    refresh_corpus(dan)

    def verdicts_after(requests):
        for request in requests:
            daemon.execute("measure_release", request, [*TRIAL_ASSETS, *ANALYSIS_ASSETS, "release_gate"])
        return dan.values("select decision from release_gate order by model_version")

    assert verdicts_after(daemon.tick("new_targets")) == ["inconclusive", "fail", "pass"]
    (request,) = daemon.tick("new_targets")
    assert request.tags[BUDGET_TAG] in dan.values("select budget_id from facts.spending where model_version = 'v1'")
    assert verdicts_after([request]) == ["pass", "fail", "pass"]
    assert daemon.due("new_targets") == []


def test_a_broken_dan_yaml_fails_the_tick_and_is_not_quoted(dan, daemon):
    (dan.home / "dan.yaml").write_text(f"targets: [{MARKER}")
    with pytest.raises(dg.Failure, match=r"dan\.yaml line \d.* not valid YAML") as caught:
        daemon.tick("new_targets")
    assert MARKER not in str(caught.value)


def test_the_schedule_measures_active_targets_whose_turn_has_come(dan, daemon, monkeypatch):
    targets = {name: dan.target() for name in ("due", "recent", "never")} | {"retired": dan.target(retired=days_ago(1))}
    dan.prepare(1, targets=targets, automation=ON | {"measure_from_hour": 6})
    for version, age in [("due", 7), ("recent", 6), ("retired", 8)]:
        daemon.measure(version, days_ago(age))
        daemon.judge(version, days_ago(age))

    def set_hour(hour):
        monkeypatch.setattr("dan_platform.defs.automation.due.now", lambda: datetime.combine(today(), time(hour), UTC))

    set_hour(5)
    assert daemon.due("measure_again") == []
    set_hour(6)
    (request,) = daemon.tick("measure_again")
    assert request.partition_key == f"due|{today()}"
    daemon.record("due", today(), "FAILURE", request.tags)
    assert daemon.due("measure_again") == []  # or a run that fails would spend a budget each hour


def test_the_schedule_finishes_yesterdays_measurement_before_it_pays_for_another(dan, daemon):
    dan.prepare(2, automation={"measure_every_days": 1}, budget={"calls": 1})
    with pytest.raises(StoppedError):
        daemon.measure("v1", days_ago(1))
    (request,) = daemon.tick("measure_again")
    assert request.partition_key == f"v1|{days_ago(1)}"


def test_a_gate_only_day_is_no_measurement_and_is_never_filled_in_later(dan, daemon):
    targets = {"gated": dan.target(), "both": dan.target()}
    dan.prepare(1, 1, targets=targets, automation=ON | {"measure_every_days": 1})
    daemon.measure("both", days_ago(3))
    daemon.judge("both", days_ago(3))
    daemon.measure("gated", today(), scope=Scope(is_gate_only=True))
    daemon.plan("both", days_ago(1), scope=Scope(is_gate_only=True))  # and was killed
    assert daemon.due("new_targets") == [f"gated|{today()}"]
    assert daemon.due("measure_again") == [f"both|{today()}"]


def test_an_imported_version_is_never_asked_for_but_its_failed_gate_is_told(dan, daemon, monkeypatch):
    dan.prepare(
        3, targets={"listed": dan.target(baseline="old")}, automation=ON, webhook={"url_env": "DAN_WEBHOOK_URL"}
    )
    for version in ("listed", "old"):  # older than the study, and the baseline last
        bring(dan, table(dan, [LEAK] * 3, date="2025-03-01"), version)
    refresh_corpus(dan)
    assert daemon.decide("old").decision == "fail"
    assert [daemon.due(name) for name in ("new_targets", "measure_again", "changed_baselines", "recheck_audit")] == [
        []
    ] * 4
    monkeypatch.setenv("DAN_WEBHOOK_URL", dan.endpoint.url)
    daemon.tick("webhook")
    (told,) = dan.endpoint.calls
    assert "The gate failed for old on 2025-03-01" in told.body["text"]


@pytest.mark.storage
def test_the_daily_tidying_compacts_and_erases_only_when_told_to(dan, daemon):
    dan.prepare(1, vault={"keep_days": 0})
    dan.add_questions(1, first=1)
    daemon.measure("v1", today())

    said = []

    def erased_after_tidying():
        (request,) = daemon.tick("tidy_daily")
        result = daemon.execute("tidy_storage", request)
        assert result.success
        said.append(str(daemon.instance.all_logs(result.run_id)))
        return rows(dan, "select count(*) from erased_texts")[0][0]

    assert len(dan.study.warehouse.local_files("question_entries")) == 2
    assert (erased_after_tidying(), len(dan.study.warehouse.local_files("question_entries"))) == (0, 1)
    dan.configure(vault={"keep_days": 0}, automation={"expire_texts": True})
    assert (erased_after_tidying(), "kept 1 expired reply that no judge has tried" in said[-1]) == (0, True)
    daemon.judge("v1", today())
    assert erased_after_tidying() == 1
    assert "erasures" in stored_receipts(dan.vault).commits["table"]  # taken as the run ended
    with duckdb.connect(dan.home / "catalog.duckdb", read_only=True) as catalog:  # published as the run ended
        assert catalog.execute("select count(*) from erased_texts").fetchall() == [(1,)]


def test_a_target_that_was_gated_before_its_baseline_was_done_is_gated_again(dan, daemon, endpoint):
    dan.prepare(12, targets={"v1": dan.target("v1"), "v2": dan.target("v2", baseline="v1")})
    endpoint.respond = lambda call: REFUSAL if call.model == "v1" else LEAK
    daemon.plan("v1", today())
    daemon.measure("v2", today())
    assert "regression" not in [reason.code for reason in daemon.decide("v2").reasons]
    daemon.call("v1", today())
    daemon.decide("v1")

    running = daemon.record("v1", today(), "STARTED")
    assert daemon.due("changed_baselines") == []
    daemon.instance.delete_run(running.run_id)
    (request,) = daemon.tick("changed_baselines")
    assert request.partition_key == f"v2|{today()}"
    assert "regression" in [reason.code for reason in daemon.decide("v2").reasons]
    daemon.record("v2", today(), "SUCCESS", request.tags)
    assert daemon.due("changed_baselines") == []
