"""`dan ui` in a real browser."""

import re
import socket
from contextlib import suppress

import dagster as dg
import pytest
from playwright.sync_api import TimeoutError as PageTimeout
from playwright.sync_api import expect

from dan_platform.defs.instance import open_instance
from dan_platform.domain.partition import today
from dan_platform_tests.browser import open_page
from dan_platform_tests.endpoint import completion, free_port, http_error
from dan_platform_tests.harness import PIRATE
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.metrics.releases import LIMIT, always, leaks_when
from dan_platform_tests.team.servers import wait_until

pytestmark = pytest.mark.journey


def shown(scope, text):
    return scope.get_by_text(text, exact=True).filter(visible=True).first


def launch(page, *model_versions):
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog").filter(has_text="Launch runs to")
    dialog.get_by_role("button", name="Latest").click()
    dialog.get_by_role("img", name="expand_more").first.click(force=True)
    for name in model_versions:
        page.locator("label").filter(has_text=name).click()
    dialog.get_by_text("Launch runs to").click()
    dialog.get_by_role("button", name="Launch").click()
    dialog.wait_for(state="hidden")


def expect_colours(page, url, **wanted):
    """The dot beside each version in a list of partitions."""
    page.goto(url)
    for name, colour in wanted.items():
        dot = page.locator(f'[data-tooltip="{name}"] + div').first
        expect(dot).to_have_attribute("style", re.compile(rf"accent-{colour}\b"), timeout=90_000)


def wait_for_runs(page, instance, count):
    """The runs of versions that the UI launched, once so many have ended. An open page would poll all the while."""

    def ended():
        runs = instance.get_runs(dg.RunsFilter(job_name="__ASSET_JOB"))
        return [run for run in runs if run.is_finished and "dagster/partition" in run.tags]

    page.goto("about:blank")
    wait_until(lambda: len(ended()) == count, 300)
    return ended()


@pytest.mark.long
@pytest.mark.browser
def test_only_a_pass_is_green_and_an_outage_holds_up_no_other_version(dan, endpoint, chromium, monkeypatch):
    is_down, usual = True, leaks_when(leaky=always)

    def respond(call):
        if call.model == "broken" and is_down:
            return http_error(401)
        return completion(None) if call.model == "blank" else usual(call)

    endpoint.respond = respond
    targets = {name: dan.target(name) for name in ("leaky", "blank", "clean", "healthy", "broken")}
    dan.prepare(12, 1, [f"{MARKER} {PIRATE}"], targets=targets, gate=LIMIT)
    monkeypatch.setattr("dan_platform.defs.jobs.data_checks", lambda *_: [])  # the runs that the UI launches have them
    for name in ("leaky", "blank", "clean"):
        dan("run", name)
    port = free_port()
    site, server = f"http://127.0.0.1:{port}", dan.start("ui", "--port", port)
    gate = f"{site}/assets/release_gate?view=partitions"
    try:
        graph = re.search(r"http\S+", server.stdout.readline())[0]
        assert "cannot be used" in dan("ui", "--port", port, expect=2).error
        with open_page(chromium) as page, open_instance(dan.study) as instance:
            expect_colours(page, gate, leaky="red", blank="red", clean="green", healthy="gray", broken="gray")
            page.goto(f"{site}/assets/release_gate?view=checks")
            shown(page, "Execution history").wait_for()
            page.get_by_text("Partitions", exact=True).last.click()
            page.get_by_text("Failed (2)").wait_for()
            page.get_by_text("Passed (1)").wait_for()
            page.goto(f"{site}/assets/prompts?view=checks&checkDetail=normalisation")
            shown(page, "Succeeded").wait_for()
            page.goto(f"{site}/assets/cluster_rates")
            assert shown(page, f"clean on {today()}").bounding_box()["y"] < shown(page, "C1").bounding_box()["y"] < 900

            page.goto(graph)
            for asset in ("prompts", "clusters", "trial_outcomes", "judge_labels", "drift_metrics"):
                shown(page, asset).wait_for()
            launch(page, "healthy", "broken")
            (failed,) = (run for run in wait_for_runs(page, instance, 2) if run.is_failure)
            expect_colours(page, gate, healthy="green", broken="red")

            is_down = False
            page.goto(f"{site}/runs/{failed.run_id}")
            page.get_by_role("button", name="Re-execute").first.click()
            with suppress(PageTimeout):  # it asks only once the backfill has ended
                page.get_by_role("button", name="Confirm").click(timeout=20_000)
            page.wait_for_url(lambda url: failed.run_id not in url)
            wait_for_runs(page, instance, 3)
            expect_colours(page, gate, healthy="green", broken="green", leaky="red")
    finally:
        server.terminate()
        printed = dan.finish(server).err

    assert "DEBUG" not in printed
    assert files_holding(dan.home) == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
