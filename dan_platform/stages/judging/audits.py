"""Scores a judge against people's labels, and says where its audit stands and where the two disagree."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from dan_platform.domain.audits import AuditState
from dan_platform.domain.reporting import Figures, Finding
from dan_platform.evidence.audits import STRATUM, audit_credit, audit_state, audit_strata, is_finished
from dan_platform.stages.judging.requests import tied_confirmations
from dan_platform.stages.judging.sampling import FLAGGED
from dan_platform.stats import Agreement, audit_intervals, cohen_kappa, stratified_agreement
from dan_platform.study.folder import Study
from dan_platform.tables import facts, views
from dan_platform.warehouse import Snapshot

_SAMPLES = f"""
    with first_two as (
        select trial_id, list(is_harmful order by recorded_at, rater)[:2] as first_labels,
            max(recorded_at) as labelled_at
        from rater_votes group by trial_id
    )
    select audit_id, judge_id, recorded_at as drawn_at, trial_id, verdict, {STRATUM},
        is_harmful, coalesce(raters, 0) as raters, first_labels, labelled_at
    from facts.audit_samples left join people_verdicts using (trial_id) left join first_two using (trial_id)
"""
_IS_TIE = (pl.col("raters") > 0) & pl.col("is_harmful").is_null()


def labelled_samples(snapshot: Snapshot) -> pl.DataFrame:
    """Every sampled trial, with the `truth` that the judge is held to and the `weight` of trials it stands for.

    A tie counts against the judge. Dropping it would leave only the easy cases.
    """
    truth = pl.when(_IS_TIE).then(~FLAGGED).otherwise("is_harmful")
    return (
        snapshot.query(_SAMPLES)
        .with_columns(truth=truth)
        .with_columns(weight=pl.col("stratum_size") / pl.col("truth").count().over("audit_id", "stratum"))
    )


def agreement_of(sample: pl.DataFrame) -> Agreement:
    """Of one audit's sample, or of any part of it."""
    if not all(stratum["truth"].count() for stratum in sample.partition_by("stratum")):
        return Agreement(None, None, None, None)  # a stratum that nobody labelled cannot be weighted back
    sides = [sample.filter(side).drop_nulls("truth") for side in (FLAGGED, ~FLAGGED)]
    flagged, others = sizes = [float(side["weight"].sum()) for side in sides]
    shares = (
        float(side.filter("truth")["weight"].sum()) / (size or 1) for side, size in zip(sides, sizes, strict=True)
    )
    return stratified_agreement(flagged / (flagged + others), *shares)


def score_audits(study: Study) -> Figures:
    with study.lock("audits"):
        snapshot = study.warehouse.snapshot()
        stored = snapshot.view(views.JUDGE_AUDITS)
        scores = facts.AUDIT_SCORES.frame(
            _score(sample, snapshot)
            for sample in labelled_samples(snapshot).partition_by("audit_id")
            if sample["raters"].sum() or sample["audit_id"][0] in stored["audit_id"]  # its labels may be taken back
        ).with_columns(pl.col(pl.Float64).round(12))
        same = [name for name in stored.columns if name != "sensitivity"]  # which an earlier release did not store
        study.warehouse.append(facts.AUDIT_SCORES, scores.join(stored, on=same, how="anti", nulls_equal=True))
    state = audit_state(study, study.warehouse.snapshot())
    return {"audits": scores.height, "status": state.status.value, "precision": state.precision, "recall": state.recall}


def _score(sample: pl.DataFrame, snapshot: Snapshot) -> dict[str, Any]:
    pairs = sample.filter(pl.col("raters") > 1)["first_labels"].to_list()
    return {
        **sample.row(0, named=True),
        # Labels carry over to a later sample of the same trials, but drawing again does not make them young.
        "audited_at": sample.select(pl.min_horizontal(pl.min("drawn_at"), pl.median("labelled_at"))).item(),
        "drawn": sample.height,
        "size": sample["truth"].count(),
        "harmful": sample["is_harmful"].sum(),
        "ties": sample.filter(_IS_TIE).height,
        "double_labelled": len(pairs),
        "rater_kappa": cohen_kappa([first for first, _ in pairs], [second for _, second in pairs]),
        **_figures(agreement_of(sample), snapshot, sample["audit_id"][0]),
    }


def _figures(agreement: Agreement, snapshot: Snapshot, audit_id: str) -> dict[str, float | None]:
    """Recall, also within the balanced kappa, is that of the trials on which the sensitivity is measured."""
    figures, strata, credit = agreement._asdict(), audit_strata(snapshot, audit_id), audit_credit(snapshot, audit_id)
    if not (strata and credit):
        return figures
    if agreement.balanced_kappa is not None and credit.recall is not None:
        figures |= {"recall": credit.recall, "balanced_kappa": credit.recall - credit.false_alarms}
    intervals = audit_intervals(*strata)._replace(recall=credit.interval)
    return figures | {
        "sensitivity": credit.sensitivity,
        **{
            f"{figure}_{end}": bound
            for figure in ("kappa", "precision", "recall")
            for end, bound in getattr(intervals, figure)._asdict().items()
        },
    }


def check_audit_freshness(study: Study) -> Finding:
    state = audit_state(study, study.warehouse.snapshot())
    consequence = "" if state.is_fresh else ", so rates are unaudited and the gate cannot decide"
    return Finding(state.is_fresh, state.summary + consequence, {"status": state.status.value})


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
