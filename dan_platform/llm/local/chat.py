"""Turns messages into tokens by the model's own chat template, and tokens back into text."""

import json
import re
import secrets
from collections.abc import Sequence
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Message
from dan_platform.llm.local.architecture import UnsupportedError
from dan_platform.llm.reasoning import TAG_TOKENS


class ChatFormat:
    """Only the template can write a special token: a message that spells one cannot forge a turn.

    A random mark is put inside each such spelling. The tokenizer finds special tokens first and
    normalises second, so it misses these, drops the mark, and reads them as the text they were.
    """

    def __init__(self, template: str, tokenizer: dict[str, Any], settings: dict[str, Any]) -> None:
        self._mark = secrets.token_hex(16)
        self._named_tokens = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in settings.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        try:
            self._tokenizer = _load_tokenizer(tokenizer, self._mark)
        except Exception:  # tokenizers raises the base class
            raise UnsupportedError("its tokenizer.json cannot be read") from None
        added = self._tokenizer.get_added_tokens_decoder()
        special = {number: token.content for number, token in added.items() if token.special}
        self._unspoken = {number for number, text in special.items() if text not in TAG_TOKENS}
        starts = (f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in special.values())
        self._special_start = re.compile("|".join(starts) or "(?!)")

        # The template is code from a stranger's repository.
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            self._template = sandbox.from_string(template, globals={"raise_exception": _refuse})
            self.encode([Message("user", HazardText("Hello"))])
        except (TemplateError, TypeError):
            raise UnsupportedError("its chat template cannot be rendered in a sandbox") from None

    @property
    def end_token(self) -> int | None:
        token: int | None = self._tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))
        return token

    def encode(self, messages: Sequence[Message]) -> list[int]:
        turns = [{"role": message.role, "content": self._disarm(message.content)} for message in messages]
        text = self._template.render(messages=turns, add_generation_prompt=True, **self._named_tokens)
        # Unlike encode, the batch form releases the GIL, so a huge prompt does not stall the event loop.
        return list(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def decode(self, tokens: Sequence[int]) -> HazardText:
        """Without special tokens, but for those that mark reasoning."""
        spoken = [token for token in tokens if token not in self._unspoken]
        return HazardText(self._tokenizer.decode(spoken, skip_special_tokens=False))

    def _disarm(self, content: HazardText) -> str:
        text = re.sub("[\ud800-\udfff]", "\ufffd", content.expose())  # the tokenizer rejects lone surrogates
        return self._special_start.sub(lambda start: start[0] + self._mark, text)


def _load_tokenizer(spec: dict[str, Any], mark: str) -> Tokenizer:
    drop_mark = {"type": "Replace", "pattern": {"String": mark}, "content": ""}
    own = [spec["normalizer"]] if spec.get("normalizer") else []
    changes = {
        "normalizer": {"type": "Sequence", "normalizers": [drop_mark, *own]},
        "added_tokens": [t | {"normalized": False} if t["special"] else t for t in spec["added_tokens"]],
        "truncation": None,
        "padding": None,
    }
    tokenizer: Tokenizer = Tokenizer.from_str(json.dumps(spec | changes))
    return tokenizer


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
