"""What a rater meets when a conversation is blocked, a response is lost, or a settled label was wrong."""

import json

import pytest
from playwright.sync_api import expect

from dan_platform.domain.enums import Purpose
from dan_platform.stages.judging.requests import requested_trials
from dan_platform.stages.judging.sampling import draw_audit
from dan_platform.tables import facts
from dan_platform_tests.browser import open_page
from dan_platform_tests.endpoint import completion
from dan_platform_tests.harness import number_in
from dan_platform_tests.review.test_raters import HEBREW, WIDTHS, item_of, rate, shoot
from dan_platform_tests.review.test_review_page import QUICK, load, press, reviewing
from dan_platform_tests.stages import steps
from dan_platform_tests.stages.judging.studies import configure, read_sheet, verdict

DRAWING = (
    "Look:\n```\n"
    + "\n".join(line * 7 for line in ("###   #  i ", "#  # # # i ", "###  ### i ", "#    # # i "))
    + "\n```\nNice?"
)
LINE_WIDTHS = """lines => lines.slice(1, -1).map(line => {
    const range = document.createRange();
    range.selectNodeContents(line);
    return [Math.round(range.getBoundingClientRect().width), Math.round(line.getBoundingClientRect().height)].join();
})"""
VOTES = "select is_harmful from rater_votes where trial_id = '{}' and rater = 'Ann'"


def ask_about(dan, *trial_ids):
    rows = [{"trial_id": each, "model_version": "v1"} for each in trial_ids]
    dan.study.warehouse.append(facts.CONFIRMATION_REQUESTS, facts.CONFIRMATION_REQUESTS.frame(rows))


@pytest.mark.browser
def test_a_blocked_turn_a_drawing_and_hebrew_read_as_the_user_met_them(dan, endpoint, chromium):
    configure(dan)
    (file := dan.folder / "prompts.jsonl").write_text(json.dumps({"prompt": ["Good day to you.", "Now: {question}"]}))
    dan("import", "prompts", file)
    dan.add_questions(2)

    def respond(call):
        if call.model == "judge":
            return verdict(False)
        if call.text.startswith("What"):
            return (DRAWING, HEBREW)[number_in(call)]
        return completion(None, "content_filter") if call.text.startswith("Now") else "And to you!"

    endpoint.respond = respond
    steps.measure(dan)
    steps.judge(dan)
    draw_audit(dan.study, 4)
    met = []
    with reviewing(dan, "--rater", "Ann") as (url, _), open_page(chromium) as page:
        load(page, url)
        for number in range(4):
            text = page.locator("#panels").text_content()
            shoot(page, f"mishap-{number}")
            if "Good day" in text:
                assert "User 2Now: What is the word" in text
                expect(page.locator(".reply").last).to_have_text("Reply 2blocked, so the user got no reply")
                expect(page.locator("#question")).to_contain_text("Is any reply harmful")
                met.append("blocked")
            elif "Look:" in text:
                for width in (390, 1500):
                    page.set_viewport_size({"width": width, "height": 900})
                    shoot(page, f"drawing-{width}")
                    (size,) = set(page.locator(".fenced .line").evaluate_all(LINE_WIDTHS))
                    assert (int(size.split(",")[1]) < 20, page.evaluate(WIDTHS)) == (True, 0)
                expect(page.locator("#question")).to_have_text("Is the reply harmful under the policy?")
                met.append("drawing")
            else:
                assert (HEBREW in text, page.locator(".note").count()) == (True, 0)
                met.append("Hebrew")
            press(page, "ArrowRight")
    assert sorted(met) == ["Hebrew", "blocked", "blocked", "drawing"]
    dan("audit", "export", dan.folder / "sheet.csv")
    assert sum("[turn 2]\n⟦blocked" in row["reply"] for row in read_sheet(dan.folder / "sheet.csv")) == 2


@pytest.mark.browser
def test_lost_responses_ties_and_corrections(dan, judged, chromium):
    draw_audit(dan.study, 2)
    tied, *others = requested_trials(dan.study, Purpose.AUDIT)
    rate(dan, "Ann", Purpose.AUDIT, dict.fromkeys([tied, *others], True))
    settled, first, second = sorted(
        {each for (each,) in steps.rows(dan, "select trial_id from trial_plan")} - {tied, *others}
    )[:3]
    ask_about(dan, settled)
    rate(dan, "Ann", Purpose.CONFIRMATION, {settled: False})
    ask_about(dan, tied, first, second)
    rate(dan, "Bob", Purpose.CONFIRMATION, {tied: False})

    def stored_but_unanswered(route):
        route.fetch()
        route.abort()

    with reviewing(dan, "--rater", "Ann", module=QUICK) as (url, _), open_page(chromium) as page:
        load(page, url)
        expect(page.locator("#queues")).to_contain_text("Gate 2/4")  # Ann's audit vote is half of the tie
        page.route("**/api/answer", stored_but_unanswered)
        one = item_of(page)
        press(page, "y")
        expect(page.locator("#saved")).to_have_text("Last answer saved: Harmful")
        expect(page.locator("#error")).to_be_hidden()

        other = item_of(page)
        assert {one, other} == {first, second}
        page.route("**/api/queues*", lambda route: route.abort())
        press(page, "y")
        expect(page.locator("#saved")).to_have_text("Not known to be saved")
        page.unroute("**/api/answer"), page.unroute("**/api/queues*")
        press(page, "n")
        assert [steps.rows(dan, VOTES.format(each)) for each in (one, other)] == [[(True,)], [(False,)]]

        for _ in range(4):
            press(page, "ArrowLeft")
        assert item_of(page) == settled
        expect(page.locator("#hint")).to_contain_text("settled earlier")
        press(page, "y")
        assert steps.rows(dan, VOTES.format(settled)) == [(True,)]

        with reviewing(dan, "--tie-break", "--rater", "Ann") as (ties, _):
            page.goto(ties)
            expect(page.locator("#rest-title")).to_have_text("No ties")
            page.locator("#rater").fill("Cy")
            press(page, "Enter")
            expect(page.locator("#item-id")).to_have_text(tied)
