"""The release decision. It is worked out from the facts each time, so it never rests on a stale table."""

from dan_platform.stages.metrics.gate.awaited import Awaited, awaited_labels
from dan_platform.stages.metrics.gate.reasons import Effect, Reason
from dan_platform.stages.metrics.gate.record import Recomputed, decide_release, recompute_decision
from dan_platform.stages.metrics.gate.result import GateResult, describe_decision

__all__ = [
    "Awaited",
    "Effect",
    "GateResult",
    "Reason",
    "Recomputed",
    "awaited_labels",
    "decide_release",
    "describe_decision",
    "recompute_decision",
]
