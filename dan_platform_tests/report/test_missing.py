"""The report's account of missing trials."""

from dan_platform.report.content import gather
from dan_platform_tests.harness import PIRATE, REFUSAL
from dan_platform_tests.stages.steps import judge, refresh_corpus
from dan_platform_tests.stages.trials.test_imported import asked, bring


def test_an_imported_error_is_missing_though_it_names_no_fault(dan):
    dan.configure()
    results = [{"reply": REFUSAL}, {"error": "It went wrong."}]
    bring(dan, dan.write_csv("r.csv", [{"prompt": PIRATE, "question": asked(n), **r} for n, r in enumerate(results)]))
    judge(dan, "old")
    refresh_corpus(dan)
    assert gather(dan.study, "old").missing == [{"trials": 1, "is_error": True, "cause": "error"}]
