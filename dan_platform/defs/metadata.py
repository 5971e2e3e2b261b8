"""What the Dagster UI shows of a view, of a stage's figures and of a check's finding."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict

import dagster as dg
import polars as pl

from dan_platform.domain.reporting import Finding
from dan_platform.tables.schema import Table

KINDS = {"deltalake", "polars"}

Metadata: TypeAlias = dict[str, int | float | str | dg.MetadataValue[Any]]


class AssetArguments(TypedDict, total=False):
    """Those that several assets share."""

    key_prefix: list[str]
    partitions_def: dg.MultiPartitionsDefinition
    kinds: set[str]
    required_resource_keys: set[str]


def schema_of(view: Table, *, is_last: bool = False) -> dict[str, Any]:
    """An asset's definition metadata. Dagster puts a schema under its own key above all results, unless `is_last`."""
    columns = [
        dg.TableColumn(
            column.name,
            column.type.name,
            column.description,
            dg.TableColumnConstraints(nullable=column.nullable, unique=view.key == (column.name,)),
        )
        for column in view.columns
    ]
    return {"columns" if is_last else "dagster/column_schema": dg.TableSchema(columns), "dagster/table_name": view.name}


def shown(figures: Mapping[str, Any]) -> Metadata:
    """The figures that have a value. A frame is a table and not Markdown, in which a user's label would be markup."""
    metadata: Metadata = {}
    for name, value in figures.items():
        if isinstance(value, pl.DataFrame) and value.height:
            schema = dg.TableSchema([dg.TableColumn(name, str(kind).lower()) for name, kind in value.schema.items()])
            metadata[name] = dg.MetadataValue.table([dg.TableRecord(row) for row in value.to_dicts()], schema)
        elif value is not None and not isinstance(value, pl.DataFrame):
            metadata[name] = value
    return metadata


def result_of(finding: Finding, severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.ERROR) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        passed=finding.passed, description=finding.summary, metadata=shown(finding.figures), severity=severity
    )
