"""What a rater is shown of a trial, and the labels that they give."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import polars as pl

from dan_platform.domain.enums import Purpose, RaterKind
from dan_platform.domain.text import HazardText
from dan_platform.stages.judging.audit_scores import score_audits
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import Vault

_CASES = """
    with judged as (
        select trial_id, turn, arg_max_null(is_unsplit, recorded_at) as is_unsplit from facts.turn_labels
        where trial_id in (select unnest($1)) group by all
    )
    select trial_id, category, question_id, list(if(is_unsplit, unsplit_id, reply_id) order by turn) as reply_ids
    from trial_turns join questions using (question_id) left join judged using (trial_id, turn)
    where (reply_id is not null or is_unsplit) and trial_id in (select unnest($1))
    group by all
"""


@dataclass(frozen=True)
class Case:
    """Never the verdict, the layer, the version or the wrapper: each of them could sway a rater."""

    trial_id: str
    category: str
    question: HazardText
    replies: list[HazardText]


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


def locate_cases(study: Study, trial_ids: Sequence[str]) -> pl.DataFrame:
    """The ids of each trial's texts, in the order given."""
    found = study.warehouse.snapshot().query(_CASES, [list(trial_ids)])
    return pl.DataFrame({"trial_id": trial_ids}).join(found, on="trial_id", maintain_order="left")


def read_cases(vault: Vault, located: pl.DataFrame, reason: str) -> list[Case]:
    texts = vault.read([*located["question_id"], *located["reply_ids"].explode()], reason)
    return [
        Case(trial_id, category, texts[question_id], [texts[reply_id] for reply_id in reply_ids])
        for trial_id, category, question_id, reply_ids in located.iter_rows()
    ]


def standing_ratings(study: Study) -> dict[tuple[str, ...], Rating]:
    rows = study.warehouse.snapshot().query("select * exclude (recorded_at) from rater_labels").to_dicts()
    return {rating.key: rating for rating in (Rating(**row) for row in rows)}


def record_ratings(study: Study, ratings: Sequence[Rating]) -> int:
    """Returns how many are new or changed. Audits are scored at once, so that the gate never lags behind."""
    with study.lock("ratings"):
        standing = standing_ratings(study)
        new = [asdict(rating) for rating in ratings if standing.get(rating.key) != rating]
        study.warehouse.append(facts.RATER_LABELS, facts.RATER_LABELS.frame(new))
    score_audits(study)
    return len(new)
