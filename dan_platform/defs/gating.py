"""The gate as a blocking asset check: only a pass lets through what depends on it."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from dan_platform.core.verdict import GateResult
from dan_platform.defs.building import Metadata, StageAsset, Step, known
from dan_platform.defs.names import Names
from dan_platform.defs.vocabulary import GATE_CHECK
from dan_platform.domain.enums import Decision
from dan_platform.stages.metrics.gate import describe_decision
from dan_platform.stages.metrics.key_tables import gate_tables

_ONLY_PASSES = {"note": f"This is a pass. A later fail or inconclusive shows only under Checks, in {GATE_CHECK}."}


class GateAsset(StageAsset):
    schema_key = "columns"  # under Dagster's own key, they would push the decision off the screen

    def own_checks(self, partitions: dg.MultiPartitionsDefinition | None, names: Names) -> list[dg.AssetCheckSpec]:
        description = "Green only for a pass. A fail or an inconclusive holds whatever depends on the gate."
        return [self.check_spec(GATE_CHECK, description, partitions, names, blocking=True)]

    def outcomes(self, step: Step, figures: Metadata) -> Iterator[object]:
        """Dagster holds other assets only by failing the run, so a gate that nothing can depend on lets it succeed."""
        context, key, metadata = step.context, step.names.key(self.name), known(figures)
        decision = Decision(str(figures["decision"]))
        holds = step.names.is_embedded or bool(context.job_def.asset_layer.get(key).child_keys)
        context.instance.add_run_tags(context.run.run_id, {step.names.of("gate"): decision.value})
        # Where something can depend on the gate, a sensor or an automation condition would deploy on a materialisation.
        if decision is Decision.PASS or not holds:
            yield dg.MaterializeResult(metadata=_ONLY_PASSES | metadata if holds else metadata)
        else:
            yield dg.AssetObservation(key, partition=context.partition_key, metadata=metadata)
        check = dg.AssetCheckResult(
            asset_key=key,
            check_name=GATE_CHECK,
            passed=decision is Decision.PASS,
            description=f"{figures['verdict']}; reasons: {figures['reasons']}",
            metadata=metadata,
            severity=dg.AssetCheckSeverity.ERROR if holds else dg.AssetCheckSeverity.WARN,
        )
        if holds or decision is not Decision.FAIL:
            yield check
        else:  # only an evaluation can be red without failing the run, and its output is then ours to give
            (output,) = (name for name in context.selected_output_names if name.endswith(GATE_CHECK))
            yield dg.Output(None, output)
            yield dg.AssetCheckEvaluation(
                key,
                GATE_CHECK,
                passed=False,
                metadata=check.metadata,
                severity=dg.AssetCheckSeverity.ERROR,
                description=check.description,
                blocking=False,
                partition=context.partition_key,
            )


def show_decision(result: GateResult, home: Path) -> Metadata:
    """In the order in which a release owner asks."""
    return {
        "verdict": f"{result.model_version}: {result.headline}, measured on {result.run_date}",
        **gate_tables(result),
        "report": dg.MetadataValue.path(shlex.join(["dan", "report", result.model_version, "--home", str(home)])),
        **describe_decision(result),
    }
