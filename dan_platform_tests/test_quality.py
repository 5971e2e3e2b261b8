"""Great Expectations tests what the schema implies."""

import polars as pl
import pytest

from dan_platform import quality
from dan_platform.tables.schema import ID, LABEL, SHARE, Column, Table

TABLE = Table("t", "", (Column("id", ID, ""), Column("label", LABEL, ""), Column("share", SHARE, "")), ("id",))
ROWS = TABLE.frame({"id": f"p_{n:020x}", "label": "a", "share": n / 4} for n in range(3))


def test_sound_rows_pass():
    finding = quality.check_expectations(TABLE, ROWS)
    assert (finding.passed, finding.figures["expectations"]) == (True, 9)


@pytest.mark.parametrize(
    "spoilt",
    [
        pl.concat([ROWS, ROWS.head(1)]),
        ROWS.clear(),
        ROWS.drop("label"),
        ROWS.drop("id"),
        ROWS.with_columns(more=1),
        ROWS.with_columns(label=pl.Series(["a", "a", None])),
        ROWS.with_columns(label=pl.Series(["a", "a", "a\na"])),
        ROWS.with_columns(share=pl.Series([0.0, 0.25, float("nan")])),
        ROWS.with_columns(share=pl.Series([0.0, 0.25, 1 + 1e-15])),
    ],
)
def test_spoilt_rows_fail(spoilt):
    assert not quality.check_expectations(TABLE, spoilt).passed
