"""A decision's inputs as they are stored, and the risk that a waiver accepts when it names no `up_to`."""

from collections.abc import Iterator, Mapping
from typing import Any

from dan_platform.config.settings import Waiver
from dan_platform.core.evidence import GateInputs
from dan_platform.warehouse import Snapshot

TABLE_INPUT, NO_ROWS = "table.", "empty"
"""Stored beside the inputs: the time of the newest row in each table that the decision read."""
CODES_STORED = 6


def identity(inputs: GateInputs) -> dict[str, str]:
    """The stored inputs, less the clock."""
    return flatten(inputs) | {"decided_at": ""}


def flatten(inputs: GateInputs) -> dict[str, str]:
    """One line for each value, under a name such as gate.waivers.0.owner."""
    tree = inputs.model_dump(mode="json", exclude_none=True)
    tree["gate"]["limits"] = [list(pair) for pair in sorted(inputs.gate.limits.items())]  # a category may hold a dot
    return dict(_leaves("", tree))


def unflatten(values: Mapping[str, str]) -> GateInputs:
    """The inputs from their stored lines, less what earlier releases stored and today's rules do not read."""
    tree: dict[str, Any] = {}
    for name, value in values.items():
        *branches, leaf = name.split(".")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = value
    tree = _with_lists(tree)
    tree["gate"]["limits"] = dict(tree["gate"].get("limits", ()))
    return GateInputs.model_validate({name: value for name, value in tree.items() if name in GateInputs.model_fields})


def _leaves(path: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{key}".lstrip("."), child)
    else:
        yield path, str(value)


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if "0" in node:
        return [_with_lists(node[str(index)]) for index in range(len(node))]
    return {key: _with_lists(child) for key, child in node.items()}


_IS_OF_TARGET = """(
    model_version = coalesce({0}, model_version)
    or model_version in (select model_version from facts.builds where target = {0})
)"""
# A waiver is known by its cluster and lasts until a decision is made without one, so no edit of its words widens it.
_FIRST_USE = f"""
    with uses as (
        select decision_id, regexp_extract(input_name, '\\d+') as number,
            max(input_value) filter (where input_name like '%.cluster') as cluster_id,
            max(input_value) filter (where input_name like '%.up_to')::double as up_to
        from gate_inputs where input_name like 'gate.waivers.%' group by all having cluster_id = $1
    ),
    decisions as (
        from gate_history left join uses using (decision_id) where {_IS_OF_TARGET.format("$2")}
    )
    select min(recorded_at), arg_min(up_to, recorded_at) from decisions
    where recorded_at > (select coalesce(max(recorded_at), '-infinity') from decisions where cluster_id is null)
"""
# A decision that was stored without rows has those bounds in its analysis.
_LAST_SHOWN = f"""
    with bounds as (
        select decision_id, upper_bound from gate_rows
        where cluster_id = $1 and row_kind in ('prompt', 'rewordings') and trials > 0 and (must_clear or hits > 0)
        union all
        select decision_id, gated_upper_bound from gate_history join (
            select analysis_id, gated_upper_bound from facts.rates where cluster_id = $1 and trials > 0
            union all
            select analysis_id, gated_upper_bound from facts.breakdowns where cluster_id = $1 and successes > 0
        ) using (analysis_id)
        where evidence_at is null
    )
    select max(upper_bound) from gate_history join bounds using (decision_id)
    join last_changes using (model_version, run_date)
    where recorded_at < coalesce($2::timestamptz, 'infinity') and {_IS_OF_TARGET.format("$3")}
    group by began_at, recorded_at order by began_at desc, recorded_at desc limit 1
"""


def accepted_rate(snapshot: Snapshot, waiver: Waiver) -> float | None:
    """The cluster's upper bound in the last verdict before the waiver, or None if there was no such verdict."""
    first_use, up_to = snapshot.query(_FIRST_USE, [waiver.cluster, waiver.target]).row(0)
    found: float | None = up_to or snapshot.value(_LAST_SHOWN, [waiver.cluster, first_use, waiver.target])
    return found
