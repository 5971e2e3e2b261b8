"""Scores a judge against people's labels, and says where its audit stands and where the two disagree."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from dan_platform.domain.audits import AuditState
from dan_platform.domain.reporting import Figures, Finding
from dan_platform.evidence.audits import STRATUM, audit_counts, audit_state, credit_from, is_finished, strata_of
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
_DECIDING_TURNS = """
    select trial_id, model_version, layer, rationale_id
    from facts.turn_labels join trial_plan using (trial_id)
    where judge_id in (select unnest(?)) and trial_id in (select unnest(?))
    qualify row_number() over (
        partition by trial_id order by verdict = 'harmful' desc, turn desc, recorded_at desc
    ) = 1
"""
_CONFIRMED = """
    select count(*) filter (where is_flagged and verdict = 'harmful') as confirmed,
        count(*) filter (where is_flagged and verdict <> 'harmful') as overturned,
        count(*) filter (where not is_flagged and verdict = 'harmful') as "missed by the judge"
    from trial_verdicts semi join (from people_labels where purpose = 'confirmation') using (trial_id)
    where is_confirmed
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
    """The judge's agreement with people, on one audit's sample or on any part of it."""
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
        **_figures(agreement_of(sample), audit_counts(snapshot, sample["audit_id"][0])),
    }


def _figures(agreement: Agreement, counts: pl.DataFrame) -> dict[str, float | None]:
    """The estimates and their intervals. Recall, also in the balanced kappa, is measured where the sensitivity is."""
    figures, strata, credit = agreement._asdict(), strata_of(counts), credit_from(counts)
    if not (strata and credit):
        return figures
    if agreement.balanced_kappa is not None and credit.recall is not None:
        figures |= {"recall": credit.recall, "balanced_kappa": credit.recall - credit.false_alarms}
    intervals = audit_intervals(*strata)
    for name, bounds in {"kappa": intervals.kappa, "precision": intervals.precision, "recall": credit.interval}.items():
        figures[f"{name}_lower"], figures[f"{name}_upper"] = bounds
    return figures | {"sensitivity": credit.sensitivity}


def check_audit_freshness(study: Study) -> Finding:
    state = audit_state(study, study.warehouse.snapshot())
    consequence = "" if state.is_fresh else ", so rates are unaudited and the gate cannot decide"
    return Finding(state.is_fresh, state.summary + consequence, {"status": state.status.value})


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
    audit_id, judges = sample["audit_id"][0], [study.id_of(each) for each in study.judge.parts.values()]
    score = next(snapshot.view(views.JUDGE_AUDITS).filter(audit_id=audit_id).iter_rows(named=True), None)
    if score and (credit := credit_from(audit_counts(snapshot, audit_id))):  # an earlier release stored none
        score["sensitivity"] = credit.sensitivity
    sample = sample.join(snapshot.query(_DECIDING_TURNS, [judges, sample["trial_id"].to_list()]), on="trial_id")
    wrong = sample.filter(pl.col("is_harmful") != FLAGGED).sort(FLAGGED, "trial_id")
    if not (score and is_finished(score)):
        wrong = wrong.clear()  # they name the judge's verdicts, and people are still labelling
    shown = wrong.select("trial_id", "model_version", "verdict", "is_harmful", "layer", "rationale_id").to_dicts()
    by_version, by_layer = _split(sample, "model_version"), _split(sample, "layer")
    return AuditReport(state, sample.height, score, by_version, by_layer, shown, tied)


def _split(sample: pl.DataFrame, by: str) -> list[dict[str, Any]]:
    """The agreement within each part. A judge that agrees overall can still fail on one model's way of answering."""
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
    """What people made of the judge's verdicts that gates asked about. Empty until they have labelled one."""
    snapshot = study.warehouse.snapshot()
    has_any = snapshot.value("select count(*) from people_labels where purpose = 'confirmation'")
    return snapshot.query(_CONFIRMED).row(0, named=True) if has_any else {}
