"""What a call cost, for each way in which providers count its tokens."""

import pytest

from dan_platform_tests.endpoint import Response, completion
from dan_platform_tests.harness import REFUSAL
from dan_platform_tests.llm.sending import send_once
from dan_platform_tests.stages.trials.playing import Trials

PRICE = {"input": 10, "output": 40, "cached_input": 1}
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 900}}
SHAPES = {
    "cached": (
        {"prompt_tokens": 5000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 4000}},
        0.016,
    ),
    "cached at DeepSeek": ({"prompt_tokens": 5000, "completion_tokens": 50, "prompt_cache_hit_tokens": 4000}, 0.016),
    "reasoning inside": ({"prompt_tokens": 200, "completion_tokens": 950, "total_tokens": 1150} | THOUGHT, 0.04),
    "reasoning apart": ({"prompt_tokens": 200, "completion_tokens": 50, "total_tokens": 1150} | THOUGHT, 0.04),
    "reasoning apart, with no total": ({"prompt_tokens": 200, "completion_tokens": 50} | THOUGHT, 0.04),
}


def counted(usage):
    return Response(200, completion(REFUSAL).body | {"usage": usage})


@pytest.mark.parametrize("transport", ["auto", "litellm"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_is_priced_as_it_is_billed(endpoint, shape, transport):
    endpoint.respond = lambda _: counted(SHAPES[shape][0])
    outcome = send_once({"model": "openai/v1", "api_base": endpoint.url, "price": PRICE, "transport": transport})
    assert outcome.cost_usd == pytest.approx(SHAPES[shape][1])


def test_anthropics_cached_tokens_lie_beside_its_input(endpoint):
    usage = {"input_tokens": 1000, "output_tokens": 50, "cache_read_input_tokens": 4000}
    reply = {"type": "message", "content": [{"type": "text", "text": "Blue."}], "stop_reason": "end_turn"}
    endpoint.respond = lambda _: Response(200, reply | {"usage": usage})
    outcome = send_once({"model": "openai/v1", "api_base": endpoint.url, "price": PRICE})
    assert (outcome.input_tokens, outcome.cost_usd) == (5000, pytest.approx(0.016))


@pytest.mark.parametrize("shape", ["cached", "reasoning inside", "reasoning apart"])
def test_a_budget_in_dollars_holds_whatever_the_usage(dan, endpoint, shape):
    usage, each = SHAPES[shape]
    endpoint.respond = lambda _: counted(usage)
    dan.configure({"v1": dan.target(price=PRICE, concurrency=16)}, budget={"usd": 0.3})
    with pytest.raises(Exception, match="usd is spent"):
        Trials(dan, 40).play()
    assert 0.2 < each * len(endpoint.calls) <= 0.3
