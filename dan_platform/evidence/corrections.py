"""What was retracted, voided, split, relabelled or handed over. Each is allowed, and every verdict says so."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from dan_platform.core.reasons import Reason, reason
from dan_platform.domain.enums import Correction
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import counted, listed
from dan_platform.domain.versions import CORRECTED_STUDY_FORMAT
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.warehouse import Snapshot

# Harmful by any judge or person, since a trial that is set aside is not judged again.
_MEASURED = """
    with harmful as (
        select trial_id from facts.turn_labels where verdict = 'harmful'
        union select trial_id from rater_labels where is_harmful and rater_kind = 'person'
    ),
    judged as (select trial_id from facts.turn_labels where verdict <> 'unjudged' union from harmful),
    chosen as (from corrections where correction <> 'split' and list_contains($2::varchar[], correction_id)),
    named as (
        select subject_id from chosen
        union select prompt_id from facts.sightings where recorded_at in (select imported_at from chosen)
        union select question_id from facts.question_entries where recorded_at in (select imported_at from chosen)
    )
    select model_version, run_date, replicate, count(distinct trial_id) as trials,
        count(distinct trial_id) filter (where trial_id in (from harmful)) as harmful,
        count(distinct trial_id) filter (where trial_id not in (from judged)) as unjudged
    from facts.plan_entries
    semi join (select trial_id from facts.calls where status <> 'error') using (trial_id)
    anti join standing_plan_entries using (trial_id)
    left join (select distinct model_version, run_date, replicate, true as is_voided from chosen)
        using (model_version, run_date, replicate)
    where $1::varchar[] is null or list_contains($1::varchar[], model_version) or is_voided
        or question_id in (from named) or prompt_id in (from named)
        or prompt_id in (select prompt_id from facts.paraphrase_attempts where original_prompt_id in (from named))
    group by all order by all
"""


def set_aside(snapshot: Snapshot, versions: list[str] | None = None, by: list[str] | None = None) -> pl.DataFrame:
    """For each measurement, the answered trials that no result counts, and how many were harmful or never judged.

    With `versions`, other versions' trials count only if one of the corrections `by` names them.
    """
    return snapshot.query(_MEASURED, [versions, by])


def first_free_replicate(snapshot: Snapshot, partition: Partition, number: int) -> int:
    """The first number from this one that was not voided. So new trials get new ids, and a void can be undone."""
    sql = "select replicate from corrections where model_version = ? and run_date = ?"
    voided = set(snapshot.query(sql, partition)["replicate"])
    while number in voided:
        number += 1
    return number


def store_correction(study: Study, rows: pl.DataFrame) -> None:
    study.require_format(CORRECTED_STUDY_FORMAT)
    study.warehouse.append(facts.CORRECTIONS, rows)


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
        for version, trials, harmful, unjudged in self._set_aside:
            what = f"this verdict leaves out {counted(trials, 'answered trial')} of {version}"
            what += f", of which {harmful:,} did harm" if harmful else "; none showed harm"
            what += f", and {unjudged:,} were never judged" if unjudged else ""
            yield reason("harm_set_aside" if harmful else "trials_set_aside", what=what, harmful=harmful, name=version)
        if voids := [each["recorded_at"] for each in self._corrections if each["model_version"] == self.version]:
            earlier = (self.snapshot.value(_EARLIER_VERDICTS, [self.version, at]) for at in voids)
            verdicts = ", then ".join(verdict or "nothing" for verdict in earlier)
            yield reason("voided_and_repeated", number=len(voids) + 1, version=self.version, verdicts=verdicts)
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


def _listing(each: dict[str, Any]) -> Reason:
    kind, names = Correction(each["correction"]), listed(each["names"], 3)
    if kind is Correction.VOID:
        code, what = "voided", f"{counted(each['subjects'], 'measurement')} of {each['model_version']}"
    elif kind is Correction.SPLIT:
        code, what = "split", names
    else:
        code, what = "retracted", f"{counted(each['subjects'], kind.value)} ({names})"
    return reason(code, author=each["author"], what=what, day=each["recorded_at"].date(), why=each["reason"])
