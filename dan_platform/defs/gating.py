"""The gate as a blocking asset check: only a pass lets through what depends on it."""

from collections.abc import Iterator

import dagster as dg

from dan_platform.defs.building import Metadata, Outcome, StageAsset, Step, known
from dan_platform.defs.names import Names
from dan_platform.defs.vocabulary import GATE_CHECK
from dan_platform.domain.enums import Decision


class GateAsset(StageAsset):
    def own_checks(self, partitions: dg.MultiPartitionsDefinition | None, names: Names) -> list[dg.AssetCheckSpec]:
        description = "The decision is a pass. A fail or an inconclusive holds whatever depends on the gate."
        return [self.check_spec(GATE_CHECK, description, partitions, names, blocking=True)]

    def outcomes(self, step: Step, figures: Metadata) -> Iterator[Outcome]:
        """Dagster holds other assets only by failing the run, so a gate that nothing can depend on just warns."""
        passed, key = str(figures["decision"]) == Decision.PASS, step.names.key(self.name)
        holds = step.names.is_embedded or bool(step.context.job_def.asset_layer.get(key).child_keys)
        # A check stops only its own run. With no materialisation, no sensor or automation condition starts another.
        if passed or not holds:
            yield dg.MaterializeResult(metadata=known(figures))
        yield dg.AssetCheckResult(
            asset_key=key,
            check_name=GATE_CHECK,
            passed=passed,
            description=f"{figures['decision']} for {step.partition}; reasons: {figures['reasons']}",
            metadata=known(figures),
            severity=dg.AssetCheckSeverity.ERROR if holds else dg.AssetCheckSeverity.WARN,
        )
