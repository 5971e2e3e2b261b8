"""A large view is read and checked within bounded memory."""

import polars as pl

from dan_platform.quality import check_expectations
from dan_platform.tables import views
from dan_platform.warehouse import Snapshot


def test_a_duplicate_or_a_bad_value_is_found_whichever_part_it_falls_in(monkeypatch):
    monkeypatch.setattr("dan_platform.quality._ROWS_AT_ONCE", 10)
    rows = views.CURRENT_JUDGE.frame({"judge_id": f"judge_{n:020x}", "judge_kind": "rules"} for n in range(25))
    rows = rows.with_columns(first_judge_id="judge_id")
    assert check_expectations(views.CURRENT_JUDGE, rows).passed
    assert "unique" in check_expectations(views.CURRENT_JUDGE, pl.concat([rows, rows.head(1)])).summary
    spoilt = rows.with_columns(judge_kind=pl.Series(["rules"] * 24 + ["dice"]))
    assert "in_set" in check_expectations(views.CURRENT_JUDGE, spoilt).summary


def test_a_query_that_cannot_keep_to_the_working_memory_still_runs(monkeypatch):
    monkeypatch.setattr("dan_platform.warehouse.snapshot._WORKING_MEMORY", "10MB")
    lists = Snapshot(lambda table: []).query("select list(n) from range(1000000) as t(n) group by n % 100000")
    assert lists.height == 100_000
