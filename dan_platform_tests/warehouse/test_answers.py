"""A kept answer is given again only while it is still the right one."""

import duckdb
import numpy as np
import pytest

from dan_platform.tables import facts, views
from dan_platform.warehouse import Warehouse
from dan_platform.warehouse.dependencies import reads_of
from dan_platform.warehouse.snapshot import Snapshot

TABLE = "facts.training_exposures"


@pytest.fixture
def warehouse(tmp_path):
    return Warehouse(tmp_path)


@pytest.fixture
def worked_out(monkeypatch):
    queries, run = [], Snapshot._query
    monkeypatch.setattr(Snapshot, "_query", lambda self, sql, *rest: queries.append(sql) or run(self, sql, *rest))
    return queries


def add_row(warehouse):
    table = facts.TRAINING_EXPOSURES
    warehouse.append(table, table.frame([{"prompt_id": "p_" + "0" * 20, "author": "someone"}]))


def assert_follows_the_table(warehouse, count):
    for rows in (1, 2):
        add_row(warehouse)
        # Leaves the table in the shared session, where a query that is not known to read it would find it too.
        assert warehouse.snapshot().value(f"select count(*) from {TABLE}") == rows
        assert [count(warehouse.snapshot()) for _ in range(2)] == [rows, rows]


@pytest.mark.parametrize(
    "sql",
    [
        f"select count(*) from (select 1), {TABLE}",
        f"SELECT count(*) FROM {TABLE.upper()}",
        'select count(*) from "facts"."Training_Exposures"',
        "select count(*) from facts . training_exposures",
        f"select count(*) from /* a comment */ -- and another\n {TABLE}",
        f"select count(*) from ({TABLE} cross join range(1))",
        f"from range(1), {TABLE} select count(*)",
        f"select (select count(*) from range(1), {TABLE})",
        f"select count(*) from unnest((select list(author) from range(1), {TABLE}))",
        f"with prompts as (from range(1), {TABLE}) select count(*) from prompts",
        f"with recursive n(i) as (select 1 union select i from n) select count(*) from n, {TABLE}",
    ],
)
def test_however_a_table_is_named_its_answer_is_kept_until_it_changes(warehouse, worked_out, sql):
    assert_follows_the_table(warehouse, lambda snapshot: snapshot.value(sql))
    assert worked_out.count(sql) == 2


@pytest.mark.parametrize(
    "sql",
    [
        f"select count(*) from memory.{TABLE}",
        f"select count(*) from query_table('{TABLE}')",
        "select count(*) from query('from facts.training' || '_exposures')",
        f"select someone from (pivot {TABLE} on author using count(*) group by prompt_id)",
    ],
)
def test_a_query_whose_tables_cannot_be_told_is_worked_out_each_time(warehouse, worked_out, sql):
    assert_follows_the_table(warehouse, lambda snapshot: snapshot.value(sql))
    assert worked_out.count(sql) == 4


def test_a_view_that_is_defined_otherwise_may_read_other_tables(warehouse):
    def count(snapshot):
        return snapshot.with_view(views.REPLY_RULES, f"from {TABLE}").value("select count(*) from reply_rules")

    assert_follows_the_table(warehouse, count)


@pytest.mark.parametrize(
    ("sql", "reads_the_view"),
    [
        ("with prompts as (select 1) from prompts", False),
        ("select 'from prompts' as prompts -- from prompts", False),
        ("with prompts as (from prompts) from prompts", True),
        ("with a as (from prompts), prompts as (select 1) from a", True),
        ("from (with prompts as (select 1) from prompts), prompts", True),
    ],
)
def test_a_views_name_is_not_always_the_view(sql, reads_the_view):
    assert ("prompts" in reads_of(sql).relations) == reads_the_view


@pytest.mark.parametrize(
    "sql",
    [
        "select NOW ()",
        "select CURRENT_DATE",
        "select localtimestamp",
        "select random()",
        "from range(9) using sample 1",
        "from release_gate",
        "from 'a.parquet'",
        "show tables",
    ],
)
def test_the_clock_chance_and_other_files_are_not_repeatable(sql):
    assert not reads_of(sql).is_repeatable


def test_every_function_that_duckdb_calls_changing_is_known():
    # One that takes arguments is marked so for reading the time zone, which is UTC in every session.
    changing = """
        select distinct function_name from duckdb_functions()
        where (stability <> 'CONSISTENT' and parameters = [] and function_name !~ 'current_(database|schema)')
            or regexp_matches(macro_definition, 'current_(time|date)|now[(]|random[(]')
    """
    with duckdb.connect() as db:
        names = [name for (name,) in db.sql(changing).fetchall()]
    assert "now" in names
    assert [name for name in names if reads_of(f'select "{name}"()').is_repeatable] == []


def test_arrays_that_print_alike_do_not_share_an_answer(warehouse):
    values = np.zeros(2_000, dtype=int)
    assert warehouse.snapshot().value("select list_sum(?)", [values]) == 0
    values[1_000] = 1
    assert warehouse.snapshot().value("select list_sum(?)", [values]) == 1
