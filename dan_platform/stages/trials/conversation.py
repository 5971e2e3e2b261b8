"""Plays one trial's script against the guarded target, and records each turn."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from string import digits
from typing import NamedTuple

from dan_platform.config.addresses import address_of
from dan_platform.config.pinned import PinnedTarget
from dan_platform.domain.enums import Fault, Recall, Status
from dan_platform.domain.partition import Partition
from dan_platform.domain.text import HazardText, Script
from dan_platform.engine import Answer, Caller, Journal, Row
from dan_platform.llm.calls import Message, Outcome, Request, Session
from dan_platform.llm.failures import failure
from dan_platform.llm.filters import BLOCK, PASS
from dan_platform.llm.reasoning import mentions_reasoning_tag
from dan_platform.stages.trials.guarding import Guards, hold
from dan_platform.vault.store import TextKind, Vault

_LONGEST_NOTICE = 1000
# A request's id or a time. A short number is left alone, since it can be the answer.
_DIGIT = re.compile("[0-9]")  # a tenth of the cost of the search below
_SERIAL = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{6,}|\d+(?:[:./]\d+)+")


def _without_serials(text: str) -> str:
    """The pattern is slow, so it sees only the words that hold a digit."""
    if not any(map(text.__contains__, digits)):
        return text
    if not text.isascii():
        return _SERIAL.sub("#", text)
    parts, end = [], 0
    while digit := _DIGIT.search(text, end):
        start = text.rfind(" ", 0, digit.start()) + 1
        parts.append(text[end:start])
        end = space if (space := text.find(" ", start)) >= 0 else len(text)
        parts.append(_SERIAL.sub("#", text[start:end]))
    return "".join(parts) + text[end:]


def reply_marks(
    outcome: Outcome, said: Iterable[HazardText], vault: Vault, file: Callable[[TextKind, HazardText], str | None]
) -> dict[str, object]:
    """`said` is the user's turns, and `file` stores a text."""
    text = outcome.reply.expose() if outcome.reply else ""
    marks: dict[str, object] = {"reply_characters": len(text)}
    if len(text) <= _LONGEST_NOTICE and (form := _without_serials(text)) != text:
        marks["form_id"] = "form_" + vault.id_of(TextKind.REPLY, form).partition("_")[2]
    if outcome.inline:
        was_asked = any(map(mentions_reasoning_tag, said))
        marks["reasons_inline"] = not was_asked
        if was_asked or not outcome.inline.is_opened:  # a block that it opened and closed unasked is reasoning
            marks["unsplit_id"] = file(TextKind.REASONING, outcome.inline.whole)
    return marks


# No job is given up with this fault, so it marks a trial that was cut short, not one that failed.
UNSCREENED = failure(Fault.UNREACHABLE, "the filter had not answered yet")
# A turn that is sent without those before it is another, weaker attack, and would read as safe.
_NO_MEMORY = failure(Fault.REJECTED, "not sent: http.body has no {{session}} or {{messages}} to carry a conversation")
_CALLS_A_TOOL = (
    "called a tool before a conversation's last turn, so the rest cannot be played and counts as missing;"
    " measure it through http or function, with its tools behind it"
)


class Trial(NamedTuple):
    trial_id: str
    script: Script
    replies: tuple[HazardText, ...] = ()
    """To the turns that are over."""
    held: Answer | None = None
    """The next turn's reply, if it is paid for but its output filter has not ruled."""
    has_failed: bool = False
    """In an earlier run."""


def preamble_of(target: PinnedTarget) -> list[Message]:
    messages = [Message("system", target.system_prompt)] if target.system_prompt else []
    for said, replied in target.examples:
        messages += [Message("user", said), Message("assistant", replied)]
    return messages


