"""One Delta Lake table in a folder or a bucket, for the warehouse and the vault alike."""

import io
import os
import random
import re
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

import polars as pl
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError
from filelock import FileLock

from dan_platform.domain.errors import DanError, DiskFullError, InputError, IntegrityError, StoppedError
from dan_platform.domain.files import full_disk, is_for_lack_of_space
from dan_platform.tables.buckets import Bucket
from dan_platform.tables.folders import Folder, Location, Role, as_place
from dan_platform.tables.locations import DROP_FOLDER, GRACE_HOURS, StudyLocation


class PendingRows:
    def __init__(self, place: StudyLocation) -> None:
        self._folder = Folder(place.home / f"pending-{place.role}" / place.within, private=place.role is Role.VAULT)

    def keep(self, rows: pl.DataFrame, writer: str, number: int) -> None:
        """The writer and number are those of the commit that was tried, which may have arrived after all."""
        rows.write_parquet(content := io.BytesIO())
        self._folder.write(f"{time.time_ns()}-{writer}-{number}.parquet", content.getvalue())

    def deliver(self, commit: Callable[[pl.DataFrame, str, int], None]) -> None:
        if not self.names():
            return
        with FileLock(self._folder.path / "_delivery.lock"):
            for name in self.names():
                _, writer, number = name.removesuffix(".parquet").split("-")
                commit(pl.read_parquet(self._folder.path / name, glob=False), writer, int(number))
                self._folder.delete([name])

    def names(self) -> list[str]:
        return [name for name in self._folder.names() if name.endswith(".parquet")]


Result = TypeVar("Result")

_MOST_SMALL_FILES = 40
_MERGED_AT_ONCE = 30
_SMALL_BYTES = 8 * 2**20
_LARGEST_MERGED = 4 * _SMALL_BYTES
# Every commit lists the log, which gains an entry a second. Rows are only added and each has its time, so
# entries that a checkpoint covers tell nothing that the rows do not.
_LOG_RETENTION = "interval 10 minutes"
# A bucket has no lock. Delta takes the next free version by itself, and work that conflicts is done again.
_COMMIT_RETRIES = 200
_PATIENT = CommitProperties(max_commit_retries=_COMMIT_RETRIES)
_CONFLICT_ATTEMPTS = 20
_SECONDS_BETWEEN_VACUUMS = 24 * 3600
_BYTES_OF_A_LOG_ENTRY = 64 * 2**10
_LOCK = "_writer.lock"
_COMMIT = re.compile(r"\d+\..*json$")


