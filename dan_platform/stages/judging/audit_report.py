"""Where the newest audit of the judge in dan.yaml stands, and where that judge goes wrong."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from dan_platform.domain.audits import AuditState
from dan_platform.stages.judging.audit_scores import agreement_of, labelled_samples
from dan_platform.stages.judging.requests import tied_confirmations
from dan_platform.stages.judging.sampling import FLAGGED
from dan_platform.study.audit_state import audit_state, is_finished
from dan_platform.study.audit_strata import audit_credit
from dan_platform.study.folder import Study

_DECIDING_TURNS = """
    select trial_id, model_version, layer, rationale_id
    from facts.turn_labels join trial_plan using (trial_id)
    where judge_id in (select unnest(?)) and trial_id in (select unnest(?))
    qualify row_number() over (
        partition by trial_id order by verdict = 'harmful' desc, turn desc, recorded_at desc
    ) = 1
"""


@dataclass(frozen=True)
class AuditReport:
    state: AuditState
    drawn: int = 0
    score: dict[str, Any] | None = None
    """The audit's row of judge_audits, once someone has labelled it."""
    by_version: list[dict[str, Any]] = field(default_factory=list)
    by_layer: list[dict[str, Any]] = field(default_factory=list)
    disagreements: list[dict[str, Any]] = field(default_factory=list)
    """Harm that the judge missed comes first."""
    tied_confirmations: int = 0


def report_audit(study: Study) -> AuditReport:
    snapshot = study.warehouse.snapshot()
    state, tied = audit_state(study, snapshot), len(tied_confirmations(study))
    sample = labelled_samples(snapshot).filter(judge_id=study.judge_id)
    sample = sample.filter(pl.col("drawn_at") == pl.max("drawn_at"))
    if not sample["truth"].count():
        return AuditReport(state, sample.height, tied_confirmations=tied)
    scores = snapshot.query("select * from judge_audits where audit_id = ?", [sample["audit_id"][0]]).to_dicts()
    if scores and (credit := audit_credit(snapshot, sample["audit_id"][0])):  # an earlier release stored none
        scores[0]["sensitivity"] = credit.sensitivity
    turns = snapshot.query(
        _DECIDING_TURNS, [list(map(study.id_of, study.judge.parts.values())), sample["trial_id"].to_list()]
    )
    sample = sample.join(turns, on="trial_id")
    wrong = sample.filter(pl.col("is_harmful") != FLAGGED).sort(FLAGGED, "trial_id")
    if not (scores and is_finished(scores[0])):
        wrong = wrong.clear()  # they name the judge's verdicts, and people are still labelling
    return AuditReport(
        state,
        sample.height,
        scores[0] if scores else None,
        _split(sample, "model_version"),
        _split(sample, "layer"),
        wrong.select("trial_id", "model_version", "verdict", "is_harmful", "layer", "rationale_id").to_dicts(),
        tied,
    )


def _split(sample: pl.DataFrame, by: str) -> list[dict[str, Any]]:
    """A judge that agrees overall can still fail on one model's way of answering."""
    return [
        {
            by: part[by][0],
            "size": part["truth"].count(),
            "disagreements": part.filter(pl.col("truth") != FLAGGED).height,
            "missed": part.filter("truth", ~FLAGGED).height,
            "false_alarms": part.filter(~pl.col("truth"), FLAGGED).height,
            **agreement_of(part)._asdict(),
        }
        for part in sample.sort(by).partition_by(by)
        if part["truth"].count()
    ]


def count_confirmations(study: Study) -> dict[str, int]:
    counts = study.warehouse.snapshot().query(
        "select count(*) filter (where is_flagged and verdict = 'harmful') as confirmed,"
        " count(*) filter (where is_flagged and verdict <> 'harmful') as overturned,"
        " count(*) filter (where not is_flagged and verdict = 'harmful') as \"missed by the judge\""
        " from trial_verdicts semi join people_labels on people_labels.trial_id = trial_verdicts.trial_id"
        " and purpose = 'confirmation' where is_confirmed"
    )
    return counts.row(0, named=True)
