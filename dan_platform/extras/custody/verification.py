"""Looks for any changed or missing piece of the access log, the tables and the vault. Runs may go on meanwhile."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import duckdb
import polars as pl
from deltalake.exceptions import DeltaError

from dan_platform.domain.errors import InputError, IntegrityError
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.evidence.corpus import erased_ids
from dan_platform.extras.custody.moving import custody_lock
from dan_platform.stages.corpus.importing import changed_values
from dan_platform.study.folder import Study
from dan_platform.study.receipts import FIRST_RECEIPTS, RECEIPTS, Receipts, commits_in, keep_receipts, stored_receipts
from dan_platform.study.references import record_returns, references
from dan_platform.tables import facts
from dan_platform.tables.delta import DeltaStore, name_of
from dan_platform.tables.folders import Role
from dan_platform.tables.locations import StudyLocation, vault_place, warehouse_place
from dan_platform.tables.schema import Table
from dan_platform.vault.access_log import Action, LogContents, read_log
from dan_platform.vault.keys import KEYRING, VAULT_FOLDER, Position
from dan_platform.vault.store import OUTPUT_KINDS, TextKind, Vault, decode_text, kind_of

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
    """Tries files in another process, since a damaged one can make Polars abort. It starts again after each death."""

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
    """This check's own log entry, or None if the log is damaged. Kept elsewhere, it shows a later rewrite."""

    def fail(self, part: str, detail: str) -> None:
        self.problems.append(Problem(part, detail))

    @contextmanager
    def reading(self, part: str, name: str) -> Iterator[None]:
        """Turns a failed read into a problem. A library's message may quote what it read, so none is passed on."""
        try:
            yield
        except _UNREADABLE:
            self.fail(part, f"{name} is missing or damaged")


def verify(study: Study, reporter: Reporter, anchor: Position | None = None) -> Verification:
    result = Verification()
    with custody_lock(study, reporter), closing(ParquetProbe()) as probe:
        if (vault := _open_vault(study, result)) is None:
            return result
        log = _check_log(vault, anchor, result)
        if not result.problems:  # an entry added to a damaged log would keep it from being put back
            logged = vault.log.record(None, "check every text", Action.VERIFY)
            result.anchor = f"{logged.entries}:{logged.mac}"
        receipts = _check_receipts(vault, log, result)  # before the tables, which only grow
        sound = [table for table in facts.ALL.values() if _is_sound(study, table, probe, result)]
        commits = _check_commits(study, vault, sound, receipts, result)
        _check_texts(study, vault, log, list(commits), probe, result)
        if not result.problems:
            keep_receipts(study, vault, commits.values())
        for path in sorted(filter(None, {vault.keys.key_file, vault.keys.place.local_path, study.home / VAULT_FOLDER})):
            if path.exists() and path.stat().st_mode & 0o077:
                result.warnings.append(f"{path} is open to other users; close it with chmod go-rwx")
    return result


def _open_vault(study: Study, result: Verification) -> Vault | None:
    """The vault, or None if its keyring is damaged or missing. A wrong key is the user's mistake, and raises."""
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


def _check_files(
    table: StudyLocation, check: Callable[[pl.DataFrame], object], probe: ParquetProbe, result: Verification
) -> bool:
    """Whether the files of a table, of either store, are safe to parse. If so, `check` is given each one's rows."""
    part, store = "vault" if table.role is Role.VAULT else "table", DeltaStore(table)
    with result.reading(part, f"the Delta log of {table.within}"):
        files = {name_of(file): file for file in store.files()}
        fatal = [name for name in files if (content := table.read(name)) is None or probe.is_fatal(content)]
        if damaged := [f"{table.within}/{name}" for name in fatal or store.misfits()]:
            result.fail(part, f"{counted(len(damaged), 'file')} changed or missing: {listed(damaged)}")
            return False
        for name, file in files.items():
            with result.reading(part, f"{table.within}/{name}"):
                check(store.read_file(file))
        return True
    return False


