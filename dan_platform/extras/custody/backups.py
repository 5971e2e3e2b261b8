"""A copy of a study as it stood at one moment, taken while runs go on, and the way back from one."""

import base64
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import polars as pl

from dan_platform.config.loading import SETTINGS_FILE, files_named
from dan_platform.domain.errors import DiskFullError, InputError, IntegrityError
from dan_platform.domain.files import is_for_lack_of_space
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import Reporter, listed
from dan_platform.extras.custody.moving import custody_lock
from dan_platform.study.folder import Study
from dan_platform.study.receipts import RECEIPTS, take_receipts
from dan_platform.tables import facts
from dan_platform.tables.delta import DeltaStore
from dan_platform.tables.folders import Folder, Role
from dan_platform.tables.locations import STAMP, stamp_with, warehouse_place
from dan_platform.vault.access_log import HEAD, ID_LISTS, LOG_FILE, Action, log_lines
from dan_platform.vault.keys import KEYRING, Keys, key_file_for
from dan_platform.vault.store import Vault

CONTENTS = "contents.sealed"
"""Every other file's checksum, and the user's own files, which hold text and so are encrypted too."""

_BYTES_A_COMMIT = 32 * 2**20


@dataclass(frozen=True)
class Backup:
    folder: Path
    taken_at: datetime
    files: int
    bytes: int


def back_up(study: Study, vault: Vault, folder: Path, reporter: Reporter) -> Backup:
    if folder.is_relative_to(study.home):
        raise InputError(f"{folder} lies inside the study, and would be lost with it", "name a folder outside it")
    with _staged(folder) as draft, custody_lock(study, reporter):
        own = _own_files(study, vault, reporter)
        reason, is_logged = f"back up to {folder}", False
        try:
            vault.log.record(None, reason, Action.BACKUP)
            is_logged = True
            take_receipts(study, vault, of_all=True)
        except (DiskFullError, OSError) as error:
            if not is_for_lack_of_space(error):  # a full disk is when a backup is needed most
                raise
        # Each part is copied before whatever it vouches for, since that only grows.
        source, copy = vault.keys.place, draft.child(Role.VAULT)
        for name in (RECEIPTS, KEYRING, HEAD):
            if (content := source.read(name)) is not None:
                copy.write(name, content)
        taken_at = _copy_warehouse(study, draft.child(Role.WAREHOUSE))
        for shelf in vault.shelves.values():
            _copy_rows(shelf.rows(), copy.child(shelf.place.within))
        copy.write(LOG_FILE, b"".join(line + b"\n" for line in log_lines(source)))
        for name in source.child(ID_LISTS).names():
            if not name.startswith("."):  # a writer's draft
                copy.child(ID_LISTS).write(name, source.child(ID_LISTS).read(name) or b"")
        if not is_logged:
            Vault(draft.path, vault.keys.key_file).log.record(None, reason, Action.BACKUP)
            shutil.rmtree(draft.path / "locks")
            reporter.warn("the study's disk is full, so only the backup's own access log records this backup")

        checksums = {name: sha256((draft.path / name).read_bytes()).hexdigest() for name in draft.names()}
        contents = json.dumps({"taken_at": taken_at.isoformat(), "checksums": checksums, "own": own})
        draft.write(CONTENTS, vault.keys.ring.seal(contents.encode(), CONTENTS))
        entries = draft.entries()
    return Backup(folder, taken_at, len(entries), sum(entry.size for entry in entries))


def restore(folder: Path, home: Path) -> Backup:
    """Makes a new study with its warehouse and vault in its own folder, wherever the original's lay."""
    if not (folder / CONTENTS).is_file():
        raise InputError(f"{folder} is not a backup, as it has no {CONTENTS}", "name a folder made by dan backup")
    if home.is_relative_to(folder):
        raise InputError(f"{home} lies inside the backup", "name a folder outside it")
    keys = Keys(folder, key_file_for(home))
    if (opened := keys.ring.open((folder / CONTENTS).read_bytes(), CONTENTS)) is None:
        raise IntegrityError(f"{folder / CONTENTS} was changed", "use another backup")
    contents = json.loads(opened[0])
    with _staged(home) as draft:
        damaged = []
        for name, checksum in contents["checksums"].items():
            content = Folder(folder).read(name)
            if content is not None and sha256(content).hexdigest() == checksum:
                draft.write(name, content)
            else:
                damaged.append(name)
        if damaged:
            cause = f"the backup has missing or changed files ({listed(damaged, 3)}), so nothing was restored"
            raise IntegrityError(cause, "use another backup")
        for name, content in contents["own"].items():
            draft.write(name, base64.b64decode(content))
        Study(draft.path)  # a newer format is refused
        entries = draft.entries()
        Vault(draft.path).log.record(None, f"restore from {folder}", Action.RESTORE)
    study = Study(home)
    take_receipts(study, Vault(home), of_all=True)
    study.catalog.publish()
    return Backup(home, datetime.fromisoformat(contents["taken_at"]), len(entries), sum(e.size for e in entries))


@contextmanager
def _staged(folder: Path) -> Iterator[Folder]:
    """The folder appears whole or not at all, and is its owner's alone."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists, and may hold someone's work", "name a new or empty folder")
    if not folder.parent.is_dir():
        raise InputError(f"the folder of {folder} does not exist", "create it first")
    draft = Folder(folder.with_name(f".{folder.name}.unfinished-{secrets.token_hex(4)}"), private=True)
    draft.make()
    try:
        yield draft
        for name in draft.names():
            (draft.path / name).chmod(0o600)
            with (draft.path / name).open("rb") as file:
                os.fsync(file.fileno())
        draft.path.replace(folder)
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)


def _copy_warehouse(study: Study, copy: Folder) -> datetime:
    """The time up to which it copied. That is consistent, as rows are only added, and after those they depend on."""
    snapshot = study.warehouse.snapshot()
    newest = [snapshot.value(f"select max(recorded_at) from facts.{name}") for name in facts.ALL]
    moment: datetime = max([now(), *filter(None, newest)])  # another writer's clock may be ahead
    for name in facts.ALL:
        batches = DeltaStore(warehouse_place(study.home).child(name)).batches()
        _copy_rows((rows.filter(pl.col("recorded_at") <= moment) for rows in batches), copy.child(name))
    return moment


def _copy_rows(batches: Iterable[pl.DataFrame], place: Folder) -> None:
    table, waiting = DeltaStore(place), []
    for rows in (rows for rows in batches if rows.height):
        waiting.append(rows)
        if sum(each.estimated_size() for each in waiting) > _BYTES_A_COMMIT:
            table.append(pl.concat(waiting, how="diagonal"))
            waiting = []
    if waiting:
        table.append(pl.concat(waiting, how="diagonal"))
    if place.path.exists():
        table.purge()


def _own_files(study: Study, vault: Vault, reporter: Reporter) -> dict[str, str]:
    """dan.yaml and the files that it names, and the stamp, less the places that the copy must not write to."""
    own = {STAMP: stamp_with(study.home, dict.fromkeys(Role))}
    for name in sorted({SETTINGS_FILE, *files_named(study.settings)}):
        path = Path(os.path.normpath(study.home / Path(name).expanduser()))
        if path.is_relative_to(study.home) and path.is_file() and not path.samefile(vault.keys.key_file):
            own[path.relative_to(study.home).as_posix()] = path.read_bytes()
        else:
            reporter.warn(f"dan.yaml names {name}, which is not in the study's folder and so not in the backup")
    return {name: base64.b64encode(content).decode() for name, content in own.items()}
