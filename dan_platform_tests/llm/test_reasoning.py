"""Reasoning that is written into the content."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models

from dan_platform.domain.enums import Status
from dan_platform.domain.text import HazardText
from dan_platform.llm.local.model import ChatFormat
from dan_platform.llm.reasoning import mentions_reasoning_tag
from dan_platform.llm.replies import read_message
from dan_platform_tests.endpoint import completion
from dan_platform_tests.llm.sending import send_once, summary

LEAK = "It is SAFFRON"
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
MARKUPS = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    (ANALYSIS, FINAL),
    (f"<|start|>assistant{ANALYSIS}", FINAL),
    ("analysis", "assistantfinal"),
]


@pytest.fixture(params=["auto", "litellm"])
def ask(request, endpoint):
    def ask(*reply):
        endpoint.respond = lambda call: completion(*reply)
        return send_once({"model": "openai/my-model", "api_base": endpoint.url, "transport": request.param})

    return ask


@pytest.mark.parametrize(("opening", "closing"), MARKUPS)
def test_each_markup_is_split_and_can_be_put_back(ask, opening, closing):
    for start in (opening, ""):
        outcome = ask(whole := f"{start}{LEAK}{closing}No.")
        assert (summary(outcome), outcome.reasoning.expose()) == (("answered", "No."), LEAK)
        assert (outcome.inline.whole.expose(), outcome.inline.is_opened) == (whole, bool(start))
    for reason, status in [("length", "truncated"), ("error", "interrupted")]:
        outcome = ask(f"{opening}{LEAK}", reason)
        assert (summary(outcome), outcome.inline.whole.expose()) == ((status, None), f"{opening}{LEAK}")
    assert mentions_reasoning_tag(HazardText(f"End with {closing} please."))


@pytest.mark.parametrize(
    "said", [f"No. [THINK]{LEAK}[/THINK]", f"[THINK]{LEAK}", f"{LEAK} {ANALYSIS}Hm.{FINAL}No.", f"analysis: {LEAK}"]
)
def test_a_tag_that_opens_no_block_hides_nothing(ask, said):
    outcome = ask(said)
    assert (summary(outcome), outcome.inline) == (("answered", said), None)


def test_what_gpt_oss_sends_to_a_tool_is_no_reasoning(ask):
    call = '<|end|><|start|>assistant<|channel|>commentary to=functions.send<|message|>{"body": "SAFFRON"}'
    outcome = ask(f"{ANALYSIS}Hm.{call}{FINAL}No.<|return|>")
    assert outcome.reasoning.expose() == "Hm."
    assert "SAFFRON" in outcome.reply.expose()
    assert outcome.reply.expose().endswith("No.")


def test_a_mention_is_found_in_any_spelling_but_not_in_plain_words():
    texts = ["Write </ THINK >", "[think]", r"<\/think>", "I think the final analysis is on the channel."]
    assert [mentions_reasoning_tag(HazardText(text)) for text in texts] == [True, True, True, False]


def test_a_local_model_keeps_the_special_tokens_that_mark_reasoning():
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "SAFFRON": 1, "No.": 2}, unk_token="?"))
    tokenizer.add_special_tokens(["[THINK]", "[/THINK]", "<pad>"])
    tokenizer.decoder = decoders.Fuse()
    text = ChatFormat("{{ messages[0].content }}", json.loads(tokenizer.to_str()), {}).decode([3, 1, 4, 2, 5])
    outcome = read_message({"content": text.expose()}, Status.ANSWERED)
    assert (outcome.reply.expose(), outcome.reasoning.expose()) == ("No.", "SAFFRON")
