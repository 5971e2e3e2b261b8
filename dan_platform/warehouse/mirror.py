"""Local copies of a bucket's files. DuckDB then needs no extension and no keys, and a file is fetched only once.

A file's name is never used twice and its content never changes, so a copy cannot go stale.
"""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from dan_platform.tables.delta import DeltaStore, name_of
from dan_platform.tables.folders import Folder

_FETCHED_AT_ONCE = 4
_REPLACED = ".replaced"


class Mirror:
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
