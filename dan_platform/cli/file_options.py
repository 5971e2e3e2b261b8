"""The options that say how to read a user's file."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from dan_platform.domain.errors import InputError

if TYPE_CHECKING:
    from dan_platform.readers.records import ReadOptions

Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="FIELD=HEADER", help="Read a field from another column."),
]
Encoding = Annotated[str | None, typer.Option(help="The text encoding, such as cp1251.")]
Delimiter = Annotated[str | None, typer.Option(help="The character between cells.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]


def read_options(column: list[str] | None, **given: Any) -> "ReadOptions":
    from dan_platform.readers.records import ReadOptions

    pairs = [entry.partition("=") for entry in column or []]
    if not all(field and equals for field, equals, _ in pairs):
        raise InputError("--column needs a field and a header", "write it as in --column prompt=Text")
    return ReadOptions(columns={field.strip().lower(): header for field, _, header in pairs}, **given)
