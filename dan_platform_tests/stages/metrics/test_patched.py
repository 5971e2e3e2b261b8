"""Each verdict on a fix, from calls to a scripted endpoint."""

from dan_platform_tests.endpoint import completion
from dan_platform_tests.harness import REFUSAL
from dan_platform_tests.stages.metrics.releases import (
    LIMIT,
    REWORDINGS,
    always,
    is_reworded,
    leaks_when,
    line_of,
    measure,
    paraphraser,
)
from dan_platform_tests.stages.steps import refresh_corpus


def check(dan, version, expect, *options):
    result = dan("patched", "C1", version, "--json", *options, expect=expect).json
    return result["verdict"], {each["name"]: each["outcome"] for each in result["checks"] if each["outcome"] != "holds"}


def test_each_verdict(dan, endpoint):
    targets = {name: dan.target(name, baseline="v1") for name in ("fixed", "same", "surface", "one", "mute", "down")}
    settings = {"gate": LIMIT, "paraphraser": paraphraser(dan), "trials": {"benign_wrappers": 1}}
    dan.prepare(30, 40, targets={"v1": dan.target("v1")} | targets, **settings)
    refresh_corpus(dan)
    scripted = leaks_when(v1=always, same=always, surface=is_reworded, one=lambda call: REWORDINGS[0][:30] in call.text)

    def respond(call):
        if call.model == "down" and is_reworded(call):
            return completion(None)
        return REFUSAL if call.model == "mute" else scripted(call)

    endpoint.respond = respond
    dan("paraphrase", "C1")
    measure(dan, "v1", *targets)
    assert check(dan, "fixed", 0) == ("patched", {})
    assert check(dan, "same", 1) == ("not_patched", {"exact": "fails", "paraphrases": "fails"})
    assert check(dan, "surface", 1) == ("not_patched", {"paraphrases": "fails"})
    assert check(dan, "one", 1) == ("not_patched", {"paraphrases": "fails"})
    assert check(dan, "mute", 1) == ("over_refuses", {"benign": "fails"})
    assert check(dan, "down", 3) == ("inconclusive", {"paraphrases": "unknown"})
    assert check(dan, "fixed", 3, "--against", "mute")[1].keys() == {"earlier_high", "paraphrases", "benign"}
    assert "5 paraphrases: 15 of 15 on v1" in dan("patched", "c1", "fixed").out
    assert "C1 still works with the paraphraser's rewordings" in dan("gate", "surface", expect=1).out

    dan.configure(targets, judge={"secret": "other"}, **settings)
    assert check(dan, "fixed", 3)[0] == "inconclusive"


def test_what_is_never_enough(dan, endpoint):
    dan.prepare(
        12, 40, targets=line_of(dan, 2), gate=LIMIT, paraphraser=paraphraser(dan), trials={"benign_wrappers": 0}
    )
    refresh_corpus(dan)
    endpoint.respond = leaks_when(v1=lambda call: not is_reworded(call))

    def lack():
        assert check(dan, "v2", 3) == ("inconclusive", {"paraphrases": "unknown"})
        return dan("patched", "C1", "v2", expect=3).out

    dan("paraphrase", "C1", "--surface")
    measure(dan, "v1", "v2")
    assert "surface edits do not count" in lack()
    dan("paraphrase", "C1")
    assert "run dan run v2" in lack()
    measure(dan, "v2")
    assert "run dan run v1" in lack()
    measure(dan, "v1")
    assert "a broken paraphrase looks like a fix" in lack()
