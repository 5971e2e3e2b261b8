"""Moves a study to a new key. Ids stay, every step can be repeated, and one key or the other always opens it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from dan_platform.domain.errors import InputError, IntegrityError
from dan_platform.domain.files import sync_folders
from dan_platform.vault.access_log import Action, end_of_log, read_head
from dan_platform.vault.keys import KEY_BYTES, Keyring, Retired, WrongKeyError, create_key_file, require_outside
from dan_platform.vault.store import Shelf, Vault


@dataclass(frozen=True)
class Rotation:
    key_file: Path
    key_is_new: bool
    was_resumed: bool
    """The study was under that key already, so only what was left has been done."""
    texts: int
    """Those encrypted again."""


def rotate_key(home: Path, key_file: Path) -> Rotation:
    """The old key file is left alone, since other studies and earlier backups may need it."""
    require_outside(home, key_file, "name a file outside it")
    if key_file.is_dir():
        raise InputError(f"{key_file} is a folder", "name a file for the new key")
    key_is_new, resumed = False, _opened_by(home, key_file)
    vault = resumed or Vault(home)
    vault.log.record(None, "encrypt under a new key", Action.ROTATE)
    if resumed is None:
        key_is_new = create_key_file(key_file)
        sync_folders(key_file.parent)  # a power cut must not keep the new keyring and lose its key
        _replace_keys(vault, key_file)
    texts = sum(_encrypt_again(shelf, vault.keys.ring) for shelf in vault.shelves.values())
    done = vault.log.record([], "finished", Action.ROTATE)
    with vault.log.held():
        vault.keys.store(replace(vault.keys.refreshed(), log_floor=done, is_rotating=False))
    return Rotation(key_file, key_is_new, resumed is not None, texts)


def _opened_by(home: Path, key_file: Path) -> Vault | None:
    try:
        return Vault(home, key_file) if key_file.exists() else None
    except WrongKeyError:
        return None


def _replace_keys(vault: Vault, key_file: Path) -> None:
    with vault.log.held() as place:
        old = vault.keys.refreshed()
        retired = (*old.retired, Retired(old.text_key, old.log_key, end_of_log(place, old, read_head(place, old))))
        new = Keyring(os.urandom(KEY_BYTES), old.id_key, os.urandom(KEY_BYTES), retired, old.log_floor, True)
        vault.keys.store(new, key_file)
        if place.local_path:
            sync_folders(place.local_path)


def _encrypt_again(shelf: Shelf, ring: Keyring) -> int:
    def opened(text_id: str, sealed: bytes) -> tuple[bytes, bool]:
        if (content := ring.open(sealed, text_id)) is None:
            cause = f"{text_id} was altered in the vault, so the rotation is unfinished"
            raise IntegrityError(cause, "with the new key, restore or erase that text and run the same command")
        return content

    def resealed(rows: pl.DataFrame) -> pl.DataFrame:
        sealed = [ring.seal(opened(key, old)[0], key) for key, old in rows.iter_rows()]
        return rows.with_columns(sealed=pl.Series(sealed, dtype=pl.Binary))

    stale = {key for rows in shelf.rows() for key, sealed in rows.iter_rows() if not opened(key, sealed)[1]}
    if stale:
        shelf.table.rewrite(resealed)
    shelf.purge()
    return len(stale)
