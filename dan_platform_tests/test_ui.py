"""`dan ui` in a real browser."""

import re
import socket

import pytest

from dan_platform_tests.browser import open_page
from dan_platform_tests.endpoint import free_port
from dan_platform_tests.harness import PIRATE
from dan_platform_tests.marker import MARKER, files_holding

pytestmark = pytest.mark.journey


def shown(scope, text):
    return scope.get_by_text(text, exact=True).filter(visible=True).first


def launch(page, model_version):
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog").filter(has_text="Launch runs to")
    dialog.get_by_role("button", name="Latest").click()
    dialog.get_by_role("img", name="expand_more").first.click(force=True)
    page.locator("label").filter(has_text=model_version).click()
    dialog.get_by_text("Launch runs to").click()
    dialog.get_by_role("button", name="Launch").click()
    dialog.wait_for(state="hidden")


@pytest.mark.browser
def test_the_ui_shows_the_commands_run_and_launches_a_partition(dan, chromium):
    targets = {"v1": dan.target("v1"), "v2": dan.target("v2", baseline="v1")}
    dan.prepare(3, 1, [f"{MARKER} {PIRATE}"], targets=targets)
    dan("run", "v1")
    port = free_port()
    site, server = f"http://127.0.0.1:{port}", dan.start("ui", "--port", port)
    try:
        graph = re.search(r"http\S+", server.stdout.readline())[0]
        assert "cannot be used" in dan("ui", "--port", port, expect=2).error
        with open_page(chromium) as page:
            page.goto(f"{site}/assets/prompts?view=checks&checkDetail=normalisation")
            shown(page, "Succeeded").wait_for()
            page.goto(f"{site}/assets/cluster_rates?view=partitions")
            shown(page, "v2").wait_for()

            page.goto(graph)
            for asset in ("prompts", "clusters", "trial_outcomes", "judge_labels", "drift_metrics"):
                shown(page, asset).wait_for()
            launch(page, "v2")
            page.goto(f"{site}/runs")
            page.get_by_text("Success", exact=True).nth(1).wait_for(timeout=240_000)
            shown(page, "gate: inconclusive").wait_for()
            page.goto(f"{site}/assets/release_gate")
            verdict = page.get_by_text("v2: INCONCLUSIVE, measured on")
            assert verdict.bounding_box()["y"] < shown(page, "effect").bounding_box()["y"] < 900
    finally:
        server.terminate()
        printed = dan.finish(server).err

    assert dan.values("select model_version, comparison from drift_metrics") == [("v2", "compared")]
    assert "DEBUG" not in printed
    assert files_holding(dan.home) == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
