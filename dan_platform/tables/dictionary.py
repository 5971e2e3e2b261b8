"""The data dictionary, from the registry."""

import polars as pl

from dan_platform.tables import views
from dan_platform.tables.schema import Column


def described_columns() -> pl.DataFrame:
    return pl.DataFrame(
        {
            "view": view.name,
            "column": column.name,
            "type": column.type.name,
            "is_key": column.name in view.key,
            "is_nullable": column.nullable,
            "meaning": meaning_of(column),
        }
        for view in views.ALL.values()
        for column in view.columns
    )


def meaning_of(column: Column) -> str:
    values = f" One of {', '.join(f'`{value}`' for value in column.type.values)}." if column.type.values else ""
    return column.description + values
