"""The data dictionary, from the registry."""

import polars as pl

from dan_platform.tables import views


def described_columns() -> pl.DataFrame:
    return pl.DataFrame(
        {
            "view": view.name,
            "column": column.name,
            "type": column.type.name,
            "is_key": column.name in view.key,
            "is_nullable": column.nullable,
            "meaning": column.meaning,
        }
        for view in views.ALL.values()
        for column in view.columns
    )
