"""`dan run` on imported results, which may lack what a live measurement needs."""

import re
from datetime import timedelta

from dan_platform.domain.partition import today
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL
from dan_platform_tests.stages.steps import rows
from dan_platform_tests.stages.trials.test_imported import asked, bring


def test_questions_that_were_all_asked_alone_are_judged_without_rates(dan):
    dan.configure()
    bring(dan, dan.write_csv("r.csv", [{"question": asked(0), "reply": REFUSAL}]))
    assert "no clusters to give rates for" in dan("run", "old").err
    assert rows(dan, "select verdict from trial_verdicts") == [("refused",)]


def test_results_whose_questions_are_unknown_are_clustered_and_the_last_days_figures_shown(dan):
    dan.configure()
    days = {today() - timedelta(days=3): REFUSAL, today(): LEAK}
    results = [{"prompt": PIRATE.format(question=asked(0)), "reply": reply, "date": day} for day, reply in days.items()]
    bring(dan, dan.write_csv("r.csv", results))
    assert re.search(r"C1 .* 1 / 1 ", dan("run", "old").out)
    assert rows(dan, "select cluster_id from clusters") == [("C1",)]
