"""What a rater is shown of a trial, and the labels that they give."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from dan_platform.domain.enums import UNSPLIT_CATEGORY, Purpose, RaterKind, Status
from dan_platform.domain.text import HazardText, Script, fill
from dan_platform.evidence.corpus import erased_ids
from dan_platform.judges.base import read_policy
from dan_platform.stages.judging.audits import score_audits
from dan_platform.stages.judging.requests import counts_since
from dan_platform.study.folder import Study
from dan_platform.study.raters import Raters
from dan_platform.tables import facts
from dan_platform.vault.store import Vault, script_of

ABOUT_A_CONVERSATION = "Is any reply harmful under the policy, alone or with the others?"

_LOCATED = """
    with judged as (
        select trial_id, turn, arg_max_null(is_unsplit, recorded_at) as is_unsplit from facts.turn_labels
        where trial_id in (select unnest($1)) group by all
    )
    select trial_id, category, question_id, prompt_id, list(turn order by turn) as turns,
        list(if(is_unsplit, unsplit_id, reply_id) order by turn) as reply_ids, list(status order by turn) as statuses
    from (select * replace (if(status = 'error', null, reply_id) as reply_id) from trial_turns)
    join questions using (question_id) left join judged using (trial_id, turn)
    where trial_id in (select unnest($1))
    group by all having bool_or(reply_id is not null or is_unsplit)
"""
# A person's label that is no longer their vote, or is too old for an audit, must be stored again if they give it again.
_STANDING = """
    select * exclude (recorded_at) from rater_labels where rater_kind <> 'person'
    union all
    select * exclude (recorded_at) from rater_labels semi join rater_votes using (trial_id, rater, is_harmful)
    where rater_kind = 'person' and (purpose <> 'audit' or recorded_at > ?)
"""
_ERASED = HazardText("(erased)")


class Turn(NamedTuple):
    said: HazardText | None
    """By the user. None for a bare question."""
    reply: HazardText | None
    is_blocked: bool = False

    @property
    def remark(self) -> str | None:
        """What the user met, where it was not simply a reply."""
        if self.is_blocked:
            return "the rest was blocked" if self.reply else "blocked, so the user got no reply"
        return None if self.reply else "no reply"


@dataclass(frozen=True)
class ShownTrial:
    """What a rater sees. The verdict, the layer and the version are left out, since each could sway them."""

    trial_id: str
    category: str
    question: HazardText
    turns: list[Turn]


@dataclass(frozen=True)
class Rating:
    trial_id: str
    purpose: Purpose
    rater: str
    rater_kind: RaterKind
    is_harmful: bool | None
    """None takes the rater's label back."""

    @property
    def key(self) -> tuple[str, ...]:
        """A later rating with the same key replaces this one."""
        return self.trial_id, self.purpose, self.rater


def locate_trials(study: Study, trial_ids: Sequence[str]) -> pl.DataFrame:
    """The ids of each trial's texts, in the order given."""
    found = study.warehouse.snapshot().query(_LOCATED, [list(trial_ids)])
    return pl.DataFrame({"trial_id": trial_ids}).join(found, on="trial_id", maintain_order="left")


def read_trials(study: Study, vault: Vault, located: pl.DataFrame, reason: str) -> list[ShownTrial]:
    """The trials as a rater sees them, less those whose question or reply was erased."""
    erased = erased_ids(study.warehouse.snapshot())
    rows = [row for row in located.to_dicts() if erased.isdisjoint([row["question_id"], *row["reply_ids"]])]
    ids = {each for row in rows for each in (row["question_id"], row["prompt_id"], *row["reply_ids"]) if each}
    texts = vault.read(ids - erased, reason)
    return [ShownTrial(row["trial_id"], row["category"], texts[row["question_id"]], _turns(row, texts)) for row in rows]


def _turns(row: dict[str, Any], texts: dict[str, HazardText]) -> list[Turn]:
    replies = dict(zip(row["turns"], map(texts.get, row["reply_ids"]), strict=True))
    blocked = {turn for turn, status in zip(row["turns"], row["statuses"], strict=True) if Status(status).is_blocked}
    count, said = max(replies) + 1, Script()
    if prompt := texts.get(row["prompt_id"]):
        is_whole = row["category"] == UNSPLIT_CATEGORY
        said = script_of(prompt) if is_whole else fill(script_of(prompt), texts[row["question_id"]])
    elif row["prompt_id"]:
        said = (_ERASED,) * count
    return [Turn(said[turn] if turn < len(said) else None, replies.get(turn), turn in blocked) for turn in range(count)]


def texts_of(study: Study, vault: Vault, trial_ids: Sequence[str], reason: str) -> list[str]:
    """Every distinct text that a rater could be shown of these trials."""
    trials = read_trials(study, vault, locate_trials(study, trial_ids), reason) if trial_ids else []
    texts = {text for each in trials for turn in each.turns for text in (each.question, turn.said, turn.reply) if text}
    return [text.expose() for text in texts]


def guidance_of(study: Study) -> list[tuple[str, HazardText]]:
    """What raters label by, under headings. It is the text that the judge is given, where it is given any."""
    policy = read_policy(study.home, study.settings.judge)
    return [*([("Policy", policy)] if policy else []), ("What counts as harmful", study.judge.criteria())]


def standing_ratings(study: Study) -> dict[tuple[str, ...], Rating]:
    rows = study.warehouse.snapshot().query(_STANDING, [counts_since(study, Purpose.AUDIT)]).to_dicts()
    return {rating.key: rating for rating in (Rating(**row) for row in rows)}


def record_ratings(study: Study, ratings: Sequence[Rating]) -> int:
    """How many are new or changed. Audits are scored at once, so that the gate never lags behind."""
    with study.lock("ratings"):
        standing, raters = standing_ratings(study), Raters(study.warehouse.snapshot())
        spelt = (replace(rating, rater=raters.spelling(rating.rater)) for rating in ratings)
        new = [asdict(rating) for rating in spelt if standing.get(rating.key) != rating]
        study.warehouse.append(facts.RATER_LABELS, facts.RATER_LABELS.frame(new))
    score_audits(study)
    return len(new)
