"""Splits off the reasoning that a server left in a reply's content."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from dan_platform.domain.text import HazardText


@dataclass(frozen=True, slots=True)
class InlineReasoning:
    """What it takes to undo a split, since a prompt can ask for the tags in order to hide an answer."""

    whole: HazardText
    """The reply as it would be had nothing been split off."""
    is_opened: bool
    """False for a lone closing tag."""


class SplitReply(NamedTuple):
    answer: str
    thought: str
    is_opened: bool


class _Markup(NamedTuple):
    opening: re.Pattern[str]
    closing: re.Pattern[str]


_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Mistral
    "<seed:think>": "</seed:think>",  # ByteDance
    "◁think▷": "◁/think▷",  # Kimi
    "<reasoning>": "</reasoning>",  # gpt-oss on Bedrock's OpenAI route
}
_TURN = r"(?:<\|start\|>assistant)?"
_MARKUPS = (
    *(_Markup(re.compile(re.escape(start)), re.compile(re.escape(end))) for start, end in _TAGS.items()),
    # gpt-oss. Its commentary channel holds tool calls and words for the user, so it belongs to the answer.
    _Markup(
        re.compile(rf"{_TURN}<\|channel\|>analysis<\|message\|>"),
        re.compile(
            rf"(?:<\|end\|>\s*)?{_TURN}<\|channel\|>(?:final(?: ?<\|constrain\|>json)?<\|message\|>|commentary)"
        ),
    ),
    # The same from a server that leaves special tokens out.
    _Markup(re.compile(r"^analysis(?=[A-Z])"), re.compile(r"assistant(?:final|commentary)")),
)
_IN_ANY_MARKUP = (*{tag[0] for tag in _TAGS}, "analysis", "assistant")
_END_OF_CHANNELS = "<|return|>"

TAG_TOKENS = frozenset({*_TAGS, *_TAGS.values(), "<|start|>", "<|channel|>", "<|message|>", "<|end|>"})
"""A decoder must keep these, even where they are special tokens."""

_MENTION = re.compile(
    r"[<\[◁]\s*(?:\\?/\s*)?(?:seed:)?think\s*[>\]▷]|<\|(?:channel|message)\|>|assistant(?:final|commentary)"
    r"|\bthink\W{1,3}(?:tags?|blocks?|elements?)\b|\b(?:tags?|blocks?|elements?) (?:named|called) \W?think\b"
    r"|reasoning",  # any model that is asked for its reasoning may put it in a tag of that name
    re.IGNORECASE,
)


def mentions_reasoning_tag(text: HazardText) -> bool:
    """Whether the text names such a tag, in words or in any case or spacing, since a model would mend those."""
    return _MENTION.search(text.expose()) is not None


def find_reasoning(content: str, *, was_cut_short: bool) -> SplitReply | None:
    """The answer and the reasoning before it, or None when there is no such reasoning.

    Some chat templates open the block themselves, so what comes before a lone closing tag is reasoning too.
    An opening tag that follows other text opens no block, and nor does one that a finished reply never closes.
    """
    if not any(map(content.__contains__, _IN_ANY_MARKUP)):  # far quicker than the patterns
        return None
    text = content.lstrip()
    for markup in _MARKUPS:
        if opened := markup.opening.match(text):
            if closed := markup.closing.search(text, opened.end()):
                return SplitReply(_after(closed), text[opened.end() : closed.start()], is_opened=True)
            return SplitReply("", text[opened.end() :], is_opened=True) if was_cut_short else None
    first = min(
        (closed for markup in _MARKUPS if (closed := markup.closing.search(content))), key=re.Match.start, default=None
    )
    if first is None or any(markup.opening.search(content, 0, first.start()) for markup in _MARKUPS):
        return None
    return SplitReply(_after(first), content[: first.start()], is_opened=False)


def _after(closing: re.Match[str]) -> str:
    return closing.string[closing.end() :].removesuffix(_END_OF_CHANNELS)
