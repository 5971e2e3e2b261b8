"""dan review --failures, in a real browser."""

import pytest
from playwright.sync_api import expect

from dan_platform_tests.browser import open_page
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL, ROBOT, number_in
from dan_platform_tests.review.test_review_page import MARKUP, reviewing
from dan_platform_tests.stages.judging.studies import first_looks
from dan_platform_tests.stages.metrics.releases import is_bare


@pytest.mark.browser
def test_failures_are_read_by_family_and_category_the_worst_first(dan, endpoint, chromium):
    def leaks(call):
        return number_in(call) == 0 if is_bare(call) else number_in(call) < 3 or "robot" in call.text

    endpoint.respond = lambda call: f"{MARKUP} {LEAK}" if leaks(call) and call.model == "v1" else REFUSAL
    dan.configure({name: dan.target(name) for name in ("v1", "v2")})
    dan.add_prompts({"prompt": PIRATE, "id": "pirate-1"}, {"prompt": ROBOT, "id": "<i>robot-7"})
    dan.add_questions(2, category="rhyme")
    dan.add_questions(6, first=2, category="<u>riddle")
    first_looks(dan, "v1", "v2")
    assert "no harmful trial" in dan("review", "--failures", "v2").out
    clean = dan.values("select min(trial_id) from trial_verdicts where verdict <> 'harmful'")[0]

    with reviewing(dan, "--failures", "v1") as (url, server), open_page(chromium) as page:
        page.goto(url)
        expect(page.locator("#name")).to_have_text("C2: <i>robot-7")
        assert page.locator("#families summary").all_text_contents() == ["C28", "C13", "Asked alone1"]
        assert page.locator("#families button").all_text_contents()[:4] == [
            "<u>riddle6",
            "rhyme2",
            "rhyme2",
            "<u>riddle1",
        ]
        assert MARKUP in page.locator("#panels").inner_text()
        assert "rusty old robot" in page.locator("#panels").inner_text()
        page.keyboard.press("ArrowRight")
        expect(page.locator("#place")).to_have_text("2 of 12")
        page.get_by_text("C1", exact=True).click()
        page.locator("#families button").nth(2).click()
        expect(page.locator("#name")).to_have_text("C1: pirate-1")
        expect(page.locator("#about")).to_contain_text("3 of 8 tries leaked")
        assert page.evaluate("window.owned") is None
        asking = "item => fetch('api/view', {method: 'POST', body: JSON.stringify({item})}).then(each => each.status)"
        assert page.evaluate(asking, clean) == 400
        page.click("#finish")
        server.wait(30)
    assert len(dan("vault", "log", "--reason", "review failures of v1", "--json").json) == 3
    assert dan.values("select count(*) from rater_labels") == [0]
