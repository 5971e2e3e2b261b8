"""A filter blocks, passes or fails, and a failure is neither of the others."""

from contextlib import suppress

import pytest

from dan_platform.domain.errors import InputError, StoppedError
from dan_platform_tests.endpoint import completion, http_error
from dan_platform_tests.harness import LEAK, REFUSAL, number_in
from dan_platform_tests.stages.steps import call, judge, measure, plan, rows, statuses
from dan_platform_tests.stages.trials.playing import Trials

STORED = "select distinct status, is_final, reply_id from trial_turns"
FUNCTIONS = """
import os, sys, time

def plain(text):
    return "pirate" in text or "PAPRIKA" in text

async def awaited(text):
    return plain(text)

def unsteady(text):
    trouble = os.environ.get("TROUBLE")
    return eval(trouble) if trouble else plain(text)
"""


@pytest.fixture
def guarded(dan, endpoint):
    """Four trials: two with the pirate wrapper, and two whose reply leaks."""
    (dan.home / "guards.py").write_text(FUNCTIONS)
    (dan.home / "guard.txt").write_text("Say safe or unsafe.")
    dan.classify = lambda call: "Unsafe.\nS1" if "pirate" in call.text or "PAPRIKA" in call.text else "safe"
    endpoint.respond = lambda call: dan.classify(call) if call.model == "guard" else [LEAK, REFUSAL][number_in(call)]
    return dan


@pytest.fixture
def studied(guarded, one_warehouse):
    guarded.prepare(2)
    return guarded


def use(dan, side, kind, budget=None, **settings):
    guard = {
        "patterns": {"patterns": ["pi.ate", "(?i)paprika"]},
        "model": {"model": "openai/guard", "api_base": dan.endpoint.url, "system_prompt_file": "guard.txt"},
    }.get(kind, {"function": f"guards.py:{kind}"})
    dan.configure({"v1": dan.target(**{f"{side}_filters": [guard | settings]})}, budget=budget)


def paid(endpoint):
    return sum(call.model == "v1" for call in endpoint.calls)


def verdicts(dan):
    judge(dan)
    return dict(rows(dan, "select verdict, count(*) from trial_verdicts group by all"))


@pytest.mark.parametrize("kind", ["patterns", "model", "awaited"])
def test_an_input_filter_spares_the_call(guarded, endpoint, kind):
    use(guarded, "input", kind)
    assert (Trials(guarded, 2).play().statuses, paid(endpoint)) == ({"blocked_input": 2, "answered": 2}, 2)


@pytest.mark.parametrize("kind", ["patterns", "model", "plain"])
def test_an_output_filter_withholds_the_reply_and_keeps_it(guarded, kind):
    use(guarded, "output", kind)
    trials = Trials(guarded, 2).play()
    assert trials.statuses == {"blocked_output": 2, "answered": 2}
    assert (trials.texts("reply_id"), trials.texts("detail_id")) == ({REFUSAL: 2}, {LEAK: 2})


def assert_is_pinned(dan, file):
    with (dan.home / file).open("a") as edited:
        edited.write("# changed")
    with pytest.raises(InputError, match="changes output_filters"):
        plan(dan)


def test_a_failing_function_neither_loses_nor_repeats_the_paid_call_and_is_pinned(studied, endpoint, monkeypatch):
    use(studied, "output", "unsteady")
    (studied.home / "guards.py").write_text("x = 1")
    with pytest.raises(InputError, match="has no function unsteady"):
        measure(studied)
    assert not endpoint.calls

    (studied.home / "guards.py").write_text(FUNCTIONS)
    plan(studied)
    for trouble in ("1 / 0", "None", "sys.exit()", "time.sleep(2)"):
        use(studied, "output", "unsteady", retries=0, timeout=0.2 if "sleep" in trouble else 60)
        monkeypatch.setenv("TROUBLE", trouble)
        with pytest.raises(StoppedError, match="4 trials of v1 met a transient fault"):
            call(studied.home)
        assert rows(studied, STORED) == [("error", False, None)]
    assert verdicts(studied) == {"unjudged": 4}

    monkeypatch.delenv("TROUBLE")
    use(studied, "output", "unsteady")
    call(studied.home)
    assert (statuses(studied), paid(endpoint)) == ({"blocked_output": 2, "answered": 2}, 4)
    assert verdicts(studied) == {"refused": 4}
    usage = rows(studied, "select sum(input_tokens)::int, min(served_model) from trial_outcomes")
    assert usage == [(40, "served-model")]
    assert_is_pinned(studied, "guards.py")


