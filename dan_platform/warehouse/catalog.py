"""A DuckDB file of described views, for clients that have nothing of this package.

It names each table's files as they were when it was published, and a new one takes its place by a rename. So an
open session locks out no writer and keeps giving the same answers, until a file is gone and its query fails.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb

from dan_platform.domain.partition import now
from dan_platform.tables import facts, views
from dan_platform.tables.schema import Table
from dan_platform.warehouse.relations import SMALL_DATABASE, literal, table_sql, view_sql, with_all_beneath

_PUBLISHED = "When this catalog was published. Its views show the study as it stood then."


def catalog_of(files: Mapping[str, list[str]]) -> bytes:
    """The catalog's content, given the paths of each table's files."""
    with tempfile.TemporaryDirectory(prefix="dan-") as folder:
        (path := Path(folder) / "catalog.duckdb").write_bytes(_without_files())
        with _editing(path) as db:
            for name, paths in files.items():
                if paths:
                    db.execute(_files_macro(facts.ALL[name], paths))
            db.execute(f"create view catalog_info as select timestamptz '{now().isoformat()}' as published_at")
            db.execute(f"comment on view catalog_info is {literal(_PUBLISHED)}")
            db.execute(f"comment on column catalog_info.published_at is {literal(_PUBLISHED)}")
        return path.read_bytes()


@cache
def _without_files() -> bytes:
    """The catalog of an empty study. Its views reach files through macros, since making a view opens all beneath it."""
    statements = ["create schema files", "create schema facts"]
    for table in facts.ALL.values():
        name, columns = f"facts.{table.name}", ", ".join(f'"{column.name}"' for column in table.columns)
        statements += [_files_macro(table, []), f'create view {name} as select {columns} from files."{table.name}"()']
        statements += _comments(name, table)
    for name in with_all_beneath(views.ALL):
        if name in views.ALL:
            statements += [f"create view {name} as {view_sql(name)}", *_comments(name, views.ALL[name])]
    with tempfile.TemporaryDirectory(prefix="dan-") as folder:
        with _editing(path := Path(folder) / "catalog.duckdb") as db:
            db.execute("\n;".join(statements))
        return path.read_bytes()


def _files_macro(table: Table, paths: list[str]) -> str:
    return f'create or replace macro files."{table.name}"() as table {table_sql(table, paths)}'


def _comments(name: str, table: Table) -> Iterator[str]:
    yield f"comment on view {name} is {literal(table.description)}"
    for column in table.columns:
        yield f'comment on column {name}."{column.name}" is {literal(column.meaning)}'


@contextmanager
def _editing(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config=SMALL_DATABASE) as db:
        # In an old storage format, for clients older than the library that writes it.
        db.execute(f"attach {literal(str(path))} as draft (storage_version 'v1.0.0', block_size 16384)")
        db.execute("use draft; begin")
        yield db
        db.execute("commit; checkpoint draft")
