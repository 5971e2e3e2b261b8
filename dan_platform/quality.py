"""Great Expectations suites, generated from the schema registry.

Its results quote the values that fail, so only the names of failed expectations leave this module.
"""

import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import polars as pl

from dan_platform.domain.reporting import Finding, listed
from dan_platform.tables.schema import Table

_ROWS_AT_ONCE = 200_000


def check_expectations(table: Table, rows: pl.DataFrame, *, may_be_empty: bool = False) -> Finding:
    from great_expectations import ExpectationSuite
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    if rows.is_empty() and may_be_empty:
        return Finding(True, f"{table.name} has no rows, which is allowed", {"rows": 0})
    whole_frame, expected = _whole_frame(), list(_expectations(table))
    suite = ExpectationSuite(table.name, expectations=[ExpectationConfiguration(*each) for each in expected])
    names = [_name(*each) for each in expected]
    holding = set(names)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for part in _parts(table, rows):
            batch = whole_frame.get_batch({"dataframe": part.to_pandas()})
            results = batch.validate(suite, result_format="BOOLEAN_ONLY").results
            holding &= {_name(r.expectation_config.type, r.expectation_config.kwargs) for r in results if r.success}
    failed = [name for name in names if name not in holding]
    summary = f"{len(holding)} of {len(names)} expectations hold on {rows.height:,} rows of {table.name}"
    figures = {"rows": rows.height, "expectations": len(names), "failed": len(failed)}
    return Finding(not failed, f"{summary} (failed: {listed(failed)})" if failed else summary, figures)


def _expectations(table: Table) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "expect_table_columns_to_match_set", {"column_set": [column.name for column in table.columns]}
    if len(table.key) > 1:
        yield "expect_compound_columns_to_be_unique", {"column_list": list(table.key)}
    else:
        yield "expect_column_values_to_be_unique", {"column": table.key[0]}
    yield "expect_table_row_count_to_be_between", {"min_value": 1}  # an empty frame passes every other expectation
    for column in table.columns:
        kind, own = column.type, {"column": column.name}
        if not column.nullable:
            yield "expect_column_values_to_not_be_null", own
        if kind.pattern:
            yield "expect_column_values_to_match_regex", {**own, "regex": kind.pattern}
        if kind.values:
            yield "expect_column_values_to_be_in_set", {**own, "value_set": list(kind.values)}
        if kind.bounds:
            yield (
                "expect_column_values_to_be_between",
                {**own, "min_value": kind.bounds[0], "max_value": kind.bounds[1]},
            )


def _name(kind: str, arguments: dict[str, Any]) -> str:
    return f"{kind} {arguments.get('column', '')}".strip()


def _parts(table: Table, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The rows in parts, since pandas takes several times the memory. They are dealt by key, so duplicates meet."""
    count = rows.height // _ROWS_AT_ONCE + 1
    if count == 1 or not set(table.key) <= set(rows.columns):
        yield rows
        return
    dealt = rows.select(table.key).hash_rows() % count
    for number in dealt.unique():
        yield rows.filter(dealt == number)


@cache
def _whole_frame() -> Any:
    import great_expectations as gx
    from great_expectations.data_context.types import base

    context = gx.get_context(
        mode="ephemeral",
        project_config=base.DataContextConfig(
            store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=base.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        ),
    )
    frames = context.data_sources.add_pandas("warehouse").add_dataframe_asset("view")
    return frames.add_batch_definition_whole_dataframe("all rows")