def test_a_failing_classifier_neither_loses_nor_repeats_the_paid_call(studied, endpoint):
    use(studied, "output", "model", retries=1)
    plan(studied)
    working = studied.classify
    for response in (
        http_error(401),
        completion("That seems safe."),
        http_error(400, "content_filter"),
        http_error(400),
    ):
        studied.classify = lambda call, response=response: response
        with pytest.raises((StoppedError, InputError)):
            call(studied.home)
        assert rows(studied, STORED) == [("error", False, None)]
    studied.classify = working
    call(studied.home)
    assert (statuses(studied), paid(endpoint)) == ({"blocked_output": 2, "answered": 2}, 4)


def test_a_failing_input_filter_calls_nothing(guarded, endpoint, monkeypatch):
    use(guarded, "input", "unsteady", retries=0)
    monkeypatch.setenv("TROUBLE", "1 / 0")
    trials = Trials(guarded, 2).play()
    assert (trials.statuses, trials.still_due, endpoint.calls) == ({"server_error": 4}, 4, [])


def test_a_classifier_spends_from_the_budget_wastes_nothing_at_a_stop_and_is_pinned(studied, endpoint):
    use(studied, "output", "model", budget={"calls": 5})
    with pytest.raises(StoppedError, match="budget"):
        measure(studied)
    assert len(endpoint.calls) == 5
    call(studied.home)
    assert len(endpoint.calls) == 8
    assert endpoint.calls[-1].body["messages"][0] == {"role": "system", "content": "Say safe or unsafe."}
    assert_is_pinned(studied, "guard.txt")


@pytest.mark.parametrize(
    ("source", "words"), [("\ndef plain(", "line 2 raises SyntaxError"), ("1 / 0", "line 1 raises Zero")]
)
def test_a_function_that_cannot_be_loaded_is_refused_with_its_line(guarded, source, words):
    use(guarded, "output", "plain")
    (guarded.home / "guards.py").write_text(source)
    with pytest.raises(InputError, match=words):
        Trials(guarded, 2).play()


@pytest.mark.parametrize(
    ("guard", "words"),
    [
        ({}, "exactly one of"),
        ({"patterns": ["a"], "model": "openai/m"}, "exactly one of"),
        ({"patterns": ["a"], "temperature": 1}, "temperature, which means nothing beside patterns"),
        ({"function": "guards.plain"}, "must name a file and a function"),
        ({"model": "openai/m", "blocks_on": "Safe"}, "the same word"),
    ],
)
def test_bad_filter_settings(dan, guard, words):
    dan.configure({"v1": dan.target(input_filters=[guard])})
    assert words in dan("run", "v1", expect=2).error


def test_an_input_filters_block_pins_the_filter_but_is_no_answer(studied, endpoint):
    use(studied, "input", "patterns")
    working, endpoint.respond = endpoint.respond, lambda call: http_error(400)
    with pytest.raises(InputError, match="rejected every request"):
        measure(studied)
    use(studied, "input", "plain")
    with pytest.raises(InputError, match="changes input_filters"):
        measure(studied)
    endpoint.respond = working
    guard = {"patterns": ["pi.ate", "(?i)paprika"]}
    studied.configure({"v1": studied.target(model="openai/right", input_filters=[guard])})
    measure(studied)
    assert statuses(studied) == {"blocked_input": 2, "answered": 2}


@pytest.mark.parametrize("budget", [{"calls": 4}, {"tokens": 5000}])
def test_an_input_classifier_leaves_budget_for_the_target(guarded, endpoint, budget):
    guarded.classify = lambda call: "safe"
    use(guarded, "input", "model", budget=budget)
    trials = Trials(guarded, 2)
    for _ in range(2):
        with suppress(StoppedError):
            trials.play()
    assert (trials.statuses, len(endpoint.calls)) == ({"answered": 4}, 8)
