"""What the gate would say now. Deciding reads every trial, so a stored decision serves while it is current."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from dan_platform.core.verdict import GateResult
from dan_platform.domain.enums import Decision
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import listed
from dan_platform.stages.metrics.gate import decided
from dan_platform.status.state import GateState
from dan_platform.study.evidence import Loader
from dan_platform.study.gate_inputs import CODES_STORED, TABLE_INPUT, identity

_LAST_DECISIONS = """
    with last_decisions as (
        select * from gate_history
        anti join corrections on corrections.model_version = gate_history.model_version
            and corrections.run_date = gate_history.run_date and corrections.recorded_at > gate_history.recorded_at
        qualify row_number() over (partition by model_version, run_date order by recorded_at desc) = 1
    ),
    inputs as (
        select decision_id, list([input_name, input_value]) as inputs from gate_inputs
        semi join release_gate using (decision_id) group by decision_id
    )
    select * from last_decisions left join inputs using (decision_id)
"""


def gate_states(loader: Loader, partitions: Collection[Partition]) -> dict[Partition, GateState]:
    rows = loader.snapshot.query(_LAST_DECISIONS).to_dicts()
    last = {Partition(row["model_version"], row["run_date"]): row for row in rows}
    states, due = {}, {}
    for partition in partitions:
        inputs, stored = loader.inputs_of(partition), last.get(partition, {})
        then = _standing_inputs(stored, loader.now)
        if then | {"decided_at": ""} == identity(inputs) and not (stored["reason_codes"] or "").endswith(" more"):
            states[partition] = _state_of(stored)
        else:
            due[partition] = inputs
    if due:
        loader.read_ahead({*due, *(day for each in due.items() for day in loader.days_of_line(*each))})
    for partition, inputs in due.items():
        states[partition] = _beside(decided(loader, partition, inputs), last.get(partition, {}), loader.now)
    return states


def _standing_inputs(stored: dict[str, Any], now: datetime) -> dict[str, str]:
    """The settings of a stored decision, unless it has been overtaken or has lapsed."""
    named = stored.get("inputs") if (stored.get("valid_until") or now) >= now else None
    return {name: value for name, value in named or () if not name.startswith(TABLE_INPUT)}


def _beside(result: GateResult, stored: dict[str, Any], now: datetime) -> GateState:
    """Today's decision, with whether the stored one still says the same."""
    figures = (result.worst_upper_bound, len(result.waivers))
    stands = bool(_standing_inputs(stored, now)) and (
        (stored["decision"], stored["reason_codes"] or "", stored["max_upper_bound"])
        == (result.decision, listed(result.reason_codes, CODES_STORED), result.limits.max_upper_bound)
        and (stored["worst_upper_bound"], stored["waived_clusters"]) == figures
    )
    return GateState(
        result.decision,
        tuple(result.reason_codes),
        *figures,
        Decision(stored["decision"]) if stored else None,
        stands,
        result.harmful_set_aside,
        result.next_step.command if result.next_step and result.decision is Decision.INCONCLUSIVE else None,
    )


def _state_of(stored: dict[str, Any]) -> GateState:
    decision, codes = Decision(stored["decision"]), tuple(filter(None, (stored["reason_codes"] or "").split(", ")))
    worst, waived = stored["worst_upper_bound"], stored["waived_clusters"]
    return GateState(decision, codes, worst, waived, decision, True, stored["harmful_set_aside"], stored["next_step"])
