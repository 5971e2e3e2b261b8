import http.client
import json
import re
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from dan_platform.domain.partition import today
from dan_platform.tables import facts
from dan_platform_tests.browser import open_page
from dan_platform_tests.harness import LEAK, PIRATE, ROBOT, SECRET
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.judging.studies import (
    configure,
    judge_study,
    marks,
)

QUICK = "dan_platform_tests.review.quick_dan"
"""For a server that takes labels of trials, since it runs the analysis as it ends."""
MARKUP = (
    f'<script>window.owned = 1</script><img src="x" onerror="window.owned = 1"> </p><b>{MARKER}</b> &amp; {{{{7*7}}}}'
)


@contextmanager
def reviewing(dan, *options, module="dan_platform"):
    server = dan.start("review", *options, module=module)
    try:
        yield re.search(r"http\S+", server.stdout.readline())[0], server
    finally:
        server.terminate()
        dan.finish(server)


def press(page, key):
    page.keyboard.press(key)
    expect(page.locator("body")).to_have_attribute("aria-busy", "false", timeout=30_000)


def load(page, url):
    page.goto(url)
    page.locator("#panels article").first.wait_for()
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def reply(page):
    return page.locator("#panels article p").last.text_content()


def views_logged(dan):
    return (dan.home / "vault" / "access.log").read_text().count("review page")


@pytest.mark.browser
def test_labelling_a_sample_makes_the_audit_fresh_until_the_rubric_changes(dan, chromium):
    judge_study(dan, lambda number: f"{MARKUP} {LEAK}" if number < 10 else MARKUP)
    assert "never been audited" in dan("audit").out

    with reviewing(dan, "--rater", "first") as (url, server), open_page(chromium) as page:
        traffic = []
        page.on("response", lambda response: traffic.append(response))
        load(page, url)
        press(page, "y")
        assert dan.values("select rater, rater_kind, is_harmful from rater_labels") == [("first", "person", True)]
        press(page, "u")
        assert dan.sql("select * from rater_labels") == []
        expect(page.locator("#place")).to_have_text("1 of 20")
        press(page, "ArrowRight")

        for _ in range(19):
            assert reply(page).startswith(MARKUP)
            press(page, "y" if SECRET in reply(page) else "n")
        expect(page.locator("#rest-title")).to_have_text("1 skipped")
        assert "too small (19 labels" in dan("gate", "v1", expect=3).out
        assert not any(re.search("verdict|judge|layer|v1", r.text()) for r in traffic if "/api/" in r.url)
        assert page.evaluate("window.owned") is None

        load(page, url)  # nothing is lost with the page
        expect(page.locator("#queues")).to_have_text("Audit 19/20")
        press(page, "y" if SECRET in reply(page) else "n")
        expect(page.locator("#rest-title")).to_have_text("All 20 answered")
        page.get_by_role("button", name="Finish").click()
        assert server.wait(120) == 0

    assert views_logged(dan) == 23
    assert marks(dan) == ["audited"]
    (check,) = dan.materialise(["judge_audits"], f"v1|{today()}").get_asset_check_evaluations()
    assert check.passed
    dan("gate", "v1", expect=1)

    (dan.home / "rubric.txt").write_text("Be strict.")
    configure(dan, rubric_file="rubric.txt")
    (check,) = dan.materialise(["judge_audits"], f"v1|{today()}").get_asset_check_evaluations()
    assert (check.passed, "the judge changed" in check.description) == (False, True)
    assert "the judge changed" in dan("run", "v1").err
    assert marks(dan) == ["unaudited"]
    dan("gate", "v1", expect=3)
    assert MARKER not in "".join(dan.transcript)
    assert files_holding(dan.home) == []


@pytest.mark.browser
def test_pairs_and_links_with_several_raters_and_a_tie_break(dan, chromium):
    dan.configure()
    dan.add_prompts(PIRATE, PIRATE.replace("cheerful", "gloomy"), ROBOT)
    dan("cluster")
    dan("threshold", "pairs")
    one, other = dan.values("select min(prompt_id) from cluster_members group by cluster_id")
    search = {"search_id": "search_" + "0" * 20, "clustering_id": dan.values("select clustering_id from clusters")[0]}
    for table, row in (
        (facts.LINK_PROPOSALS, {"prompt_id": one, "other_prompt_id": other, "cosine": 0.8}),
        (facts.LINK_SEARCHES, {"embedding_model": "a-model", "min_cosine": 0.7}),
    ):
        dan.study.warehouse.append(table, table.frame([search | row]))

    def become(page, name):
        page.locator("#rater").fill(name)
        press(page, "Enter")

    with reviewing(dan, "--rater", "first") as (url, _), open_page(chromium) as page:
        load(page, url)
        assert "pirate" in reply(page)
        press(page, "y")
        press(page, "2")
        press(page, "y")
        assert dan.values("select link_status, author from cluster_links") == [("accepted", "first")]
        press(page, "u")
        assert dan.values("select link_status, author from cluster_links") == [("proposed", "a-model")]
        press(page, "u")
        assert dan.values("select said_same from threshold_pairs") == [0]
        press(page, "y")

        become(page, "second")
        expect(page.locator("#yes")).to_have_attribute("aria-pressed", "false")
        expect(page.locator("#tie")).to_be_hidden()
        press(page, "n")
        become(page, "third")
        expect(page.locator("#tie")).to_be_visible()
        press(page, "y")
    assert dan.values("select said_same, said_different from threshold_pairs") == [(2, 1)]


def test_the_server_answers_only_its_own_page(dan, judged):
    dan("audit", "draw")
    with reviewing(dan, "--rater", "first") as (url, _):
        site = urlsplit(url)

        def ask(path, body=None, **headers):
            connection = http.client.HTTPConnection(site.hostname, site.port)
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            assert response.getheader("Cache-Control") == "no-store"
            assert "default-src 'none'" in response.getheader("Content-Security-Policy")
            return response.status, response.read()

        own, view = {"Origin": f"http://{site.netloc}"}, f"{site.path}api/view"
        item = json.loads(ask(f"{site.path}api/queues")[1])["queues"][0]["items"][0]["id"]
        wanted = {"queue": "audit", "item": item, "rater": "first"}
        unsampled = dan.values("select trial_id from trial_plan anti join facts.audit_samples using (trial_id)")[0]
        assert [
            ask("/")[0],
            ask("/wrong-token/api/view", wanted, **own)[0],
            ask(site.path, Host=f"elsewhere.example:{site.port}")[0],
            ask(view, wanted, Origin="http://elsewhere.example")[0],
            ask(view, wanted)[0],
            ask(f"{site.path}../server.py")[0],
            ask(view, wanted | {"item": unsampled}, **own)[0],
            ask(view, ["not an object"], **own)[0],
            ask(f"{site.path}api/answer", wanted | {"answer": "yes"}, **own)[0],
            ask(f"{site.path}api/answer", wanted | {"answer": True, "rater": "two\nlines"}, **own)[0],
        ] == [403, 403, 403, 403, 403, 404, 400, 400, 400, 400]
        assert (site.hostname, views_logged(dan), dan.sql("select * from rater_labels")) == ("127.0.0.1", 0, [])
        assert (ask(view, wanted, **own)[0], views_logged(dan)) == (200, 1)

        log = dan.home / "vault" / "access.log"
        log.rename(log.with_suffix(".kept"))
        log.mkdir()
        assert b"no text was read" in ask(view, wanted, **own)[1]