def _is_sound(study: Study, table: Table, probe: ParquetProbe, result: Verification) -> bool:
    def conform(rows: pl.DataFrame) -> None:
        table.conform(pl.concat([table.frame([]), rows], how="diagonal_relaxed"))

    before = len(result.problems)
    _check_files(warehouse_place(study.home).child(table.name), conform, probe, result)
    return len(result.problems) == before


def _check_commits(
    study: Study, vault: Vault, sound: list[Table], receipts: Receipts, result: Verification
) -> dict[str, pl.DataFrame]:
    """The tables that can be queried, each with the digests of its commits as they are now."""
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
            which = f"that no command added or that were changed, the first dated {first:%F %T} UTC"
            result.fail("table", f"{name} has {rows} {which}")
    return found


def _check_texts(
    study: Study, vault: Vault, log: LogContents, tables: list[str], probe: ParquetProbe, result: Verification
) -> None:
    # The tables first: a text is stored before the row that names it, and before it counts as imported again.
    snapshot = study.warehouse.snapshot_until({})
    used = set(references(snapshot, tables)["text_id"])
    erased = erased_ids(snapshot) if facts.ERASURES.name in tables else set()
    kinds, held = _open_every_text(vault, probe, result)
    result.texts = len(held)
    if lost := sorted(text_id for text_id in used - held - erased if kind_of(text_id) in kinds):
        result.fail("vault", f"it lacks {counted(len(lost), 'text')} that the tables refer to: {listed(lost)}")
    if result.anchor is None:
        result.warnings.append("no text was opened, because that cannot be logged while the log is damaged")
        return
    erasures = [entry for entry in log.entries if entry.action in (Action.ERASE, Action.ERASED)]
    if unlogged := sorted(erased.difference(*map(log.ids_of, erasures))):
        result.fail("table", f"erasures lists what the log does not: {listed(unlogged)}")
    if erasures and erasures[-1].action == Action.ERASE:
        result.fail("vault", f"the erasure in log entry {erasures[-1].n} is unfinished; repeat its command")
    elif returned := {text_id for text_id in erased & held if kind_of(text_id) not in OUTPUT_KINDS}:
        if len(tables) == len(facts.ALL) and len(kinds) == len(vault.shelves):  # it reads them all
            record_returns(study, vault)
        if returned := returned & erased_ids(study.warehouse.snapshot()):
            result.fail("vault", f"it holds erased text again: {listed(sorted(returned))}")
    if vault.keys.ring.is_rotating:
        result.warnings.append("a key rotation is unfinished; repeat dan vault rotate")


def _open_every_text(vault: Vault, probe: ParquetProbe, result: Verification) -> tuple[list[TextKind], set[str]]:
    """The kinds whose tables can be read, and the ids in them. Texts are opened only if that has been logged."""
    held: set[str] = set()
    altered: set[str] = set()
    stale: set[str] = set()

    def check(kind: TextKind, rows: pl.DataFrame) -> None:
        for text_id, sealed in rows.select("text_id", "sealed").drop_nulls().iter_rows():
            held.add(text_id)
            if result.anchor is None:
                continue
            opened = vault.keys.ring.open(sealed, text_id)
            # The id is derived again, because a retired key could have sealed anything.
            if opened is None or vault.id_of(kind, decode_text(opened[0])) != text_id:
                altered.add(text_id if text_id.isidentifier() else "a damaged id")
            elif not opened[1]:
                stale.add(text_id)

    shelves = vault.shelves.items()
    kinds = [kind for kind, shelf in shelves if _check_files(shelf.place, partial(check, kind), probe, result)]
    if altered:
        result.fail("vault", f"{counted(len(altered), 'text')} changed: {listed(sorted(altered))}")
    if stale:
        result.warnings.append(f"a replaced key still opens {counted(len(stale), 'text')}; repeat dan vault rotate")
    return kinds, held
