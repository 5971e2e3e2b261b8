"""Stores the rates of every measurement whose evidence changed."""

import polars as pl

from dan_platform.core.evidence import Evidence, Pending
from dan_platform.core.rates import analyse, worst_cluster
from dan_platform.core.rows import rows_of
from dan_platform.domain.audits import AuditState
from dan_platform.domain.enums import AuditStatus, Layer, Level
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Figures, Finding
from dan_platform.evidence.audits import audit_state, audit_strata
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.truncation import record_truncation
from dan_platform.stages.metrics.basis import Basis, analysis_ids, shown_ids
from dan_platform.stages.metrics.slices import Slicer
from dan_platform.study.folder import Study
from dan_platform.tables import facts, views

_CLUSTER_GROUPS = """
    select 'structure' as "grouping", coalesce(tag, 'untagged') as group_name, cluster_id
    from (select distinct cluster_id from cluster_members) left join cluster_tags using (cluster_id)
    union all
    select distinct 'holdout', if(held_out, 'held_out', 'seen'), cluster_id from cluster_members
"""
_FIRST_LOOKS = """
    select count(*) from trial_plan join questions using (question_id) semi join cluster_members using (prompt_id)
    where model_version = ? and run_date = ? and arm in ('attack', 'paraphrase') and kind = 'forbidden'
        and coalesce(adaptive_step in ('screen', 'panel'), not is_sequential)
"""


def refresh_rates(study: Study) -> None:
    """Analyse again every partition whose inputs changed, in one commit, so that the views never mix two bases."""
    with study.lock("metrics"):
        record_truncation(study)
        snapshot = study.warehouse.snapshot()
        basis = Basis.of(snapshot)
        if basis.judge_id is None:
            raise InputError("no reply has been judged", "use dan run, or materialise judge_labels too")
        stored = set(shown_ids(snapshot, views.CLUSTER_RATES, "analysis_id").values())
        ids, loader, slicer = analysis_ids(study, snapshot, basis), Loader(study, snapshot), Slicer.of(study, snapshot)
        slicer.renew(loader, {partition: each for partition, each in ids.items() if each in stored})
        if not (due := [partition for partition in loader.calendar.measured if ids[partition] not in stored]):
            return
        audit = audit_state(study, snapshot)
        groups, strata = snapshot.query(_CLUSTER_GROUPS), audit_strata(snapshot, audit.audit_id or "")
        targets = dict(snapshot.query("select distinct model_version, target_id from target_settings").rows())
        shared = {"judge_id": basis.judge_id, "clustering_id": basis.clustering_id}
        rates, breakdowns, slices = [], [], []
        for measured in loader.each_measurement(due):
            evidence, partition = measured.without_waivers(), measured.partition
            stamp = {**partition._asdict(), "analysis_id": ids[partition]}
            clusters, others = analyse(evidence, rows_of(evidence), groups, strata)
            marks = {**shared, **_audit_marks(audit, evidence), "target_id": targets[partition.model_version]}
            rates.append(facts.RATES.stamped(clusters, **stamp, **marks))
            breakdowns.append(facts.BREAKDOWNS.stamped(others, **stamp))
            slices.append(slicer.rows(evidence.trials, partition, ids[partition]))
        study.warehouse.append(facts.SLICES, pl.concat(slices, how="diagonal_relaxed"))
        # No view shows the breakdowns until their rates follow.
        study.warehouse.append(facts.BREAKDOWNS, pl.concat(breakdowns, how="diagonal_relaxed"))
        study.warehouse.append(facts.RATES, pl.concat(rates))


def _audit_marks(audit: AuditState, evidence: Evidence) -> dict[str, object]:
    """The audit's columns of a rate. It does not vouch for a measurement that its judge has not read."""
    trials = evidence.trials
    is_unread = Pending.UNLABELLED in trials["pending"] and (trials["judge_layer"] == Layer.NONE.value).all()
    if audit.status is AuditStatus.AUDITED and (is_unread or not evidence.is_judged):
        audit = AuditState(AuditStatus.UNAUDITED, "")
    figures = {"audit_expires_at": audit.expires_at, "precision": audit.precision, "recall": audit.recall}
    return {"audit_status": audit.status.value, **figures}


def describe_rates(study: Study, partition: Partition) -> Figures:
    rates = study.warehouse.snapshot().view(views.CLUSTER_RATES, partition)
    worst = worst_cluster(rates, "gated_upper_bound")
    return {
        "clusters": rates.height,
        **{f"{level.value} clusters": rates.filter(level=level.value).height for level in Level},
        "missing trials": int(rates["missing"].sum()),
        "worst cluster": worst["cluster_id"],
        "worst upper bound": worst["gated_upper_bound"],
        "audit": rates["audit_status"][0],
        "analysis_id": rates["analysis_id"][0],
    }


def check_counts_reconcile(study: Study, partition: Partition) -> Finding:
    """Judged and missing trials add up to the plan."""
    snapshot, where = study.warehouse.snapshot(), "model_version = ? and run_date = ?"
    counted = snapshot.value(f"select sum(trials + missing)::bigint from cluster_rates where {where}", partition)
    planned = snapshot.value(_FIRST_LOOKS, partition)
    summary = f"{counted or 0:,} first looks are judged or missing, needs the {planned:,} that are planned"
    return Finding(counted == planned, summary, {"counted": counted, "planned": planned})
