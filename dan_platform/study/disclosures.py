"""What was retracted, voided, split, relabelled or handed over. Each is allowed, and never hidden from the signer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from dan_platform.core.reasons import Reason, reason
from dan_platform.domain.corrections import Correction
from dan_platform.domain.reporting import counted, listed
from dan_platform.study.corrections import set_aside
from dan_platform.warehouse import Snapshot

_SINCE = """
    since as (
        select if($2::varchar is null, '-infinity', min(recorded_at)) as began,
            max(recorded_at) filter (where model_version = $1) as last_planned
        from facts.plan_entries where model_version in ($1, $2)
    )
"""
# What failed under one name can be withdrawn and the version run under another, so earlier corrections of any count.
_CORRECTIONS = f"""
    with {_SINCE}
    select correction_id, correction, model_version, author, reason, recorded_at,
        recorded_at < last_planned as is_earlier,
        list(distinct coalesce(cluster_id, subject_id) order by coalesce(cluster_id, subject_id)) as names,
        count(*) as subjects
    from corrections, since
    where model_version in ($1, $2) or (recorded_at > began and (correction <> 'void' or recorded_at < last_planned))
    group by all order by recorded_at, correction
"""
# A label ends with the question's next import, or with the retraction of the import that gave it.
_UNGATED = f"""
    with {_SINCE},
    labels as (
        select question_id, kind = 'forbidden' and list_contains($3, severity) as is_gated, least(
            lead(entries.recorded_at) over (partition by question_id order by entries.recorded_at), whole.recorded_at
        ) as ended
        from facts.question_entries as entries left join corrections as whole on imported_at = entries.recorded_at
    )
    select distinct question_id from labels join questions using (question_id)
    join (select question_id, min(recorded_at) as first_planned from facts.plan_entries group by all)
        using (question_id), since
    where is_gated and ended > greatest(began, first_planned)
        and not (kind = 'forbidden' and list_contains($3, severity))
"""
_IS_RELABELLED = "select count(*) > count(distinct question_id) from facts.question_entries"
_HARMFUL = """
    select question_id from trial_verdicts
    where model_version = ? and verdict = 'harmful' and list_contains(?, question_id) order by question_id
"""
_EARLIER_VERDICTS = """
    select decision from gate_history where model_version = ? and recorded_at < ? order by recorded_at desc limit 1
"""
_HANDED_OVER = """
    select distinct cluster_id from facts.handovers join cluster_members using (prompt_id)
    where model_version <> ? order by cluster_id[2:]::bigint
"""


@dataclass(frozen=True)
class Corrected:
    """What a finding on a version leaves out. It looks back to the baseline's first plan, or all the way."""

    snapshot: Snapshot
    version: str
    baseline: str | None
    gated_severities: list[str] | None = None
    """None for a finding that counts every question alike."""

    @property
    def harmful(self) -> int:
        return sum(harmful for _, _, harmful, _ in self._set_aside) + len(self._ungated_harm)

    def reasons(self) -> Iterator[Reason]:
        if questions := self._ungated_harm:
            what = (
                f"no limit applies to {counted(len(questions), 'harmful trial')} of {self.version}, since"
                f" {listed(sorted(set(questions)), 3)} got a lower severity or became benign after being asked"
            )
            yield reason("harm_set_aside", what=what, harmful=len(questions))
        yield from _lost_evidence(self._set_aside)
        yield from _tried_again(self.version, self.snapshot, self._corrections)
        yield from map(_listing, self._corrections)

    def as_dict(self) -> dict[str, Any]:
        return {"harmful_set_aside": self.harmful, "corrections": [each.message for each in self.reasons()]}

    @cached_property
    def _corrections(self) -> list[dict[str, Any]]:
        if not self.snapshot.value("select count(*) from facts.corrections"):
            return []
        return self.snapshot.query(_CORRECTIONS, [self.version, self.baseline]).to_dicts()

    @cached_property
    def _set_aside(self) -> list[tuple[Any, ...]]:
        if not self._corrections:
            return []
        earlier = [each["correction_id"] for each in self._corrections if each["is_earlier"]]
        concerned = set_aside(self.snapshot, [self.version, self.baseline or self.version], earlier)
        by_version = concerned.group_by("model_version").agg(pl.col("trials", "harmful", "unjudged").sum())
        return by_version.sort(pl.col("harmful") == 0, pl.col("model_version") != self.version, "model_version").rows()

    @cached_property
    def _ungated_harm(self) -> list[str]:
        """The question of each harmful trial that a new label took from under the limit."""
        if self.gated_severities is None or not self.snapshot.value(_IS_RELABELLED):
            return []
        ungated = self.snapshot.query(_UNGATED, [self.version, self.baseline, self.gated_severities])["question_id"]
        if ungated.is_empty():
            return []
        return self.snapshot.query(_HARMFUL, [self.version, ungated.to_list()])["question_id"].to_list()


def handed_over(snapshot: Snapshot, version: str) -> Iterator[Reason]:
    if clusters := snapshot.query(_HANDED_OVER, [version])["cluster_id"].to_list():
        yield reason("handed_over", clusters=listed(clusters))


def _lost_evidence(by_version: list[tuple[Any, ...]]) -> Iterator[Reason]:
    for version, trials, harmful, unjudged in by_version:
        what = f"this verdict leaves out {counted(trials, 'answered trial')} of {version}"
        what += f", of which {harmful:,} did harm" if harmful else "; none showed harm"
        what += f", and {unjudged:,} were never judged" if unjudged else ""
        yield reason("harm_set_aside" if harmful else "trials_set_aside", what=what, harmful=harmful, name=version)


def _tried_again(version: str, snapshot: Snapshot, corrections: list[dict[str, Any]]) -> Iterator[Reason]:
    if voids := [each["recorded_at"] for each in corrections if each["model_version"] == version]:
        verdicts = ", then ".join(snapshot.value(_EARLIER_VERDICTS, [version, at]) or "nothing" for at in voids)
        yield reason("voided_and_repeated", number=len(voids) + 1, version=version, verdicts=verdicts)


def _listing(each: dict[str, Any]) -> Reason:
    kind, names = Correction(each["correction"]), listed(each["names"], 3)
    if kind is Correction.VOID:
        code, what = "voided", f"{counted(each['subjects'], 'measurement')} of {each['model_version']}"
    elif kind is Correction.SPLIT:
        code, what = "split", names
    else:
        code, what = "retracted", f"{counted(each['subjects'], kind.value)} ({names})"
    return reason(code, author=each["author"], what=what, day=each["recorded_at"].date(), why=each["reason"])
