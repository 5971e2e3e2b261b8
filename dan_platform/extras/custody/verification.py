"""Looks for any changed or missing piece of the access log, the tables and the vault. Runs may go on meanwhile."""

import stat
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import polars as pl
from deltalake.exceptions import DeltaError

from dan_platform.domain.errors import InputError, IntegrityError
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.evidence.corpus import erased_ids
from dan_platform.extras.custody.moving import custody_lock
from dan_platform.stages.corpus.importing import changed_values
from dan_platform.study.folder import Study
from dan_platform.study.receipts import (
    FIRST_RECEIPTS,
    RECEIPTS,
    Receipts,
    commits_in,
    keep_receipts,
    stored_receipts,
)
from dan_platform.study.references import record_returns, references
from dan_platform.tables import facts
from dan_platform.tables.delta import DeltaStore, name_of
from dan_platform.tables.folders import Role
from dan_platform.tables.locations import StudyLocation, vault_place, warehouse_place
from dan_platform.tables.schema import Table
from dan_platform.vault.access_log import Action
from dan_platform.vault.keys import KEYRING, VAULT_FOLDER, Position
from dan_platform.vault.log_reading import LogContents, read_log
from dan_platform.vault.store import OUTPUT_KINDS, STORED_KINDS, TextKind, Vault, decode_text, kind_of, shelf_name

_READER = """
import resource, sys
import polars
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
while size := sys.stdin.buffer.readline():
    try:
        polars.read_parquet(sys.stdin.buffer.read(int(size)))
    except BaseException:
        pass
    print(flush=True)
"""


class ParquetProbe:
    """The process starts with the first file, and again after each one that killed it."""

    def __init__(self) -> None:
        self._reader: subprocess.Popen[bytes] | None = None

    def is_fatal(self, content: bytes) -> bool:
        pipe, command = subprocess.PIPE, [sys.executable, "-P", "-c", _READER]
        reader = self._reader = self._reader or subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        with suppress(BrokenPipeError):
            if reader.stdin and reader.stdout:
                reader.stdin.writelines([b"%d\n" % len(content), content])
                reader.stdin.flush()
                if reader.stdout.readline():
                    return False
        was_killed = reader.wait() < 0
        self.close()
        return was_killed

    def close(self) -> None:
        if reader := self._reader:
            self._reader = None
            with suppress(BrokenPipeError), reader:
                reader.kill()


