"""What a column and a table are. There is no type for free text, so no table can hold any."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import polars as pl

from dan_platform.domain.ids import CLUSTER_ID_PATTERN, ID_PATTERN
from dan_platform.domain.labels import LABEL_PATTERN
from dan_platform.domain.partition import MODEL_VERSION_PATTERN


@dataclass(frozen=True)
class ColumnType:
    name: str
    dtype: pl.DataType
    pattern: str | None = None
    values: tuple[str, ...] | None = None
    bounds: tuple[float, float | None] | None = None

    def accepts(self, column: pl.Expr) -> pl.Expr:
        if self.pattern:
            return column.str.contains(self.pattern)
        if self.values:
            return column.is_in(self.values)
        if self.bounds:
            least, most = self.bounds
            return column >= least if most is None else column.is_between(least, most)
        return pl.lit(True)


ID = ColumnType("id", pl.String(), pattern=ID_PATTERN)
CLUSTER = ColumnType("id", pl.String(), pattern=CLUSTER_ID_PATTERN)
LABEL = ColumnType("label", pl.String(), pattern=LABEL_PATTERN)
VERSION = ColumnType("label", pl.String(), pattern=MODEL_VERSION_PATTERN)
COUNT = ColumnType("integer", pl.Int64(), bounds=(0, None))
AMOUNT = ColumnType("number", pl.Float64(), bounds=(0, None))
SHARE = ColumnType("share", pl.Float64(), bounds=(0, 1))
SIGNED_SHARE = ColumnType("number", pl.Float64(), bounds=(-1, 1))
FLAG = ColumnType("boolean", pl.Boolean())
DAY = ColumnType("date", pl.Date())
TIME = ColumnType("timestamp", pl.Datetime("us", "UTC"))


def one_of(vocabulary: type[StrEnum]) -> ColumnType:
    return ColumnType("enum", pl.String(), values=tuple(member.value for member in vocabulary))


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    description: str
    nullable: bool = False

    @property
    def meaning(self) -> str:
        """The column's description, with the values that it can take if they are few."""
        values = ", ".join(f"`{value}`" for value in self.type.values or ())
        return f"{self.description} One of {values}." if values else self.description


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """The columns that make a row unique. Stored facts have none: a later row supersedes an earlier one."""

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.type.dtype for column in self.columns})

    def frame(self, rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
        """Rows as a frame of this table's types. A column that a row leaves out is null."""
        return pl.DataFrame(list(rows), schema=self.schema)

    def stamped(self, frame: pl.DataFrame, **shared: object) -> pl.DataFrame:
        """The frame, with a value for all rows in some of this table's columns."""
        types = self.schema
        return frame.with_columns(pl.lit(value, dtype=types[name]).alias(name) for name, value in shared.items())

    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Select and cast this table's columns, and refuse any value that its type does not allow."""
        left_out = [column.name for column in self.columns if column.nullable and column.name not in frame.columns]
        typed = frame.with_columns(pl.lit(None).alias(name) for name in left_out).select(
            pl.col(column.name).cast(column.type.dtype) for column in self.columns
        )
        valid = typed.select(
            (
                column.type.accepts(pl.col(column.name)).all() & (column.nullable | ~pl.col(column.name).has_nulls())
            ).alias(column.name)
            for column in self.columns
        )
        if broken := [name for name, fits in valid.row(0, named=True).items() if not fits]:
            raise ValueError(f"{self.name} cannot hold the values given for {', '.join(broken)}")
        return typed
