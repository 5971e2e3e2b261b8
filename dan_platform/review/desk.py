"""What the raters' windows may do, and who is at each. It knows nothing of HTTP."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from dan_platform.domain.errors import InputError
from dan_platform.review.queues import OvertakenError, Panel, Queue, as_set_today
from dan_platform.stages.judging.ratings import guidance_of
from dan_platform.study.folder import Study
from dan_platform.study.raters import Raters, fault_in_name, person_of

_SHOWN = ("id", "answer", "is_tied", "is_optional")


class NameInUseError(InputError):
    """Either one person has two windows, or two people would share one vote."""


@dataclass
class Desk:
    study: Study
    queues: dict[str, Queue]
    first_rater: str | None = None
    """The name of the first window. Any other is asked for its own."""
    ties_only: bool = False
    first_queue: str | None = None
    answers: Counter[str] = field(default_factory=Counter)
    """By queue."""
    _windows: dict[str, str] = field(default_factory=dict)
    """The rater at each, until they finish. A window that falls silent may only be asleep, so it stays."""
    _checked: set[str] = field(default_factory=set)
    _offered: set[tuple[str, str]] = field(default_factory=set)
    _answered: set[tuple[str, str, str]] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.first_rater is not None:
            self.first_rater = self.name_of(self.first_rater)

    def name_of(self, given: str) -> str:
        """The name as the study spells it, checked before it reaches the access log or a table."""
        if (name := given.strip()) not in self._checked:
            if fault := fault_in_name(name, self._texts, is_typed=True):
                raise InputError(f"the rater's name {fault}", "give a plain name")
            self._checked.add(name)
        return Raters(self.study.warehouse.snapshot()).spelling(name)

    def _texts(self) -> list[str]:
        return [text for queue in self.queues.values() for text in queue.texts("check a rater's name")]

    def sign_in(self, window: str, given: str, *, is_same_person: bool) -> str | None:
        """The window's rater, or None if it must ask."""
        if not (given := given or self._windows.get(window) or self.first_rater or ""):
            return None
        rater = self.name_of(given)
        is_new = person_of(self._windows.get(window, "")) != person_of(rater)
        if is_new and not is_same_person and person_of(rater) in map(person_of, self._windows.values()):
            raise NameInUseError(f"{rater} has another window here", "two people need two names")
        self._windows[window], self.first_rater = rater, None
        return rater

    def leave(self, rater: str) -> int:
        """How many other people have not finished."""
        self._windows = {key: name for key, name in self._windows.items() if person_of(name) != person_of(rater)}
        return len(set(map(person_of, self._windows.values())))

    def listing(self, rater: str) -> dict[str, Any]:
        """The rater's queues. The page starts in the most recently asked of those that lack answers."""
        queues, urgency = [], {}
        for name, queue in self.queues.items():
            items = queue.items(rater)
            if self.ties_only:
                items = [item for item in items if item.is_tied or (name, item.id, rater) in self._answered]
            if items:
                self._offered.update((name, item.id) for item in items)
                due = [item for item in items if item.answer is None and not item.is_optional]
                is_open = any(item.is_open for item in due)
                urgency[name] = name == self.first_queue, is_open, bool(due), queue.asked_at()
                shown = [{key: getattr(item, key) for key in _SHOWN} for item in items]
                queues.append({"name": name, **queue.wording._asdict(), "items": shown})
        start = max(urgency, key=urgency.__getitem__, default=None)
        return {"rater": rater, "queues": queues, "start": start, "ties_only": self.ties_only}

    def guidance(self) -> list[tuple[str, str]]:
        return [(heading, text.expose()) for heading, text in guidance_of(as_set_today(self.study))]

    def show(self, queue: str, item: str, rater: str) -> list[Panel]:
        if not (panels := self._holding(queue, item).show(item, f"review page: {item} shown to {rater}")):
            raise OvertakenError("an item was erased or withdrawn", "it has left the queue")
        return panels

    def record(self, queue: str, item: str, rater: str, answer: bool | None, before: object) -> None:
        """Stores an answer. `before` is the one that the page believes this rater to have given."""
        held = self._holding(queue, item)
        standing = next((each.answer for each in held.items(rater) if each.id == item), before)
        if standing not in (before, answer):
            cause = f"{rater} has answered that in another window, so it was left as it is"
            raise OvertakenError(cause, "if that was someone else, change your name")
        held.record(item, rater, answer)
        self._answered.add((queue, item, rater))
        self.answers[queue] += 1

    def _holding(self, queue: str, item: str) -> Queue:
        """The queue, if it has offered the item. So the page is no way to read the rest of the vault."""
        if (queue, item) not in self._offered:
            raise InputError("that item is not in the queue", "reload the page")
        return self.queues[queue]
