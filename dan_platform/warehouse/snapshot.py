"""A DuckDB database in memory, over the tables as they stood at one time. It locks out no writer."""

import difflib
import os
import re
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.tables import facts, views
from dan_platform.tables.schema import Table
from dan_platform.warehouse.relations import (
    ALL_RELATIONS,
    SMALL_DATABASE,
    named_in,
    table_sql,
    view_sql,
    with_all_beneath,
)

_SETTINGS = SMALL_DATABASE | {
    "allocator_background_threads": True,  # or a query's memory is still held when the next one starts
    "enable_external_file_cache": False,
}
# Left alone, DuckDB spills only at 80% of the machine's memory, beside whatever the stage holds.
_WORKING_MEMORY = f"{max(350, 100 * (os.cpu_count() or 1))}MB"
# DuckDB opens a view's files, and works it out, at each mention. So a table is loaded up to the larger size, which is
# about 200,000 calls. The views on it take several times its memory, and are loaded only up to the smaller.
_SMALL_TABLE_BYTES, _LOADED_TABLE_BYTES = 1_000_000, 8_000_000
# These words reach relations that a query does not name.
_REACHES_ALL = re.compile(r"show|tables|query|query_table|information_schema|export|(duckdb|sqlite|pg|pragma)(_\w+)?")
_UNCORRECTED = {view.name: f"from facts.{table}" for table, view in views.STANDING.items()}


class Snapshot:
    """Each table is fixed at the version that it had when a query first needed it."""

    def __init__(
        self,
        files_of: Callable[[str], list[str]],
        until: Mapping[str, datetime | None] | None = None,
        redefined: Mapping[str, str] | None = None,
    ) -> None:
        """`until` hides the rows that a table gained after the given time, or all of them if that is None."""
        self._files_of = files_of
        self._until = until or {}
        self._redefined = redefined or {}
        self._files: dict[str, list[str]] = {}
        self._one_query_at_a_time = threading.Lock()  # the review page's threads share a snapshot
        self._defined: set[str] = set()
        self._large: set[str] = set()
        self._unloaded: set[str] = set()
        """The relations that stay views: the largest tables, and all that rests on a large one or on the clock."""

    def with_view(self, view: Table, sql: str) -> "Snapshot":
        """The same tables, with one view defined otherwise."""
        return Snapshot(self._fixed_files, self._until, {**self._redefined, view.name: sql})

    def uncorrected(self) -> "Snapshot":
        """The same tables, with all that was retracted or voided."""
        return Snapshot(self._fixed_files, self._until, {**self._redefined, **_UNCORRECTED})

    def is_current(self) -> bool:
        return all(self._files_of(table) == files for table, files in list(self._files.items()))

    def unload(self) -> None:
        """Frees the memory of the large tables. A later query loads what it needs again."""
        with self._one_query_at_a_time:
            for name in (self._large & self._defined) - self._unloaded:
                self._db.execute(f"drop table {name}").fetchall()
                self._defined.remove(name)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> pl.DataFrame:
        """Run the product's own SQL, which takes every value as a parameter."""
        with self._one_query_at_a_time:
            self._define(named_in(sql))
            try:
                return pl.DataFrame(self._db.sql(sql, params=list(parameters) or None))
            except (duckdb.OperationalError, pl.exceptions.ComputeError):  # it could not spill, or not enough
                self._db.execute("reset memory_limit").fetchall()
                return pl.DataFrame(self._db.sql(sql, params=list(parameters) or None))

    def view(self, view: Table, partition: Partition | None = None) -> pl.DataFrame:
        if partition is None:
            return self.query(f"select * from {view.name}")
        return self.query(f"select * from {view.name} where model_version = ? and run_date = ?", partition)

    def value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        """The first cell of the result, or None when there is no row."""
        result = self.query(sql, parameters)
        return result.item(0, 0) if result.height else None

    def ask(self, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run a user's SQL, with every table and view in reach. Returns column names and rows."""
        with self._for_user(sql) as db:
            result = db.execute(sql)
            if result is None or result.description is None:
                return [], []
            return [column[0] for column in result.description], result.fetchall()

    def ask_for_frame(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> pl.DataFrame:
        with self._for_user(sql) as db:
            result = db.sql(sql, params=parameters or None)
            frame: pl.DataFrame = pl.DataFrame() if result is None else result.pl()
            return frame

    @contextmanager
    def _for_user(self, sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
        """A database of its own, since a user's SQL may change what is in it."""
        own, words = Snapshot(self._fixed_files, self._until, self._redefined), set(re.findall(r"\w+", sql.lower()))
        reaches_all = any(map(_REACHES_ALL.fullmatch, words))
        own._unloaded.update(ALL_RELATIONS)
        own._define(name for name in ALL_RELATIONS if reaches_all or words.issuperset(name.split(".")))
        try:
            yield own._db.execute("reset memory_limit; reset threads")
            return
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            complaint = " ".join(str(error).split("\n\nLINE")[0].split())
        if unknown := re.match(r"Catalog Error: Table with name \W?([\w.]+)\W? does not exist", complaint):
            # DuckDB would suggest only what happens to be defined.
            nearest = difflib.get_close_matches(unknown[1].lower(), ALL_RELATIONS, 1)
            complaint = f"there is no view {unknown[1]}" + "".join(f" (did you mean {name}?)" for name in nearest)
        raise InputError(f"the query failed: {complaint}", 'list the views with dan sql "show tables"')

    @cached_property
    def _db(self) -> duckdb.DuckDBPyConnection:
        spill = Path(tempfile.gettempdir()) / f"dan-{secrets.token_hex(8)}"  # made on need, and removed on closing
        db = duckdb.connect(config=_SETTINGS | {"memory_limit": _WORKING_MEMORY, "temp_directory": str(spill)})
        db.execute("set TimeZone = 'UTC'; set enable_progress_bar = false; create schema facts").fetchall()
        return db

    def _define(self, names: Iterable[str]) -> None:
        for name in with_all_beneath(names, self._view_sql):
            if name not in self._defined:
                sql = self._view_sql(name) if name in views.ALL else self._table_sql(name)
                if "now()" in sql or (self._large | self._unloaded).intersection(named_in(sql)):
                    self._unloaded.add(name)
                is_view = name in self._unloaded or sql == _UNCORRECTED.get(name)
                self._db.execute(f"create {'view' if is_view else 'table'} {name} as {sql}").fetchall()
                self._defined.add(name)

    def _view_sql(self, name: str) -> str:
        if name in _UNCORRECTED and not self._fixed_files(facts.CORRECTIONS.name):
            return _UNCORRECTED[name]  # the same rows, for less planning in nearly every query
        return self._redefined.get(name) or view_sql(name)

    def _table_sql(self, name: str) -> str:
        table = facts.ALL[name.removeprefix("facts.")]
        sql = table_sql(table, files := self._fixed_files(table.name))
        if (size := sum(Path(file).stat().st_size for file in files)) > _SMALL_TABLE_BYTES:
            self._large.add(name)
        if size > _LOADED_TABLE_BYTES:
            self._unloaded.add(name)
            # On loaded tables, one thread costs less than several.
            self._db.execute("reset threads; reset async_threads").fetchall()
        if table.name not in self._until:
            return sql
        last = self._until[table.name]
        return f"select * from ({sql}) where " + (f"recorded_at <= '{last.isoformat()}'" if last else "false")

    def _fixed_files(self, table: str) -> list[str]:
        if table not in self._files:
            self._files[table] = self._files_of(table)
        return self._files[table]
