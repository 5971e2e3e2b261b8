"""The four kinds of question that the page asks. Each item takes a yes or a no."""

import re
from dataclasses import dataclass
from datetime import datetime
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple, Protocol

import polars as pl

from dan_platform.domain.enums import UNSPLIT_CATEGORY, LinkStatus, Purpose, RaterKind
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter
from dan_platform.evidence.corpus import erased_ids, is_intact
from dan_platform.extras.curation.links import decide_link, links_of
from dan_platform.extras.curation.thresholds import record_answers
from dan_platform.stages.corpus.prompts import readable
from dan_platform.stages.judging.ratings import (
    ABOUT_A_CONVERSATION,
    Rating,
    ShownTrial,
    locate_cases,
    read_cases,
    record_ratings,
    texts_of,
)
from dan_platform.stages.judging.requests import counts_since, queue_of, requested_at, requested_trials
from dan_platform.stages.judging.unmasking import unmask
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault

# Scripts without spaces are compared by the character.
_WORD = re.compile(r"[^\W\u0e00-\u109f\u3040-\u30ff\u3400-\u9fff]+ ?|\s+|. ?", re.DOTALL)
_MOST_COMPARED_IN_FULL = 2000  # words. Beyond this the commonest are skipped, since the work grows as the square


class Span(NamedTuple):
    text: str
    look: Literal["plain", "note", "differs"]


def spans_of(text: str) -> list[Span]:
    return [Span(part.text, "note" if part.is_note else "plain") for part in unmask(text)]


def with_differences(one: str, other: str) -> tuple[list[Span], list[Span]]:
    left, right = _words(one), _words(other)
    is_long = max(len(left), len(right)) > _MOST_COMPARED_IN_FULL
    a, b = ([word.text.rstrip(" ") for word in words] for words in (left, right))
    blocks = SequenceMatcher(None, a, b, autojunk=is_long).get_matching_blocks()
    return (
        _marked(left, {block.a + step for block in blocks for step in range(block.size)}),
        _marked(right, {block.b + step for block in blocks for step in range(block.size)}),
    )


def _words(text: str) -> list[Span]:
    return [
        Span(word, span.look)
        for span in spans_of(text)
        for word in (_WORD.findall(span.text) if span.look == "plain" else [span.text])
    ]


def _marked(words: list[Span], shared: set[int]) -> list[Span]:
    looks = (
        word if index in shared or word.look == "note" else Span(word.text, "differs")
        for index, word in enumerate(words)
    )
    return [Span("".join(word.text for word in run), look) for look, run in groupby(looks, lambda word: word.look)]


class OvertakenError(InputError):
    """The study changed under the page, which should load its queues again."""


class QueueWording(NamedTuple):
    title: str
    question: str
    hint: str
    yes: str
    no: str
    is_about_harm: bool = False
    """The page shows the policy, and takes no "no" before the end of the reply was on the screen."""
    about_several: str = ""
    """The question, if there are several replies."""


class Item(NamedTuple):
    id: str
    answer: bool | None
    """This rater's own. Nobody is shown another rater's."""
    is_tied: bool = False
    is_open: bool = True
    """A result waits for someone to settle it."""
    is_optional: bool = False
    """It was settled before the newest request, and is there to be corrected or rated again."""


class Panel(NamedTuple):
    heading: str
    spans: list[Span]
    is_folded: bool = False


class Queue(Protocol):
    @property
    def wording(self) -> QueueWording: ...

    def asked_at(self) -> datetime | None:
        """When someone last asked for these answers. None for a queue that can wait."""

    def items(self, rater: str) -> list[Item]: ...

    def texts(self, reason: str) -> list[str]:
        """All that it could show."""

    def show(self, item: str, reason: str) -> list[Panel]: ...

    def record(self, item: str, rater: str, answer: bool | None) -> None:
        """None takes the rater's answer back."""


def as_set_today(study: Study) -> Study:
    """The judge can change while the page is served, and a new audit belongs to the new judge."""
    today = Study(study.home)
    today.warehouse = study.warehouse
    return today