class DeltaStore:
    def __init__(self, where: Path | Location, *, quotes_values: bool = True) -> None:
        """Delta's log gives each column's least and greatest value, which outlast the rows, unless told not to."""
        self._place = as_place(where)
        self._statistics = {} if quotes_values else {"delta.dataSkippingNumIndexedCols": "0"}
        self._opened_at: object = None
        self._table: DeltaTable | None = None
        self._in_use = threading.Lock()
        self._vacuumed_at = 0.0
        self._has_probed = False
        self._pending = PendingRows(where) if isinstance(where, StudyLocation) else None
        self._appending = threading.Lock()
        self._writer, self._commits = secrets.token_hex(8), 0
        self._restricted: set[str] = set()

    def files(self) -> list[str]:
        """The paths or addresses of the newest version's Parquet files. A table that was never written has none."""
        with suppress(InputError, PermissionError):  # whoever may only read gets what the table holds
            self._deliver_pending()
        place = self._place.fixed()
        with self._in_use, _explained(place, "read"):
            table = self._table if self._is_newest(place) else self._refreshed(place)
            return table.file_uris() if table else []

    def _is_newest(self, place: Location) -> bool:
        """Whether the open table lies in this folder, and has no later commit. Delta takes 20 times as long to tell."""
        if self._table is None or self._opened_at != (place, None):
            return False
        later, own = (f"{place.local_path}/_delta_log/{self._table.version() + n:020}.json" for n in (1, 0))
        return not os.access(later, os.F_OK) and os.access(own, os.F_OK)  # the log is tidied from its oldest end

    def misfits(self) -> list[str]:
        """The names of those of `files()` that are not of the size that the log gives."""
        place = self._place.fixed()
        with self._in_use, _explained(place, "read"):
            if (table := self._refreshed(place)) is None:
                return []
            added = table.get_add_actions()
            logged = dict(zip(added.column("path").to_pylist(), added.column("size_bytes").to_pylist(), strict=True))
            return [name for name, size, _ in place.entries() if logged.get(name, size) != size]

    def content_of(self, file: str) -> bytes:
        """The bytes of one of `files()`."""
        if (content := self._place.read(name_of(file))) is None:
            raise IntegrityError(f"{file} is missing", "try again, and if it is still missing restore a backup")
        return content

    def read_file(self, file: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """The rows of one of `files()`, wherever it lies. A file never changes."""
        folder = self._place.local_path
        source = path if folder and (path := folder / name_of(file)).exists() else self.content_of(file)
        rows = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        return (rows.select(columns) if columns else rows).collect()

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """Every row, a file at a time."""
        return (self.read_file(file, columns) for file in self.files())

    def append(self, rows: pl.DataFrame) -> bool:
        """Commit all of the rows or none. False if a study's bucket cannot take them now, and will at its next use."""
        with self._appending:
            self._commits += 1
            try:
                self._deliver_pending()
                self._commit(rows, self._writer, self._commits)
            except (StoppedError, InputError) as error:
                # Keys that lapse in the middle of a run are an outage too. Keys that never worked are a mistake.
                is_outage = isinstance(error, StoppedError) or self._keys_have_worked()
                if isinstance(error, DiskFullError) or not (self._pending and is_outage):
                    raise
                self._pending.keep(rows, self._writer, self._commits)
                self._writer = secrets.token_hex(8)  # or a later commit would vouch for this one
                return False
        return True

    def _keys_have_worked(self) -> bool:
        return self._has_probed or (isinstance(self._place, StudyLocation) and self._place.has_taken_a_write())

    def _commit(self, rows: pl.DataFrame, writer: str, number: int) -> None:
        def add(table: DeltaTable | None, place: Location) -> None:
            # A bucket can take a commit and fail to say so. Its receipt keeps the rows from being stored twice.
            receipts = None if place.local_path else [Transaction(writer, number)]
            commit = CommitProperties(max_commit_retries=_COMMIT_RETRIES, app_transactions=receipts)
            if table is None:
                write_deltalake(
                    place.url,
                    rows,
                    mode="append",
                    configuration={"delta.logRetentionDuration": _LOG_RETENTION, **self._statistics},
                    storage_options=place.storage_options(),
                    commit_properties=commit,
                )
            elif (place.local_path and writer == self._writer) or (table.transaction_version(writer) or 0) < number:
                write_deltalake(table, rows, mode="append", schema_mode="merge", commit_properties=commit)

        with self._locked() as place:
            _require_room(place, int(rows.estimated_size()))
            self._committed(place, add)
            # The rows are stored, and an error would have them stored twice.
            with suppress(DeltaError, OSError, DanError):
                self._compact()

    def _deliver_pending(self) -> None:
        if self._pending:
            self._pending.deliver(self._commit)

    def delete(self, keys: pl.DataFrame) -> int:
        """Remove, in one commit, every row that equals one of these on their columns. `purge` then destroys them."""

        def remove(table: DeltaTable | None, place: Location) -> int:
            if table is None or keys.is_empty():
                return 0
            _require_room(place, min(_bytes_of(table), _LARGEST_MERGED))
            same = " and ".join(f'stored."{column}" = given."{column}"' for column in keys.columns)
            merge = table.merge(keys.unique(), same, "given", "stored", commit_properties=_PATIENT)
            return int(merge.when_matched_delete().execute()["num_target_rows_deleted"])

        with self._writing() as place:
            return self._committed(place, remove)

    def rewrite(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        """Replace, in one commit, each file's rows by what `change` makes of them. `purge` then destroys the old.

        `change` keeps the columns, and may be called again for the same rows. In a bucket, rows that another writer
        appends meanwhile are kept as they are.
        """
        import pyarrow as pa

        def replace(table: DeltaTable | None, place: Location) -> None:
            if table is None or not (files := table.file_uris()):
                return
            _require_room(place, _bytes_of(table))
            schema = pa.schema(table.schema().to_arrow())
            failures: list[Exception] = []

            def changed() -> Iterator[pa.RecordBatch]:
                try:
                    for file in files:
                        rows = pl.concat([pl.DataFrame(schema.empty_table()), self.read_file(file)], how="diagonal")
                        yield from change(rows).select(schema.names).to_arrow().cast(schema).to_batches()
                except Exception as error:  # Delta would hand back only its message
                    failures.append(error)
                    raise

            try:
                write_deltalake(table, pa.RecordBatchReader.from_batches(schema, changed()), mode="overwrite")
            except Exception:
                if failures:
                    raise failures[0] from None
                raise

        with self._writing() as place:
            self._committed(place, replace)

    def compact(self) -> None:
        """Merge all small files. The replaced ones stay until a vacuum."""

        def merge(table: DeltaTable | None, place: Location) -> None:
            if table:
                _require_room(place, min(_bytes_of(table), _LARGEST_MERGED))
                table.optimize.compact(target_size=_LARGEST_MERGED, commit_properties=_PATIENT)
                table.create_checkpoint()

        with self._writing() as place:
            self._committed(place, merge)

    def vacuum(self, grace_hours: int = GRACE_HOURS) -> int:
        """Destroy the files that were replaced longer ago than this, and count them. Their readers then fail."""
        with self._writing() as place:
            table = self._refreshed(place)
            return _vacuum(table, place, grace_hours) if table else 0

    def purge(self) -> int:
        """Destroy every replaced file at once."""
        return self.vacuum(0)

    def _writing(self) -> AbstractContextManager[Location]:
        self._deliver_pending()
        return self._locked()

    @contextmanager
    def _locked(self) -> Iterator[Location]:
        with self._place.writing() as place, self._in_use, _explained(place, "write to"):
            if isinstance(place, Folder):
                place.make()
            elif not self._has_probed:
                place.write(_LOCK, b"")  # Delta Lake prints a panic when an upload is refused
                self._has_probed = True
            # Delta retries a lost race only so often, and a commit that fails may be paid work.
            with FileLock(place.path / _LOCK) if isinstance(place, Folder) else nullcontext():
                try:
                    yield place
                finally:
                    if isinstance(place, Folder) and place.private:
                        self._restrict(place.path)

    def _restrict(self, folder: Path) -> None:
        """Makes the files private. Delta Lake writes with the umask, and the folder would not shield a copy of one."""
        for parent, folders, files in os.walk(folder):
            for name in {*folders, *files} - self._restricted:
                with suppress(OSError):  # another user's file, or a writer's draft
                    os.chmod(f"{parent}/{name}", 0o700 if name in folders else 0o600)  # noqa: PTH101
                if name[0] != "_":  # Delta writes those again
                    self._restricted.add(name)

    def _committed(self, place: Location, work: Callable[[DeltaTable | None, Location], Result]) -> Result:
        for attempt in range(_CONFLICT_ATTEMPTS):
            try:
                return work(self._refreshed(place), place)
            except CommitFailedError:
                if place.local_path:
                    raise
                time.sleep(random.uniform(0, 0.05 * (attempt + 1)))
        raise StoppedError(f"other writers kept changing {place}", "run the same command again; stored data is safe")

    def _compact(self) -> None:
        """A commit slows with the file count. Replaced files stay on disk for readers that hold them.

        So only the smallest are merged: folding each batch into one large file would, over a night of commits,
        leave hundreds of copies of that file behind.
        """
        table = self._refreshed(place := self._place.fixed())
        sizes = sorted(table.get_add_actions().column("size_bytes").to_pylist()) if table else []
        if table and len(sizes) > _MOST_SMALL_FILES and sizes[_MOST_SMALL_FILES] < _SMALL_BYTES:
            _require_room(place, sum(sizes[: _MOST_SMALL_FILES + 1]))
            table.optimize.compact(target_size=min(sum(sizes[:_MERGED_AT_ONCE]), _LARGEST_MERGED))
            if time.time() - self._vacuumed_at > _SECONDS_BETWEEN_VACUUMS:
                self._vacuumed_at = time.time()
                _vacuum(table, place, GRACE_HOURS)

    def _refreshed(self, place: Location) -> DeltaTable | None:
        if (address := (place, place.storage_options())) != self._opened_at:
            self._opened_at, self._table = address, None
        if self._table:
            self._table.update_incremental()
        elif any(_COMMIT.match(name) for name in place.child("_delta_log").names()):
            self._table = DeltaTable(place.url, storage_options=place.storage_options())
        else:
            self._place.require()
        return self._table


def _bytes_of(table: DeltaTable) -> int:
    return sum(table.get_add_actions().column("size_bytes").to_pylist())


def _require_room(place: Location, size: int) -> None:
    """Raises if the disk is nearly full, since Delta Lake prints a panic when it fills."""
    if place.local_path and shutil.disk_usage(place.local_path).free < size + _BYTES_OF_A_LOG_ENTRY:
        raise full_disk(place.local_path)


def _vacuum(table: DeltaTable, place: Location, grace_hours: int) -> int:
    before = {name for name in place.names() if "/" not in name and ".parquet" in name}
    table.vacuum(grace_hours, dry_run=False, enforce_retention_duration=False)
    # A full vacuum also takes files that no commit names. In a bucket, a new one may be about to be committed.
    hours = grace_hours if place.local_path else max(grace_hours, 1)
    table.vacuum(hours, dry_run=False, enforce_retention_duration=False, full=True)
    place.delete([name for name in before if ".parquet#" in name])  # a killed writer's drafts
    return len(before - set(place.names()))  # Delta also lists the files that an earlier vacuum took


def tables_among(names: Iterable[str]) -> list[str]:
    """The tables that hold these objects."""
    tables = {name.partition("/_delta_log/")[0] for name in names if "/_delta_log/" in name}
    return sorted(table for table in tables if not table.startswith(f"{DROP_FOLDER}/"))


def name_of(file: str) -> str:
    return file.rpartition("/")[2]


@contextmanager
def _explained(place: Location, action: str) -> Iterator[None]:
    """Puts plain errors in place of Delta's, which are long for a bucket and may quote what was sent."""
    try:
        yield
    except (DeltaError, OSError) as error:
        if not isinstance(place, Bucket):
            if is_for_lack_of_space(error):
                raise full_disk(place.local_path) from None
            raise
        place.child("_delta_log").names(after="~")  # raises the plain cause, if reading is what fails
        if re.search(r"\b40[13] (Unauthorized|Forbidden)|necessary privileges|valid authentication", str(error)):
            raise place.refusal(action, "access denied") from None
        if "invalid peer certificate" in str(error):
            raise place.distrust() from None
        if re.search("Error performing|Already shut down", str(error)):  # the second is Delta's panic on an upload
            raise place.outage("a request failed") from None
        raise
