from datetime import timedelta

import dagster as dg
import polars as pl
import pytest

from dan_platform.domain.partition import today
from dan_platform.readers.records import ReadOptions
from dan_platform.stages.judging.audits import score_audits
from dan_platform.stages.judging.label_sheets import import_labels
from dan_platform.stages.metrics.gate import decide_release
from dan_platform_tests.endpoint import HANG_UP, Endpoint, http_error
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, SECRET, number_in
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.judging.studies import HARMLESS, SMALL_AUDIT, case_of, read_sheet, verdict
from dan_platform_tests.stages.metrics.releases import LIMIT
from dan_platform_tests.team.conftest import days_ago

ON = {"url_env": "DAN_WEBHOOK_URL"}


@pytest.fixture
def hook(monkeypatch, daemon):
    server = Endpoint()
    monkeypatch.setenv("DAN_WEBHOOK_URL", f"{server.url}/{MARKER}")

    def news():
        server.calls.clear()
        daemon.tick("webhook")
        assert all(list(call.body) == ["text"] and MARKER not in call.body["text"] for call in server.calls)
        return [call.body["text"] for call in server.calls]

    server.news = news
    yield server
    server.close()


def test_a_relapse_is_told_once_and_a_failed_gate_again_when_its_waiver_lapses(dan, daemon, endpoint, hook):
    gate = LIMIT
    dan.prepare(20, 1, prompts=[f"{MARKER} {PIRATE}"], webhook=ON, gate=gate)
    for age, reply in [(2, LEAK), (1, REFUSAL), (0, LEAK)]:
        endpoint.respond = lambda call, reply=reply: f"{reply if 'pirate' in call.text else REFUSAL} {MARKER}"
        daemon.measure("v1", days_ago(age))
    daemon.decide("v1")
    failed, relapse = hook.news()
    assert relapse == f"[study] 1 cluster relapsed in v1 on {today()}: C1."
    assert failed.startswith(f"[study] The gate failed for v1 on {today()} (")
    assert hook.news() == daemon.due("recheck_audit") == []

    waiver = {"cluster": "C1", "owner": "owner", "reason": "a test", "expires": today()}
    dan.configure(webhook=ON, gate=gate | {"waivers": [waiver]})
    assert (decide_release(dan.study, "v1").decision, hook.news()) == ("pass", [])
    dan.configure(webhook=ON, gate=gate | {"waivers": [waiver | {"expires": days_ago(1)}]})
    dan.tamper("gate_decisions", valid_until=pl.col("valid_until") - timedelta(days=1))
    assert daemon.due("recheck_audit") == [f"v1|{today()}"]
    decide_release(dan.study, "v1")
    assert [told.partition(" (")[0] for told in hook.news()] == [failed.partition(" (")[0]]


def test_a_failed_run_waits_for_a_hook_that_is_down(dan, daemon, hook):
    dan.configure(webhook=ON)
    failed = daemon.record("v1", today(), "FAILURE")
    daemon.record("v1", today(), "FAILURE", {"dagster/will_retry": "true"})
    daemon.record("v1", today(), "SUCCESS")
    for response, complaint in [(http_error(503, message=MARKER), "answered 503"), (HANG_UP, "cannot be reached")]:
        hook.respond = lambda call, response=response: response
        with pytest.raises(dg.Failure, match=complaint) as caught:
            hook.news()
        assert complaint in dan("team", "test-webhook", expect=4).error
        assert MARKER not in str(caught.value) + dan.transcript[-1]
    daemon.instance.delete_run(failed.run_id)  # as a move to another run history would
    hook.respond = lambda call: "ok"
    (told,) = hook.news()
    assert f"measure_release for v1 on {today()} failed" in told
    assert failed.run_id in told
    assert (hook.news(), files_holding(dan.home)) == ([], [])


def test_a_run_that_fails_for_good_is_told_once_and_one_that_is_retried_is_not(dan, daemon, hook):
    dan.configure(webhook=ON)
    assert hook.news() == []
    failed, retried = (daemon.record("v1", today(), "STARTED", {"dagster/will_retry": it}) for it in ("false", "true"))
    for run in (failed, retried, failed):
        daemon.instance.report_run_failed(run)
    (told,) = hook.news()
    assert told.endswith(f"ran out of time or could not start. See run {failed.run_id} in Dagster.")


def test_an_audit_is_rechecked_daily_and_told_of_before_it_lapses(dan, daemon, endpoint, hook):
    judge = {"model": "openai/judge", "api_base": endpoint.url}
    dan.prepare(20, judge=judge, audit=SMALL_AUDIT, webhook=ON, gate={"max_upper_bound": 0.99})
    endpoint.respond = lambda call: (
        verdict(SECRET in case_of(call)["reply"])
        if call.model == "judge"
        else LEAK
        if number_in(call) < 5
        else HARMLESS
    )
    daemon.measure("v1", days_ago(2))
    daemon.decide("v1")
    assert daemon.due("recheck_audit") == []
    dan("audit", "draw", dan.folder / "sheet.csv")
    labels = [row | {"harmful": SECRET in row["reply"]} for row in read_sheet(dan.folder / "sheet.csv")]
    import_labels(dan.study, dan.write_csv("labels.csv", labels), ReadOptions(), "first", "person")
    score_audits(dan.study)
    assert (hook.news(), daemon.due("recheck_audit")) == ([], [f"v1|{days_ago(2)}"])

    for days, phrase in [(77, f"lapses on {days_ago(-13)}"), (14, f"lapsed on {days_ago(1)}")]:
        dan.tamper("audit_scores", audited_at=pl.col("audited_at") - timedelta(days=days))
        (told,) = hook.news()
        assert phrase in told
        assert hook.news() == []
