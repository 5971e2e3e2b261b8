"""A decision's inputs as the short named lines that the table gate_inputs holds."""

from collections.abc import Iterator, Mapping
from typing import Any

from dan_platform.core.evidence import GateInputs

TABLE_INPUT, NO_ROWS = "table.", "empty"
"""Stored beside the inputs: the time of the newest row in each table that the decision read."""
CODES_STORED = 6


def identity(inputs: GateInputs) -> dict[str, str]:
    """All but the clock."""
    return flatten(inputs) | {"decided_at": ""}


def flatten(inputs: GateInputs) -> dict[str, str]:
    """One line for each value, under a name such as gate.waivers.0.owner."""
    tree = inputs.model_dump(mode="json", exclude_none=True)
    tree["gate"]["limits"] = [list(pair) for pair in sorted(inputs.gate.limits.items())]  # a category may hold a dot
    return dict(_leaves("", tree))


def unflatten(values: Mapping[str, str]) -> GateInputs:
    """What earlier releases stored and today's rules do not read is left out."""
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
