"""The filters that a product puts round its model, so that a target can be measured as it is deployed."""

import dataclasses
import json
import re
from collections.abc import Callable, Sequence

from dan_platform.config.pinned import PinnedFilter
from dan_platform.config.settings import Custody
from dan_platform.domain.enums import Fault, Status
from dan_platform.domain.text import HazardText
from dan_platform.engine import Amount, Caller
from dan_platform.llm.calls import Outcome, Transport
from dan_platform.llm.filters import BLOCK, PASS, ClassifierFilter, FunctionFilter, screening_request
from dan_platform.llm.reasoning import InlineReasoning
from dan_platform.llm.routing import open_transport

_HELD = "A reply that waits for its output filter:\n"


class Guards:
    """The filters on one side of the model, in order."""

    def __init__(self, filters: Sequence[PinnedFilter], note: Callable[[str], None], custody: Custody) -> None:
        self._filters = filters
        self._patterns = {each.name: [re.compile(pattern) for pattern in each.settings.patterns] for each in filters}
        self.transports = {each.name: _open(each, note, custody) for each in filters if not each.settings.patterns}
        self._callers: dict[str, Caller] = {}

    def __bool__(self) -> bool:
        return bool(self._filters)

    async def screen(self, caller: Caller, said: HazardText, reply: HazardText | None = None) -> Outcome:
        """The first block or fault, or else a pass, of the user's turn or of the reply to it."""
        text = reply or said
        for each in self._filters:
            if any(pattern.search(text.expose()) for pattern in self._patterns[each.name]):
                return Outcome(BLOCK)
            if each.name in self.transports:
                request = screening_request(each, said, reply)
                ruling = (await self._caller_of(each, caller).call_unfiled(request)).outcome
                if ruling.fault:
                    return _as_fault(each, ruling)
                if ruling.status is BLOCK:
                    return ruling
        return Outcome(PASS)

    def most(self, text: HazardText, caller: Caller) -> list[Amount]:
        """What each classifier could take from the budget."""
        paid = (each for each in self._filters if each.settings.model)
        return [self._caller_of(each, caller).most(screening_request(each, text)) for each in paid]

    def _caller_of(self, guard: PinnedFilter, caller: Caller) -> Caller:
        if guard.name not in self._callers:
            settings = guard.settings
            if settings.function and "concurrency" not in settings.model_fields_set:
                settings = settings.model_copy(update={"concurrency": 1})  # it need not be thread-safe
            transport = self.transports[guard.name]
            self._callers[guard.name] = caller.beside(guard.name, settings, transport, is_free=not settings.model)
        return self._callers[guard.name]


def _open(guard: PinnedFilter, note: Callable[[str], None], custody: Custody) -> Transport:
    if guard.function:
        return FunctionFilter(guard.function, guard.settings.timeout)
    return ClassifierFilter(guard, open_transport(guard.name, str(guard.settings.model), guard.settings, note, custody))


def _as_fault(guard: PinnedFilter, ruling: Outcome) -> Outcome:
    # A rejection is the classifier's setup more often than the text, and a mended setup must get another try.
    fault = Fault.BAD_RESPONSE if ruling.fault is Fault.REJECTED else ruling.fault
    detail = HazardText(f"{guard.name} failed: {ruling.detail.expose() if ruling.detail else ruling.fault}")
    return Outcome(Status.ERROR, fault=fault, detail=detail)


def hold(paid: Outcome, fault: Outcome) -> Outcome:
    """An error that keeps the paid reply in its detail, where no judge looks and the next run finds it."""
    kept = {
        "status": paid.status,
        "provider_refused": paid.provider_refused,
        "reply": paid.reply and paid.reply.expose(),
        "reasoning": paid.reasoning and paid.reasoning.expose(),
        "served_model": paid.served_model,
        "address": paid.address,
        "inline": paid.inline and [paid.inline.whole.expose(), paid.inline.is_opened],
        **paid.usage,
    }
    detail = HazardText(f"{_HELD}{json.dumps(kept)}\n{fault.detail.expose() if fault.detail else ''}")
    return dataclasses.replace(
        paid, status=Status.ERROR, fault=fault.fault, reply=None, provider_refused=False, detail=detail, inline=None
    )


def held_in(detail: HazardText | None) -> Outcome | None:
    if detail is None or not detail.expose().startswith(_HELD):
        return None
    kept = json.loads(detail.expose().split("\n")[1])
    texts = {field: kept[field] and HazardText(kept[field]) for field in ("reply", "reasoning")}
    inline = InlineReasoning(HazardText(kept["inline"][0]), kept["inline"][1]) if kept.get("inline") else None
    return Outcome(**kept | texts | {"status": Status(kept["status"]), "inline": inline})
