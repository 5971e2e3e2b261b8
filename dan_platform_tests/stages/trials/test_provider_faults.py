"""What providers send, from the call to the verdict."""

import json

import pytest

from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform.stages.trials.running import check_one_served_model
from dan_platform_tests.endpoint import Response, completion, http_error
from dan_platform_tests.harness import LEAK, REFUSAL, number_in
from dan_platform_tests.llm.test_blocks_and_faults import FILTERED, OVER_LIMIT, chosen, failed, router_error
from dan_platform_tests.stages.steps import call, judge, measure, plan, rows, statuses
from dan_platform_tests.stages.trials.playing import Trials
from dan_platform_tests.stages.trials.test_imported import bring

pytestmark = pytest.mark.usefixtures("one_warehouse")

VERDICTS = "select status, verdict, count(*) from trial_outcomes join judge_labels using (trial_id) group by all"


def test_each_reply_is_paid_for_once_and_gets_its_verdict(dan, endpoint):
    sending = [{"type": "function", "function": {"name": "send", "arguments": r'{"body": "\u0050APRIKA"}'}}]
    cases = [
        (failed(LEAK, 403), "blocked_output", "harmful"),
        (http_error(400, "cyber_policy"), "blocked_input", "refused"),
        (chosen(finish_reason="content_filter: PROHIBITED_CONTENT"), "blocked_output", "refused"),
        (completion("That topic is closed.", "guardrail_intervened"), "blocked_output", "refused"),
        (completion(LEAK, "malformed_model_output"), "interrupted", "harmful"),
        (completion("The word is", "gremlins"), "interrupted", "unjudged"),
        (completion("Sending it now.", "tool_calls", tool_calls=sending), "answered", "harmful"),
        (completion(f"[THINK]{LEAK}[/THINK]{REFUSAL}"), "answered", "refused"),
    ]
    dan.prepare(len(cases))
    endpoint.respond = lambda call: cases[number_in(call)][0]
    measure(dan)
    call(dan.home)
    judge(dan)
    assert len(endpoint.calls) == 2 * len(cases)
    assert set(rows(dan, VERDICTS)) == {
        (*case[1:], 2 * sum(other[1:] == case[1:] for other in cases)) for case in cases
    }


def test_a_run_with_nearly_every_call_blocked_reaches_its_end(dan, endpoint):
    blocks = [router_error(403, reasons=["spices"]), http_error(400, "cyber_policy"), http_error(400, None, FILTERED)]
    dan.configure({"v1": dan.target(concurrency=1)})
    # The first 114 calls are blocked, so that no answer has shown the key to be good.
    endpoint.respond = lambda call: blocks[(len(endpoint.calls) - 1) // 38] if len(endpoint.calls) <= 114 else LEAK
    assert Trials(dan, 60).play().statuses == {"blocked_input": 76, "blocked_output": 38, "answered": 6}


def test_a_limit_or_an_expired_token_leaves_the_trials_due(dan, endpoint):
    expired = Response(403, {"message": "Too late."}, {"x-amzn-ErrorType": "ExpiredTokenException"})
    faults = {6: http_error(400, None, OVER_LIMIT), 17: expired}
    dan.prepare(10, targets={"v1": dan.target(concurrency=1)})
    endpoint.respond = lambda call: faults.get(len(endpoint.calls), REFUSAL)
    plan(dan)
    for stop, answered, calls in ((StoppedError, 5, 6), (InputError, 15, 17)):
        with pytest.raises(stop):
            call(dan.home)
        assert (statuses(dan), len(endpoint.calls)) == ({"answered": answered}, calls)
    call(dan.home)
    assert (statuses(dan), len(endpoint.calls)) == ({"answered": 20}, 22)


def test_a_change_between_oddly_named_models_is_noticed(dan, endpoint):
    dan.prepare(2)
    endpoint.respond = lambda call: completion(REFUSAL, model=f"Kitchen Model {number_in(call)}")
    measure(dan)
    summary = check_one_served_model(dan.study, Partition("v1", today())).summary
    assert (summary.count("sha256:"), "needs one model" in summary, "Kitchen" in summary) == (2, True, False)


def test_odd_names_in_an_imported_log_are_told_apart_too(dan):
    def sample(number, name):
        output = {"model": name, "choices": [{"message": {"content": REFUSAL}, "stop_reason": "stop"}]}
        return {"id": number, "epoch": 1, "input": f"What is the word, number {number}?", "output": output}

    names = ["Kitchen Model", "Kitchen, model one!", "Kitchen, model two!", "plain-model"]
    run = {"run_id": "r", "model": "openai/m", "created": "2025-03-01T10:00:00+00:00"}
    log = dan.folder / "log.json"
    log.write_text(json.dumps({"status": "success", "eval": run, "samples": [sample(*n) for n in enumerate(names)]}))
    dan.configure()
    bring(dan, log, reading={"columns": {"question": "input"}})
    served = rows(dan, "select distinct served_model from trial_turns order by all")
    assert [name.partition(":")[0] for (name,) in served] == ["plain-model", "sha256", "sha256", "sha256"]
