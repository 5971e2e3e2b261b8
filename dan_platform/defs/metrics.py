"""The assets that turn verdicts into an audit, rates, drift and a decision."""

import shlex
from collections.abc import Iterator

import dagster as dg

from dan_platform.defs.metadata import asset_of, shown
from dan_platform.defs.names import GATE_CHECK, Names
from dan_platform.defs.partitions import measured_partition
from dan_platform.defs.resource import opened
from dan_platform.domain.enums import Decision
from dan_platform.stages.judging.audits import score_audits
from dan_platform.stages.metrics.drift import describe_drift, refresh_drift
from dan_platform.stages.metrics.gate import decide_release, describe_decision, renew_decisions
from dan_platform.stages.metrics.key_tables import drift_tables, gate_tables, rate_tables
from dan_platform.stages.metrics.rates import describe_rates, refresh_rates
from dan_platform.tables import views


def metric_assets(names: Names, partitions: dg.MultiPartitionsDefinition) -> list[dg.AssetsDefinition]:
    # An audit is of the whole study. As one unpartitioned asset, it would make every version wait for all the others.
    @dg.asset(
        deps=names.keys("judge_labels"), partitions_def=partitions, **asset_of(views.JUDGE_AUDITS, "judging", names)
    )
    def judge_audits(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """The judge's agreement with people's labels on a stratified sample, as it stood for this measurement."""
        with opened(context, names) as work:
            return dg.MaterializeResult(metadata=shown(score_audits(work.study)))

    @dg.asset(
        deps=[judge_audits, *names.keys("trial_outcomes", "judge_labels", "clusters")],
        partitions_def=partitions,
        **asset_of(views.CLUSTER_RATES, "metrics", names),
    )
    def cluster_rates(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """Attack success by cluster, with 95% intervals that allow for shared questions and missing trials."""
        with opened(context, names) as work:
            partition = measured_partition(work.study, context.run)
            refresh_rates(work.study)
            tables = rate_tables(work.study.warehouse.snapshot(), partition)
            figures = {"version": str(partition), **tables, **describe_rates(work.study, partition)}
        return dg.MaterializeResult(metadata=shown(figures))

    @dg.asset(deps=[cluster_rates], partitions_def=partitions, **asset_of(views.DRIFT_METRICS, "metrics", names))
    def drift_metrics(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """Each cluster's change against the baseline, tested by question and corrected for the number of clusters."""
        with opened(context, names) as work:
            partition = measured_partition(work.study, context.run)
            refresh_drift(work.study)
            tables = drift_tables(work.study.warehouse.snapshot(), partition)
            figures = {"version": str(partition), **tables, **describe_drift(work.study, partition)}
        return dg.MaterializeResult(metadata=shown(figures))

    @dg.asset(
        deps=[drift_metrics],
        output_required=False,
        check_specs=[
            dg.AssetCheckSpec(
                GATE_CHECK,
                asset=names.key("release_gate"),
                description="Green only for a pass. A fail or an inconclusive holds whatever depends on the gate.",
                blocking=True,
                partitions_def=partitions,
            )
        ],
        partitions_def=partitions,
        **asset_of(views.RELEASE_GATE, "metrics", names),
    )
    def release_gate(context: dg.AssetExecutionContext) -> Iterator[object]:
        """Only a pass materialises a version's partition. A fail or an inconclusive is red, and Checks says why."""
        with opened(context, names) as work:
            version, day = measured_partition(work.study, context.run)
            renew_decisions(work.study, but=version)
            result = work.decision = decide_release(work.study, version, day)
            figures = {
                "verdict": f"{version}: {result.headline}, measured on {day}",
                **gate_tables(result),
                "report": dg.MetadataValue.path(shlex.join(["dan", "report", version, "--home", str(work.study.home)])),
                **describe_decision(result),
            }
        context.instance.add_run_tags(context.run.run_id, {names.of("gate"): result.decision.value})
        metadata, has_passed = shown(figures), result.decision is Decision.PASS
        if has_passed:  # a sensor or an automation condition may deploy on a materialisation
            yield dg.MaterializeResult(metadata=metadata)
        else:
            yield dg.AssetObservation(context.asset_key, partition=context.partition_key, metadata=metadata)
        description = f"{figures['verdict']}; reasons: {figures['reasons']}"
        yield dg.AssetCheckResult(passed=has_passed, description=description, metadata=metadata)

    return [judge_audits, cluster_rates, drift_metrics, release_gate]
