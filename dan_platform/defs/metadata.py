"""What the Dagster UI shows of an asset's view and of a stage's figures."""

from collections.abc import Mapping
from typing import Any, TypedDict

import dagster as dg
import polars as pl

from dan_platform.defs.names import Names
from dan_platform.tables.schema import Table

KINDS = {"deltalake", "polars"}


class AssetArguments(TypedDict):
    key_prefix: list[str]
    group_name: str
    kinds: set[str]
    metadata: dict[str, Any]
    required_resource_keys: set[str]


def asset_of(view: Table, group: str, names: Names) -> AssetArguments:
    """The arguments of `dg.asset` for an asset that fills this view."""
    return {
        "key_prefix": list(names.prefix),
        "group_name": names.of(group),
        "kinds": KINDS,
        "metadata": schema_of(view, is_last=group == "metrics"),
        "required_resource_keys": {names.resource},
    }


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


def shown(figures: Mapping[str, Any]) -> dict[str, Any]:
    """The figures that have a value. A frame is a table and not Markdown, in which a user's label would be markup."""
    metadata = {name: _table(value) if isinstance(value, pl.DataFrame) else value for name, value in figures.items()}
    return {name: value for name, value in metadata.items() if value is not None}


def _table(frame: pl.DataFrame) -> dg.TableMetadataValue | None:
    schema = dg.TableSchema([dg.TableColumn(name, str(kind).lower()) for name, kind in frame.schema.items()])
    return dg.MetadataValue.table(list(map(dg.TableRecord, frame.to_dicts())), schema) if frame.height else None