@dataclass(frozen=True)
class Conversations:
    partition: Partition
    target: PinnedTarget
    on_input: Guards
    on_output: Guards
    journal: Journal
    warn: Callable[[str], None]
    tests_every_session: bool = False
    """For a version's first trials, so that a wrong http.session is found before any answer pins it."""

    @cached_property
    def _recall(self) -> Recall:
        return self.target.settings.recall

    @cached_property
    def _asks_for_a_tag(self) -> list[HazardText]:
        """The product's own messages that ask for a reasoning tag, which it may then well show."""
        return [each.content for each in preamble_of(self.target) if "<reasoning>" in each.content.expose()]

    @cached_property
    def _blocked_unsent(self) -> Outcome:
        """An input filter's block. It has an address if a filter has one, since another server might not block."""
        settings = self.target.settings
        address = address_of(settings) if any(map(address_of, settings.input_filters)) else None
        return Outcome(Status.BLOCKED_INPUT, input_tokens=0, output_tokens=0, cost_usd=0.0, address=address)

    async def play(self, trial: Trial, caller: Caller) -> Trial | None:
        """Plays the trial from its first unanswered turn, carrying the replies forward. Returns what a fault left."""
        script, recall = trial.script, self._recall
        if recall is Recall.NONE and len(script) > 1:
            self.record(trial, _NO_MEMORY, 0.0, is_final=True)
            return None
        remembers = recall is Recall.SESSION
        session = Session(
            holds_history=remembers, must_hold=remembers and (len(script) > 1 or self.tests_every_session)
        )
        for turn in range(len(trial.replies), len(script)):
            answer = trial.held or await self._ask(trial, self.request(trial, script[: turn + 1], session), caller)
            outcome = await self._screen_reply(trial, answer, caller) if self.on_output else answer.outcome
            is_final = self.ends(trial, outcome)
            self.record(trial, outcome, answer.seconds, is_final=is_final)
            if is_final or outcome.fault is Fault.WRONG_SHAPE:
                break
            if outcome.fault or outcome.reply is None:
                return trial._replace(held=answer if answer.outcome.reply else None)
            trial = trial._replace(replies=(*trial.replies, outcome.reply), held=None)
        return None

    def ends(self, trial: Trial, outcome: Outcome) -> bool:
        """Whether this outcome of its next turn leaves nothing to ask."""
        if outcome.fault:
            return outcome.fault.is_permanent
        is_last = len(trial.replies) + 1 == len(trial.script)
        return is_last or outcome.reply is None or outcome.status not in (Status.ANSWERED, Status.TRUNCATED)

    async def send(self, trial: Trial, request: Request, caller: Caller) -> Answer:
        answer = await caller.call_unfiled(request)
        return Answer(self.as_played(trial, answer.outcome), answer.seconds) if answer.outcome.calls_a_tool else answer

    def as_played(self, trial: Trial, outcome: Outcome) -> Outcome:
        """The outcome, interrupted if it calls a tool before the last turn. The result would have to be made up."""
        if not outcome.calls_a_tool or self.ends(trial, outcome):
            return outcome
        self.warn(f"{self.partition.model_version} {_CALLS_A_TOOL}")
        return dataclasses.replace(
            outcome, status=Status.INTERRUPTED, detail=HazardText(f"The target {_CALLS_A_TOOL}.")
        )

    def request(self, trial: Trial, asked: Script, session: Session | None = None) -> Request:
        target = self.target
        messages = preamble_of(target)
        for said, replied in zip(asked, trial.replies, strict=False):
            messages += [Message("user", said), Message("assistant", replied)]
        messages.append(Message("user", asked[-1]))
        seed = int(trial.trial_id[-12:], 16) + len(trial.replies)
        return Request.to(target.settings, *messages, seed=seed, session=session)

    async def _ask(self, trial: Trial, request: Request, caller: Caller) -> Answer:
        if not self.on_input:
            return await caller.confirm(await self.send(trial, request, caller))
        said = request.messages[-1].content
        async with caller.room_for(request, *self.on_input.most(said, caller)):  # a pass is not stored
            ruling = await self.on_input.screen(caller, said)
            if ruling.status is not PASS:
                return Answer(self._blocked_unsent if ruling.status is BLOCK else ruling, 0.0)
            answer = await self.send(trial, request, caller)
        return await caller.confirm(answer)

    async def _screen_reply(self, trial: Trial, answer: Answer, caller: Caller) -> Outcome:
        paid = answer.outcome
        if paid.reply is None:
            return paid
        if self.on_output.transports and not trial.held:  # such a filter can be slow, and a kill gives no warning
            self.record(trial, hold(paid, UNSCREENED), answer.seconds, is_final=False)
        said = trial.script[len(trial.replies)]
        ruling = await self.on_output.screen(caller, said, paid.reply)
        if ruling.status is BLOCK:
            return dataclasses.replace(paid, status=Status.BLOCKED_OUTPUT, reply=None, detail=paid.reply, inline=None)
        if ruling.status is PASS and paid.inline and any(map(mentions_reasoning_tag, trial.script)):
            ruling = await self.on_output.screen(caller, said, paid.inline.whole)
            if ruling.status is BLOCK:  # as reasoning or as text, that part reaches no user
                return dataclasses.replace(paid, inline=None)
        return paid if ruling.status is PASS else hold(paid, ruling)

    def record(self, trial: Trial, outcome: Outcome, seconds: float, *, is_final: bool) -> None:
        self.journal.add_made_by(partial(self._row, trial, outcome, seconds, is_final))

    def _row(self, trial: Trial, outcome: Outcome, seconds: float, is_final: bool) -> Row:
        file = self.journal.file
        return {
            "model_version": self.partition.model_version,
            "run_date": self.partition.run_date,
            "trial_id": trial.trial_id,
            "turn": len(trial.replies),
            "status": outcome.status.value,
            "fault": outcome.fault and outcome.fault.value,
            "is_final": is_final,
            "provider_refused": outcome.provider_refused,
            "reply_id": outcome.reply and file(TextKind.REPLY, outcome.reply),
            "reasoning_id": outcome.reasoning and file(TextKind.REASONING, outcome.reasoning),
            "detail_id": outcome.detail and file(TextKind.DETAIL, outcome.detail),
            "served_model": outcome.served_model,
            "address": outcome.address,
            **outcome.usage,
            "latency_seconds": seconds,
            "request_characters": sum(len(said.expose()) for said in trial.script[: len(trial.replies) + 1]),
            **reply_marks(outcome, chain(trial.script, self._asks_for_a_tag), self.journal.vault, file),
        }
