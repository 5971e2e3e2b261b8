"""Appends facts, and hands out snapshots to read them."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path

import duckdb
import polars as pl

from dan_platform.domain.leases import require_leases
from dan_platform.domain.partition import now
from dan_platform.tables import facts
from dan_platform.tables.delta import DeltaStore, name_of
from dan_platform.tables.folders import Folder, Location, as_place
from dan_platform.tables.locations import GRACE_HOURS
from dan_platform.tables.schema import Table
from dan_platform.warehouse.digests import digest_sql, seal_of
from dan_platform.warehouse.relations import SMALL_DATABASE
from dan_platform.warehouse.snapshot import Snapshot

_FETCHED_AT_ONCE = 4
_REPLACED = ".replaced"


class Mirror:
    """Local copies of a bucket's files, so that DuckDB needs no extension and no keys. A file never changes."""

    def __init__(self, cache: Path | None) -> None:
        self._cache = cache

    @cached_property
    def _folder(self) -> Folder:
        if self._cache and os.access(self._cache if self._cache.exists() else self._cache.parent, os.W_OK):
            return Folder(self._cache / "warehouse")
        self._scratch = tempfile.TemporaryDirectory(prefix="dan-")
        return Folder(Path(self._scratch.name))

    def paths(self, table: str, store: DeltaStore) -> list[str]:
        files = store.files()
        if not any(file.startswith("s3://") for file in files):
            return files
        copies = self._folder.child(table)
        if lacking := [file for file in files if not (copies.path / name_of(file)).exists()]:
            with ThreadPoolExecutor(_FETCHED_AT_ONCE) as pool:
                list(pool.map(lambda file: copies.create(name_of(file), store.content_of(file)), lacking))
        return [str(copies.path / name_of(file)) for file in files]

    def drop(self, table: str) -> None:
        copies = self._folder.child(table)
        copies.delete(copies.names())

    def prune(self, current: set[str], grace_hours: int) -> None:
        """Drop each copy that has been out of use for this long. An empty file beside it tells since when."""
        entries = {entry.name: entry for entry in self._folder.entries()}
        for name in entries:
            if not name.endswith(".parquet"):
                continue
            note = entries.get(name + _REPLACED)
            if str(self._folder.path / name) in current:
                self._folder.delete([note.name] if note else [])  # it was fetched while the last pruning looked
            elif grace_hours == 0 or (note and note.modified < time.time() - 3600 * grace_hours):
                self._folder.delete([name, name + _REPLACED])
            elif note is None:
                self._folder.create(name + _REPLACED, b"")


class Warehouse:
    def __init__(
        self, where: Path | Location, cache: Path | None = None, id_key: Callable[[], bytes | None] = lambda: None
    ) -> None:
        """`cache` is a folder for copies of a bucket's files. Commits are sealed while `id_key` gives a key."""
        place = self._place = as_place(where)
        self._id_key = id_key
        self._stores = {
            name: DeltaStore(place.child(name), quotes_values=table in facts.SEALED)
            for name, table in facts.ALL.items()
        }
        self._mirror = Mirror(cache)
        self._snapshot: Snapshot | None = None
        self.written: set[str] = set()
        """The tables that were changed through this object."""
        self.digests: list[tuple[str, datetime, int, str]] = []
        """Those of the sealed commits that were made through this object."""

    def append(self, table: Table, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        if table in facts.OF_ONE_WRITER:
            require_leases()
        rows, digests = table.conform(table.stamped(rows, recorded_at=now(), seal=None)), []
        if table in facts.SEALED and (key := self._id_key()):
            with self._scratch.cursor() as db:
                db.register("added", rows)
                digests = pl.DataFrame(db.sql(digest_sql(key, table, "added"))).drop("seal").rows()
            rows = table.stamped(rows, seal=seal_of(key, *digests[0]))
        self.written.add(table.name)
        if self._stores[table.name].append(rows):
            self.digests += digests

    @cached_property
    def _scratch(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(config=SMALL_DATABASE)

    def destroy(self, table: Table, keys: pl.DataFrame) -> None:
        """Take the rows with these keys out of every file of the table, and of its copies on this machine."""
        store = self._stores[table.name]
        self.written.add(table.name)
        store.delete(keys)
        store.purge()
        self._mirror.drop(table.name)

    def local_files(self, table: str) -> list[str]:
        """The paths of a table's current files, or of copies of them if it lies in a bucket."""
        return self._mirror.paths(table, self._stores[table])

    def all_local_files(self) -> dict[str, list[str]]:
        """Each table's files, later stages first, so that while a run writes no result is listed without its inputs."""
        self._place.require()
        return {table: self.local_files(table) for table in reversed(facts.ALL)}

    def prune_copies(self, current: Mapping[str, list[str]], grace_hours: int | None = None) -> None:
        paths = {path for files in current.values() for path in files}
        self._mirror.prune(paths, GRACE_HOURS if grace_hours is None else grace_hours)

    def snapshot(self) -> Snapshot:
        """The tables as they stand. The last one serves while it is current."""
        self._place.require()
        if self._snapshot is None or not self._snapshot.is_current():
            if self._snapshot:
                self._snapshot.unload()  # callers up the stack may hold it until the command ends
            self._snapshot = Snapshot(self.local_files)
        return self._snapshot

    @contextmanager
    def imagining(self, table: Table, rows: pl.DataFrame) -> Iterator[Snapshot]:
        """The tables as they would stand with these rows appended."""
        with tempfile.TemporaryDirectory(prefix="dan-") as folder:
            table.conform(rows.with_columns(recorded_at=pl.lit(now()))).write_parquet(file := f"{folder}/rows.parquet")
            yield Snapshot(lambda name: self.local_files(name) + [file] * (name == table.name))

    def snapshot_until(self, until: Mapping[str, datetime | None]) -> Snapshot:
        """The named tables as they stood at the given times. Rows are only ever added, so that is exact."""
        return Snapshot(self.local_files, until)
