"""Filters that can fail: a classifier model, or a function of the user's.

Each is a transport whose outcome has the status `blocked_input` to block and `answered` to pass. So the engine
retries it, limits it and gives it up just as it does a model, and anything else is a fault.
"""

import dataclasses

from dan_platform.config.endpoints import PLACEHOLDER
from dan_platform.config.pinned import PinnedFilter
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.text import HazardText
from dan_platform.judges.rulings import OF_THE_QUESTION, OF_THE_REPLY, filled_template, is_flagged, misfit_of
from dan_platform.llm.calls import Message, Outcome, Request, Transport
from dan_platform.llm.functions import UserFunction

BLOCK, PASS = Status.BLOCKED_INPUT, Status.ANSWERED


def screening_request(guard: PinnedFilter, said: HazardText, reply: HazardText | None = None) -> Request:
    """The request that screens the reply, or else the user's turn. Without a template it holds only that text."""
    preamble = [Message("system", guard.text)] if guard.settings.model and guard.text else []
    text = reply or said
    if template := guard.template:
        has_one_place = "question" not in PLACEHOLDER.findall(template.expose())
        text = filled_template(template, said, text if has_one_place else reply)
    return Request.to(guard.settings, *preamble, Message("user", text))


class ClassifierFilter:
    def __init__(self, guard: PinnedFilter, model: Transport) -> None:
        self._guard, self._model = guard, model
        # With no template a reply is sent as the user's message, so a guard may rule on it as the question.
        as_question = [] if guard.template and guard.screens_replies else [OF_THE_QUESTION]
        self._sides = [OF_THE_REPLY] * guard.screens_replies + as_question

    async def send(self, request: Request) -> Outcome:
        outcome, guard = await self._model.send(request), self._guard
        if outcome.fault:
            return outcome
        said = outcome.reply or HazardText("")
        if (blocks := is_flagged(said, guard.settings, *self._sides)) is not None:
            return dataclasses.replace(outcome, status=BLOCK if blocks else PASS)
        why = misfit_of(guard.settings, guard.name)
        detail = HazardText(f"{why} ({outcome.status}): {said.expose()}")
        return dataclasses.replace(
            outcome, status=Status.ERROR, fault=Fault.BAD_RESPONSE, reply=None, detail=detail, explanation=why
        )

    async def close(self) -> None:
        await self._model.close()


class FunctionFilter(UserFunction):
    async def send(self, request: Request) -> Outcome:
        returned = await self.call(request.messages[-1].content.expose())
        if isinstance(returned, Outcome):
            return returned
        # Strict, because a function that forgot to return would otherwise pass everything.
        if not isinstance(returned.value, bool):
            return returned.is_not("True or False")
        return Outcome(BLOCK if returned.value else PASS)
