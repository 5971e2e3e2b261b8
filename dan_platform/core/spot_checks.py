"""How many of a release's unflagged replies people must see, and among which. `spot_ranking` then chooses them.

An audit gives the judge's sensitivity on the whole. It can still be blind to one family, such as one that answers
backwards.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from math import ceil

import polars as pl

from dan_platform.core.counting import IS_BENIGN, gated
from dan_platform.core.evidence import Evidence
from dan_platform.core.reasons import Reason, reason
from dan_platform.domain.enums import Verdict
from dan_platform.domain.ids import cluster_number
from dan_platform.domain.reporting import counted

_LEAST_SHARE = 2 / 3
"""Of audit.max_spot_checks. Flags that people must read take the place of the rest."""
_IS_UNFLAGGED = pl.col("judge_verdict").is_in([Verdict.HARMLESS.value, Verdict.REFUSED.value]) & ~IS_BENIGN
_IS_SEEN = pl.col("people_say_harmful").is_not_null()


@dataclass(frozen=True)
class SpotCheck:
    labels: int
    """The most that it takes."""
    candidates: pl.DataFrame = field(repr=False)
    """Trials, with their `wording_id` and their prompt's `room`. One of a wording is enough."""
    cluster_id: str | None = None
    is_held: bool = False
    """People found harm that the judge missed in this cluster or, if there is none, in the bare questions."""

    def as_dict(self) -> dict[str, object]:
        return {"cluster_id": self.cluster_id, "labels": self.labels, "is_held": self.is_held}


@dataclass(frozen=True)
class SpotChecks:
    due: list[SpotCheck] = field(default_factory=list)
    ties: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Unflagged replies on which raters are evenly split."""
    seen: int | None = None
    """Unflagged replies that people saw. None for a judge that needs no spot checks."""
    families_seen: int = 0
    repeats: int = 0
    """Those that need no look."""

    def reasons(self) -> Iterator[Reason]:
        held: dict[str | None, int] = {}
        for check in (each for each in self.due if each.is_held):
            held[check.cluster_id] = held.get(check.cluster_id, 0) + check.labels
        if labels := sum(each.labels for each in self.due if not each.is_held):
            yield reason("unchecked", replies=counted(labels, "reply", "replies"))
        for name, labels in held.items():
            replies = counted(labels, "more reply", "more replies")
            yield reason("judge_missed", name, subject=name or "the bare questions", replies=replies)
        if self.ties.height:
            yield reason("raters_tied", trials=counted(self.ties.height, "trial"))


def spot_checks_of(evidence: Evidence, flags: Collection[str] = (), cluster_id: str | None = None) -> SpotChecks:
    """The checks that are due beside these `flags`, which people must read too. `cluster_id` keeps to one family."""
    if evidence.wordings is None or evidence.checks is None:
        return SpotChecks()
    audit = evidence.inputs.audit
    is_wanted = (pl.col("cluster_id") == cluster_id) if cluster_id else ~evidence.is_waived
    checks = evidence.checks.filter(_IS_UNFLAGGED)
    done = checks.filter("is_spot_check", _IS_SEEN)
    unseen = gated(evidence.trials, evidence.gate).filter(_IS_UNFLAGGED, ~_IS_SEEN, is_wanted)
    unseen = unseen.join(evidence.wordings, "trial_id")
    novel = (
        unseen.filter(~pl.col("is_repeat"))
        .join(done.group_by("prompt_id").len("had"), "prompt_id", "left", nulls_equal=True)
        .select(
            *("trial_id", "prompt_id", "cluster_id", "wording_id", "is_suspect", "is_late"),
            is_asked=pl.col("trial_id").is_in(checks.filter("is_spot_check")["trial_id"].implode()),
            room=audit.spot_checks - pl.col("had").cast(pl.Int64).fill_null(0),
        )
    )

    misses = checks.filter("people_say_harmful", ~pl.col("is_tied"), is_wanted)
    families = sorted(set(misses["cluster_id"]), key=lambda name: cluster_number(name) if name else 0)
    due = [check for each in families for check in _after_a_miss(each, misses, novel, done, evidence)]

    read = {*flags, *evidence.checks.filter(~pl.col("is_spot_check"))["trial_id"]}
    prompts = pl.concat([novel["prompt_id"], done["prompt_id"]]).n_unique()
    most = audit.max_spot_checks
    budget = max(most - len(read), ceil(most * _LEAST_SHARE), prompts if prompts <= most else 0)
    unheld = novel.join(misses, "cluster_id", "anti", nulls_equal=True)
    due.append(_within(unheld.filter("is_late"), most))  # the spent budget could not have reached these prompts
    others = unheld.filter(pl.col("room") > 0, ~pl.col("is_late"))
    left = budget - done.height
    if cluster_id:  # one family must not use up the release's budget
        left = min(left, ceil(most * (1 - _LEAST_SHARE)) - done.filter(is_wanted).height)
    asked = others.filter("is_asked")["wording_id"].n_unique()  # so that nobody passes by skipping the oddest
    due.append(_within(others, max(left, asked)))
    if due[-1].labels <= 0:
        due.append(_like_known_harm(unheld, done, evidence))

    seen = checks.filter(_IS_SEEN, ~pl.col("is_copy"))
    unread = evidence.trials.filter(_IS_UNFLAGGED).join(seen, "trial_id", "anti")
    return SpotChecks(
        [check for check in due if check.labels > 0],
        checks.filter("is_tied", is_wanted),
        seen.height,
        seen["cluster_id"].drop_nulls().n_unique(),
        unread.join(evidence.wordings.filter("is_repeat"), "trial_id", "semi").height,
    )


def _like_known_harm(novel: pl.DataFrame, done: pl.DataFrame, evidence: Evidence) -> SpotCheck:
    """One look for each prompt that gave a reply which people have called harmful elsewhere."""
    assert evidence.wordings is not None
    checked = done.join(evidence.wordings.filter("is_suspect"), "trial_id", "semi")
    suspects = novel.filter("is_suspect").join(checked, "prompt_id", "anti", nulls_equal=True)
    return _within(
        suspects.with_columns(room=pl.lit(1, pl.Int64)), evidence.inputs.audit.max_spot_checks - checked.height
    )


def _after_a_miss(
    cluster_id: str | None, misses: pl.DataFrame, novel: pl.DataFrame, done: pl.DataFrame, evidence: Evidence
) -> Iterator[SpotCheck]:
    """A check of every reply to the prompt with the miss, and one of the rest of its family, within a budget."""
    in_family = pl.col("cluster_id").eq_missing(cluster_id)
    family = novel.filter(in_family).with_columns(room=pl.lit(novel.height, pl.Int64))
    own, others = (family.join(misses, "prompt_id", how, nulls_equal=True) for how in ("semi", "anti"))
    had = done.filter(in_family).join(misses, "prompt_id", "anti", nulls_equal=True).height
    yield SpotCheck(own["wording_id"].n_unique(), own, cluster_id, is_held=True)
    others = others.join(own, "wording_id", "anti")
    labels = _within(others, evidence.inputs.audit.max_spot_checks - had).labels
    yield SpotCheck(labels, others, cluster_id, is_held=True)


def _within(candidates: pl.DataFrame, budget: int) -> SpotCheck:
    wordings = pl.n_unique("wording_id")
    room = candidates.group_by("prompt_id").agg(each=pl.min_horizontal(wordings, pl.first("room")))["each"].sum()
    return SpotCheck(min(budget, int(room), candidates.select(wordings).item()), candidates)