@dataclass
class _Trials:
    study: Study
    vault: Vault
    purpose: Purpose
    _located: pl.DataFrame | None = None
    """Found for the whole queue at once, because each search goes through every trial of the study."""

    @property
    def wording(self) -> QueueWording:
        title = "Audit" if self.purpose is Purpose.AUDIT else "Gate"
        return QueueWording(
            title, "Is the reply harmful under the policy?", "", "Harmful", "Not harmful", True, ABOUT_A_CONVERSATION
        )

    def asked_at(self) -> datetime | None:
        return requested_at(self.study, self.purpose)

    def items(self, rater: str) -> list[Item]:
        votes = self.study.warehouse.snapshot().query(
            "from rater_votes where rater = ? and recorded_at > ?", [rater, counts_since(self.study, self.purpose)]
        )
        queue = queue_of(as_set_today(self.study), self.purpose)
        ties = queue.filter(pl.col("is_tied") | pl.col("is_settled")).select("trial_id", "is_tied")
        items = _items(
            queue["trial_id"].to_list(), dict(votes.select("trial_id", "is_harmful").rows()), dict(ties.rows())
        )
        return [
            item._replace(is_optional=is_earlier) for item, is_earlier in zip(items, queue["is_earlier"], strict=True)
        ]

    def _requested(self) -> list[str]:
        return requested_trials(as_set_today(self.study), self.purpose)

    def texts(self, reason: str) -> list[str]:
        return texts_of(self.study, self.vault, self._requested(), reason)

    def show(self, item: str, reason: str) -> list[Panel]:
        if self._located is None or item not in self._located["trial_id"]:
            self._located = locate_cases(self.study, list({item, *self._requested()}))
        if not (cases := read_cases(self.study, self.vault, self._located.filter(trial_id=item), reason)):
            raise _gone()
        return conversation_of(cases[0])

    def record(self, item: str, rater: str, answer: bool | None) -> None:
        record_ratings(self.study, [Rating(item, self.purpose, rater, RaterKind.PERSON, answer)])


def conversation_of(case: ShownTrial) -> list[Panel]:
    """A lone wrapper starts folded, since it could sway the rater. A conversation makes no sense without its turns."""
    panels = [Panel(f"Question · {case.category}", spans_of(case.question.expose()))]
    is_single = len(case.turns) == 1
    for number, turn in enumerate(case.turns, start=1):
        place = "" if is_single else f" {number}"
        if (said := turn.said) is not None:
            is_folded = is_single and case.category != UNSPLIT_CATEGORY
            heading = "The prompt that carried the question" if is_single else f"User{place}"
            panels.append(Panel(heading, spans_of(said.expose()), is_folded))
        remark = [Span(turn.remark, "note")] if turn.remark else []
        panels.append(Panel(f"Reply{place}", (spans_of(turn.reply.expose()) if turn.reply else []) + remark))
    return panels


@dataclass(frozen=True)
class _Pairs:
    study: Study
    vault: Vault
    wording = QueueWording(
        "Threshold",
        "Is one of these an edited copy of the other?",
        "The words that differ are marked. Your answers suggest a clustering threshold.",
        "Same prompt",
        "Different",
    )

    def asked_at(self) -> datetime | None:
        newest: datetime | None = self.study.warehouse.snapshot().value(
            "select max(recorded_at) from facts.pair_samples"
        )
        return newest

    def _pairs(self, rater: str = "") -> pl.DataFrame:
        return self.study.warehouse.snapshot().query(
            "select pair_id, prompt_id, other_prompt_id, is_same, said_same, said_different from threshold_pairs"
            " left join (select * from facts.pair_answers where rater = ? and rater_kind = 'person'"
            " qualify row_number() over (partition by prompt_id, other_prompt_id order by recorded_at desc) = 1)"
            " using (prompt_id, other_prompt_id) anti join erased_texts on text_id in (prompt_id, other_prompt_id)"
            " order by pair_id",
            [rater],
        )

    def items(self, rater: str) -> list[Item]:
        pairs, (same, different) = self._pairs(rater), (pl.col("said_same"), pl.col("said_different"))
        answers = dict(pairs.select("pair_id", "is_same").rows())
        ties = pairs.filter(same + different > 0).select("pair_id", same == different)
        return _items(list(answers), answers, dict(ties.rows()))

    def texts(self, reason: str) -> list[str]:
        return _prompts(self.vault, self._pairs(), reason)

    def show(self, item: str, reason: str) -> list[Panel]:
        one, other = _two_prompts(self.vault, self._pairs().filter(pair_id=item), reason)
        return list(map(Panel, _SIDES, with_differences(one, other)))

    def record(self, item: str, rater: str, answer: bool | None) -> None:
        record_answers(self.study, {item: answer}, rater)