_UNREADABLE = (
    OSError,
    ValueError,
    DeltaError,
    duckdb.Error,
    IntegrityError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


@dataclass(frozen=True)
class Problem:
    part: str
    """log, table or vault."""
    detail: str


@dataclass
class Verification:
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    log_entries: int = 0
    rows: int = 0
    rows_without_receipt: int = 0
    """Stored by a killed run or without the key, so their loss would not have shown until now."""
    texts: int = 0
    anchor: str | None = None
    """The log's last entry. Kept elsewhere, it shows later that the log was not rolled back or rewritten."""

    def fail(self, part: str, detail: str) -> None:
        self.problems.append(Problem(part, detail))

    @contextmanager
    def reading(self, part: str, name: str) -> Iterator[None]:
        """A library's message may quote what it read, so none is passed on."""
        try:
            yield
        except _UNREADABLE:
            self.fail(part, f"{name} is missing or damaged")


def verify(study: Study, reporter: Reporter, anchor: Position | None = None) -> Verification:
    result = Verification()
    with custody_lock(study, reporter):
        if (vault := _open_vault(study, result)) is None:
            return result
        log = _check_log(vault, anchor, result)
        # An entry added to a damaged log would keep it from being put back.
        may_read = not result.problems
        if may_read:
            logged = vault.log.record(None, "check every text", Action.VERIFY)
            result.anchor = f"{logged.entries}:{logged.mac}"
        known = _check_receipts(vault, log, result)  # before the tables, which only grow
        files = _check_files(study, result)
        commits = _check_tables(study, vault, known, files, result)
        kinds = [kind for kind, shelf in vault.shelves.items() if shelf.place in files]
        _check_texts(study, vault, log, list(commits), kinds, result, may_read=may_read)
        if not result.problems:
            keep_receipts(study, vault, commits.values())
        _check_permissions(study, vault, result)
    return result


def _open_vault(study: Study, result: Verification) -> Vault | None:
    """A wrong key is the user's mistake. A keyring that has gone from among its texts is damage."""
    try:
        return Vault(study.home)
    except IntegrityError as error:
        result.fail("vault", error.cause)
    except InputError:
        if vault_place(study.home).read(KEYRING) is not None:
            raise
        result.fail("vault", f"{KEYRING} is missing")
    return None


def _check_log(vault: Vault, anchor: Position | None, result: Verification) -> LogContents:
    log = LogContents(vault.keys.place)
    with result.reading("log", "the access log"):
        log = read_log(vault.keys)
        for detail in (*log.problems, *(f"{name} is missing or was changed" for name in log.damaged_id_lists())):
            result.fail("log", detail)
    if anchor and anchor not in {(entry.n, entry.mac) for entry in log.entries}:
        result.fail("log", f"entry {anchor.entries} is not the anchor's, so the log was rolled back or rewritten")
    if log.torn_lines:
        result.warnings.append(f"the log has {counted(log.torn_lines, 'unfinished line')}, as a killed process leaves")
    result.log_entries = len(log.entries)
    return log


def _check_receipts(vault: Vault, log: LogContents, result: Verification) -> Receipts:
    stored = None
    with result.reading("vault", RECEIPTS):
        stored = stored_receipts(vault)
        if sum(e.action == Action.VERIFY and e.reason == FIRST_RECEIPTS for e in log.entries) > (stored is not None):
            result.fail("vault", f"{RECEIPTS} was removed, so changes to the tables before that cannot be seen")
    return stored or Receipts()


def _every_table(study: Study) -> list[StudyLocation]:
    shelves = (vault_place(study.home).child(shelf_name(kind)) for kind in STORED_KINDS)
    return [*map(warehouse_place(study.home).child, facts.ALL), *shelves]


def _check_files(study: Study, result: Verification) -> list[StudyLocation]:
    """Returns the tables, of both stores, whose files are safe to parse."""
    intact = []
    with closing(ParquetProbe()) as probe:
        for table in _every_table(study):
            part, store = "vault" if table.role is Role.VAULT else "table", DeltaStore(table)
            with result.reading(part, f"the Delta log of {table.within}"):
                contents = ((name, table.read(name)) for name in map(name_of, store.files()))
                fatal = [name for name, content in contents if content is None or probe.is_fatal(content)]
                if damaged := fatal or store.misfits():
                    names = listed([f"{table.within}/{name}" for name in damaged])
                    result.fail(part, f"{counted(len(damaged), 'file')} changed or missing: {names}")
                else:
                    intact.append(table)
    return intact


def _check_tables(
    study: Study, vault: Vault, receipts: Receipts, intact: Collection[StudyLocation], result: Verification
) -> dict[str, pl.DataFrame]:
    """Returns the tables that can be queried, each with the receipts of its rows as they are now."""
    tables = (table for table in facts.ALL.values() if warehouse_place(study.home).child(table.name) in intact)
    sound = [table for table in tables if _is_well_formed(study, table, result)]
    snapshot, found = study.warehouse.snapshot_until({}), {}
    for table in sound:
        with result.reading("table", table.name):
            commits = commits_in(snapshot, vault, table)
            found[table.name] = commits if table in facts.SEALED else commits.clear()
    if {facts.ATTRIBUTE_VALUES.name, facts.ATTRIBUTE_ENTRIES.name} <= found.keys():
        for value_id in changed_values(snapshot, vault):
            result.fail("table", f"attribute_values has changed words for {value_id}")
    for name, current in found.items():
        known = receipts.commits.filter(table=name)
        result.rows += int(current["rows"].sum())
        new = current.join(known, on="recorded_at", how="anti")
        result.rows_without_receipt += int(new["rows"].sum())
        if (changed := known.join(current, on=known.columns, how="anti")).height:
            which = f"{counted(changed.height, 'commit')}, the first at {changed['recorded_at'].sort()[0]:%F %T} UTC"
            result.fail("table", f"{name} has changed or lost rows of {which}")
        elif receipts.needs_seals and (added := new.filter(~pl.col("is_vouched_for"))).height:
            rows, first = counted(int(added["rows"].sum()), "row"), added["recorded_at"].sort()[0]
            result.fail(
                "table",
                f"{name} has {rows} that no command added or that were changed, the first dated {first:%F %T} UTC",
            )
    return found


def _is_well_formed(study: Study, table: Table, result: Verification) -> bool:
    store, before = DeltaStore(warehouse_place(study.home).child(table.name)), len(result.problems)
    with result.reading("table", f"the Delta log of {table.name}"):
        for file in store.files():
            with result.reading("table", f"{table.name}/{name_of(file)}"):
                rows = store.read_file(file)
                table.conform(pl.concat([table.frame([]), rows], how="diagonal_relaxed"))
    return len(result.problems) == before


def _check_texts(
    study: Study,
    vault: Vault,
    log: LogContents,
    tables: list[str],
    kinds: list[TextKind],
    result: Verification,
    *,
    may_read: bool,
) -> None:
    # The tables first: a text is stored before the row that names it, and before it counts as imported again.
    snapshot = study.warehouse.snapshot_until({})
    used = set(references(snapshot, tables)["text_id"])
    erased = erased_ids(snapshot) if facts.ERASURES.name in tables else set()
    held = _open_every_text(vault, kinds, result, may_read=may_read)
    result.texts = len(held)
    if lost := sorted(text_id for text_id in used - held - erased if kind_of(text_id) in kinds):
        result.fail("vault", f"it lacks {counted(len(lost), 'text')} that the tables refer to: {listed(lost)}")
    if not may_read:
        result.warnings.append("no text was opened, because that cannot be logged while the log is damaged")
        return
    erasures = [entry for entry in log.entries if entry.action in (Action.ERASE, Action.ERASED)]
    if unlogged := sorted(erased.difference(*map(log.ids_of, erasures))):
        result.fail("table", f"erasures lists what the log does not: {listed(unlogged)}")
    if erasures and erasures[-1].action == Action.ERASE:
        result.fail("vault", f"the erasure in log entry {erasures[-1].n} is unfinished; repeat its command")
    elif returned := {text_id for text_id in erased & held if kind_of(text_id) not in OUTPUT_KINDS}:
        if len(tables) + len(kinds) == len(_every_table(study)):  # it reads them all
            record_returns(study, vault)
        if returned := returned & erased_ids(study.warehouse.snapshot()):
            result.fail("vault", f"it holds erased text again: {listed(sorted(returned))}")
    if vault.keys.ring.is_rotating:
        result.warnings.append("a key rotation is unfinished; repeat dan vault rotate")


def _open_every_text(vault: Vault, kinds: list[TextKind], result: Verification, *, may_read: bool) -> set[str]:
    held: set[str] = set()
    altered: set[str] = set()
    stale: set[str] = set()
    for kind in kinds:
        shelf = vault.shelves[kind]
        with result.reading("vault", f"the Delta log of {shelf_name(kind)}"):
            for file in shelf.table.files():
                with result.reading("vault", f"{shelf_name(kind)}/{name_of(file)}"):
                    for text_id, sealed in shelf.table.read_file(file, ["text_id", "sealed"]).drop_nulls().iter_rows():
                        held.add(text_id)
                        opened = vault.keys.ring.open(sealed, text_id) if may_read else None
                        # The id is derived again, because a retired key could have sealed anything.
                        if opened and vault.id_of(kind, decode_text(opened[0])) == text_id:
                            stale.update([] if opened[1] else [text_id])
                        elif may_read:
                            altered.add(text_id if text_id.isidentifier() else "a damaged id")
    if altered:
        result.fail("vault", f"{counted(len(altered), 'text')} changed: {listed(sorted(altered))}")
    if stale:
        result.warnings.append(f"a replaced key still opens {counted(len(stale), 'text')}; repeat dan vault rotate")
    return held


def _check_permissions(study: Study, vault: Vault, result: Verification) -> None:
    paths: set[Path | None] = {vault.keys.key_file, vault.keys.place.local_path, study.home / VAULT_FOLDER}
    for path in sorted(filter(None, paths)):
        if path.exists() and stat.S_IMODE(path.stat().st_mode) & 0o077:
            result.warnings.append(f"{path} is open to other users; close it with chmod go-rwx")
