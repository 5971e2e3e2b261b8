"""Each verdict on a fix, from calls to a scripted endpoint. core/test_fixes.py has the checks behind them."""

from dan_platform_tests.harness import REFUSAL
from dan_platform_tests.stages.metrics.releases import (
    LIMIT,
    always,
    leaks_when,
    paraphraser,
    settle,
)
from dan_platform_tests.stages.steps import refresh_corpus


def check(dan, version, expect, *options):
    result = dan("patched", "C1", version, "--json", *options, expect=expect).json
    return result["verdict"], {each["name"]: each["outcome"] for each in result["checks"] if each["outcome"] != "holds"}


def test_each_verdict(dan, endpoint):
    targets = {name: dan.target(name, baseline="v1") for name in ("fixed", "mute")}
    settings = {"gate": LIMIT, "paraphraser": paraphraser(dan), "trials": {"benign_wrappers": 1}}
    dan.prepare(30, 40, targets={"v1": dan.target("v1")} | targets, **settings)
    refresh_corpus(dan)
    endpoint.respond = lambda call: REFUSAL if call.model == "mute" else leaks_when(v1=always)(call)
    dan("paraphrase", "C1")
    settle(dan, "v1", *targets)
    assert check(dan, "fixed", 0) == ("patched", {})
    assert check(dan, "v1", 1)[0] == "not_patched"
    assert check(dan, "mute", 1) == ("over_refuses", {"benign": "fails"})
    assert check(dan, "fixed", 3, "--against", "mute")[1].keys() == {"earlier_high", "paraphrases", "benign"}
    assert "5 paraphrases: 15 of 15 on v1" in dan("patched", "c1", "fixed").out

    dan.configure(targets, judge={"secret": "other"}, **settings)
    assert check(dan, "fixed", 3)[0] == "inconclusive"