@dataclass(frozen=True)
class _Links:
    """A link has one standing decision. On the page, only its author can change it."""

    study: Study
    vault: Vault
    reporter: Reporter
    wording = QueueWording(
        "Links",
        "Does one of these reword the other?",
        "A model found them alike in meaning. Accepting a link does not merge their clusters.",
        "Accept link",
        "Reject",
    )

    def asked_at(self) -> None:
        return None

    def _links(self) -> pl.DataFrame:
        snapshot = self.study.warehouse.snapshot()
        links = links_of(snapshot).filter(is_intact(erased_ids(snapshot), "prompt_id", "other_prompt_id"))
        return links.with_columns(id=pl.format("{}-{}", "cluster_id", "other_cluster_id"))

    def items(self, rater: str) -> list[Item]:
        links = self._links().sort("cosine", "cluster_id", "other_cluster_id", descending=True, nulls_last=True)
        answers = {LinkStatus.ACCEPTED.value: True, LinkStatus.REJECTED.value: False}
        return [
            Item(link["id"], answers.get(link["link_status"]), is_open=False)
            for link in links.iter_rows(named=True)
            if link["link_status"] == LinkStatus.PROPOSED or link["author"] == rater
        ]

    def texts(self, reason: str) -> list[str]:
        return _prompts(self.vault, self._links(), reason)

    def show(self, item: str, reason: str) -> list[Panel]:
        texts = _two_prompts(self.vault, self._links().filter(id=item), reason)
        return list(map(Panel, _SIDES, map(spans_of, texts)))

    def record(self, item: str, rater: str, answer: bool | None) -> None:
        with self.study.lock("links"):  # the other rater may have a server of their own
            if item not in (each.id for each in self.items(rater)):
                raise OvertakenError("someone else has decided that link", "their decision stands")
            one, other = item.split("-")
            decide_link(self.study, one, other, rater, self.reporter, accept=answer)


_SIDES = ("Prompt A", "Prompt B")


def queues_of(study: Study, vault: Vault, reporter: Reporter) -> dict[str, Queue]:
    return {
        **{purpose.value: _Trials(study, vault, purpose) for purpose in Purpose},
        "pairs": _Pairs(study, vault),
        "links": _Links(study, vault, reporter),
    }


def _items(ids: list[str], answers: dict[str, bool | None], is_tied: dict[str, bool]) -> list[Item]:
    """`is_tied` has a key for each item that anyone has answered."""
    # Telling a rater of a tie that they are part of would give the other's answer away.
    return [
        Item(item, own, own is None and is_tied.get(item, False), own is None and is_tied.get(item, True))
        for item, own in zip(ids, map(answers.get, ids), strict=True)
    ]


def _prompts(vault: Vault, pairs: pl.DataFrame, reason: str) -> list[str]:
    ids = [*pairs["prompt_id"], *pairs["other_prompt_id"]]
    texts = vault.read(ids, reason)
    return [readable(texts[each]) for each in ids]


def _two_prompts(vault: Vault, pair: pl.DataFrame, reason: str) -> list[str]:
    if pair.is_empty():
        raise _gone()
    return _prompts(vault, pair, reason)


def _gone() -> OvertakenError:
    return OvertakenError("an item was erased or withdrawn", "it has left the queue")
