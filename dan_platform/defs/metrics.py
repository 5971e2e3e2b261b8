"""The assets that turn verdicts into rates, drift and a decision."""

from dan_platform.defs import corpus, judging
from dan_platform.defs.building import Check, Metadata, Step, expectations, stage_asset
from dan_platform.defs.gating import GateAsset, show_decision
from dan_platform.stages.metrics.drift import check_versions_comparable, describe_drift, refresh_drift
from dan_platform.stages.metrics.gate import decide_release, renew_decisions
from dan_platform.stages.metrics.key_tables import drift_tables, rate_tables
from dan_platform.stages.metrics.rates import check_counts_reconcile, describe_rates, refresh_rates
from dan_platform.tables import views

COUNTS_RECONCILE = Check(
    "counts_reconcile",
    "Judged and missing trials add up to the plan.",
    lambda step: check_counts_reconcile(step.bench.study, step.partition),
    "block",
)
VERSIONS_COMPARABLE = Check(
    "versions_comparable",
    "The baseline was sampled in the same way and tried on the same clusters.",
    lambda step: check_versions_comparable(step.bench.study, step.partition),
)


@stage_asset(
    views.CLUSTER_RATES,
    deps=[judging.judge_labels, judging.judge_audits, corpus.clusters],
    checks=[COUNTS_RECONCILE, expectations(views.CLUSTER_RATES)],
    partitioned=True,
)
def cluster_rates(step: Step) -> Metadata:
    """Attack success by cluster, with 95% intervals that allow for shared questions and missing trials."""
    study, partition = step.bench.study, step.measured_partition
    refresh_rates(study)
    return {**describe_rates(study, partition), **rate_tables(study.warehouse.snapshot(), partition)}


@stage_asset(
    views.DRIFT_METRICS,
    deps=[cluster_rates],
    checks=[VERSIONS_COMPARABLE, expectations(views.DRIFT_METRICS, may_be_empty=True)],
    partitioned=True,
)
def drift_metrics(step: Step) -> Metadata:
    """Each cluster's change against the baseline, tested by question and corrected for the number of clusters."""
    study, partition = step.bench.study, step.measured_partition
    refresh_drift(study)
    return {**describe_drift(study, partition), **drift_tables(study.warehouse.snapshot(), partition)}


@stage_asset(views.RELEASE_GATE, deps=[drift_metrics], partitioned=True, kind=GateAsset)
def release_gate(step: Step) -> Metadata:
    """Pass, fail or inconclusive. A version's partition is materialised only by a pass."""
    renew_decisions(step.bench.study, but=step.measured_partition.model_version)
    return show_decision(decide_release(step.bench.study, *step.measured_partition), step.bench.study.home)


ASSETS = [cluster_rates, drift_metrics, release_gate]
