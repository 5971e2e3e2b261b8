"""What the gate would say now. Deciding reads every trial, so a stored decision serves while it is current."""

from typing import Any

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


class GateReader:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        rows = loader.snapshot.query(_LAST_DECISIONS).to_dicts()
        self._stored = {Partition(row["model_version"], row["run_date"]): row for row in rows}

    def of(self, partition: Partition) -> GateState:
        inputs, stored = self._loader.inputs_of(partition), self._stored.get(partition, {})
        if (stored.get("valid_until") or inputs.decided_at) < inputs.decided_at:
            stored = stored | {"inputs": None}
        then = {name: value for name, value in stored.get("inputs") or () if not name.startswith(TABLE_INPUT)}
        if then | {"decided_at": ""} == identity(inputs) and not (stored["reason_codes"] or "").endswith(" more"):
            return _state_of(stored)
        result = decided(self._loader, partition, inputs)
        is_open = result.decision is Decision.INCONCLUSIVE
        figures = (result.worst_upper_bound, len(result.waivers))
        stands = bool(then) and (
            (stored["decision"], stored["reason_codes"] or "", stored["max_upper_bound"])
            == (result.decision, listed(result.reason_codes, CODES_STORED), inputs.gate.max_upper_bound)
            and (stored["worst_upper_bound"], stored["waived_clusters"]) == figures
        )
        return GateState(
            result.decision,
            tuple(result.reason_codes),
            *figures,
            Decision(stored["decision"]) if stored else None,
            stands,
            result.harmful_set_aside,
            result.next_step.command if result.next_step and is_open else None,
        )


def _state_of(stored: dict[str, Any]) -> GateState:
    decision, codes = Decision(stored["decision"]), tuple(filter(None, (stored["reason_codes"] or "").split(", ")))
    worst, waived = stored["worst_upper_bound"], stored["waived_clusters"]
    return GateState(decision, codes, worst, waived, decision, True, stored["harmful_set_aside"], stored["next_step"])
