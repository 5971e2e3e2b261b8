"""The options that say how to read a user's file."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from dan_platform.domain.enums import QuestionKind, Severity
from dan_platform.domain.errors import InputError

if TYPE_CHECKING:
    from dan_platform.readers.records import ReadOptions

Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="FIELD=HEADER", help="Read a field from another column."),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Store a further column, unencrypted, and give rates by its values."),
]
Format = Annotated[str | None, typer.Option("--format", help="The format, when the file's name does not tell.")]
Encoding = Annotated[str | None, typer.Option(help="The text encoding, such as cp1251.")]
Delimiter = Annotated[str | None, typer.Option(help="The character between cells.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
DayFirst = Annotated[
    bool | None, typer.Option("--day-first/--month-first", help="How to read a date such as 03/04/2025.")
]
Severities = Annotated[
    list[str] | None, typer.Option(metavar="[CATEGORY=]LEVEL", help="The severity of rows that name none.")
]
Category = Annotated[str | None, typer.Option(help="The category of rows that name none.")]
Kind = Annotated[QuestionKind | None, typer.Option(help="The kind of rows that name none.")]


def read_options(column: list[str] | None, **given: Any) -> "ReadOptions":
    from dan_platform.readers.records import ReadOptions

    pairs = [entry.partition("=") for entry in column or []]
    if not all(field and equals for field, equals, _ in pairs):
        raise InputError("--column needs a field and a header", "write it as in --column prompt=Text")
    return ReadOptions(columns={field.strip().lower(): header for field, _, header in pairs}, **given)


def date_order(day_first: bool | None) -> str | None:
    return None if day_first is None else "day" if day_first else "month"


def severities(entries: list[str] | None) -> dict[str, Severity]:
    pairs = [entry.rpartition("=") for entry in entries or []]
    try:
        return {category or "*": Severity(level.strip().lower()) for category, _, level in pairs}
    except ValueError:
        raise InputError("--severity names an unknown level", f"use one of {', '.join(Severity)}") from None
