"""The user's key file, and the study's own keys, which are stored sealed under it.

Ids depend on the id key alone, which never changes. A rotation replaces every other key.
"""

import base64
import hashlib
import json
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import platformdirs
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from dan_platform.domain.errors import InputError, IntegrityError
from dan_platform.domain.files import create_file
from dan_platform.domain.partition import today
from dan_platform.tables.folders import Location
from dan_platform.tables.locations import vault_place

KEY_FILE_VARIABLE = "DAN_VAULT_KEY_FILE"
VAULT_FOLDER = "vault"
KEYRING = "keyring.json"
KEY_BYTES = 32

_NONCE_BYTES = 12


class WrongKeyError(InputError):
    """The key file is a key, but not this study's."""


class Position(NamedTuple):
    """A point in the access log: how many entries lead up to it, and the mac of the last."""

    entries: int = 0
    mac: str = ""


@dataclass(frozen=True)
class Retired:
    """Keys that a rotation replaced. They check the earlier log, and open what a run in progress still stored."""

    text_key: bytes = field(repr=False)
    log_key: bytes = field(repr=False)
    until: Position


@dataclass(frozen=True)
class Keyring:
    text_key: bytes = field(repr=False)
    id_key: bytes = field(repr=False)
    log_key: bytes = field(repr=False)
    retired: tuple[Retired, ...] = ()
    log_floor: Position | None = None
    """A point that the log is known to have reached. Once it is set, the log must have a head."""
    is_rotating: bool = False

    @cached_property
    def ciphers(self) -> list[AESGCM]:
        """A cipher for each text key, the current one first."""
        return [AESGCM(key) for key in (self.text_key, *(old.text_key for old in reversed(self.retired)))]

    def log_key_at(self, entry: int) -> bytes:
        return next((old.log_key for old in self.retired if entry <= old.until.entries), self.log_key)

    def seal(self, plain: bytes, bound_to: str) -> bytes:
        return seal(self.ciphers[0], plain, bound_to)

    def open(self, sealed: bytes, bound_to: str) -> tuple[bytes, bool] | None:
        """The content and whether its key is the current one, or None if no key of the study fits."""
        for cipher in self.ciphers:
            with suppress(InvalidTag, ValueError):
                return _unseal(cipher, sealed, bound_to), cipher is self.ciphers[0]
        return None


class Keys:
    """A study's keyring as it stands, which another process may rotate at any time."""

    def __init__(self, home: Path, key_file: Path | None = None) -> None:
        self.place = vault_place(home)
        self.key_file = key_file or key_file_for(home)
        self._stored = self._read()
        self.ring = _opened(self._stored, self.key_file, self.place)

    def refreshed(self) -> Keyring:
        """Raises once the study has been rotated to a key that this process does not have."""
        if (stored := self._read()) != self._stored:
            self.ring, self._stored = _opened(stored, self.key_file, self.place), stored
        return self.ring

    def store(self, ring: Keyring, key_file: Path | None = None) -> None:
        """Replace the keyring in one step, sealed under another key file if one is given. Hold the log's lock."""
        rotated_on = today().isoformat() if key_file else json.loads(self._stored).get("rotated_on")
        stored = _sealed(ring, key_file or self.key_file, rotated_on)
        self.place.write(KEYRING, stored)
        self.ring, self._stored, self.key_file = ring, stored, key_file or self.key_file

    def _read(self) -> bytes:
        try:
            stored, why = self.place.read(KEYRING), "it is missing"
        except OSError as error:
            stored, why = None, str(error.strerror)
        if stored is None:
            _user_cipher(self.key_file)  # someone who has neither needs the key first
            cause = f"{self.place}/{KEYRING} cannot be read ({why})"
            raise InputError(cause, "this command needs the study's vault folder")
        return stored


def seal(cipher: AESGCM, plain: bytes, bound_to: str) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, plain, bound_to.encode())


def _unseal(cipher: AESGCM, sealed: bytes, bound_to: str) -> bytes:
    return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], bound_to.encode())


def key_file_for(home: Path) -> Path:
    named = os.environ.get(KEY_FILE_VARIABLE)
    path = Path(named).expanduser() if named else platformdirs.user_config_path("dan-platform") / "vault.key"
    require_outside(home, path, f"set {KEY_FILE_VARIABLE} to a file outside it")
    return path


def require_outside(home: Path, key_file: Path, remedy: str) -> None:
    if key_file.resolve().is_relative_to(home.resolve()):
        cause = f"the vault key {key_file} lies inside the study, where a copy of the folder would carry it along"
        raise InputError(cause, remedy)


def create_key_file(key_file: Path) -> bool:
    """Returns whether it is new."""
    key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_new = create_file(key_file, f"{secrets.token_hex(KEY_BYTES)}\n".encode(), 0o600)
    _user_cipher(key_file)
    return is_new


def create_vault(home: Path) -> bool:
    """Make the vault, and the key file if there is none. Returns whether the key file is new."""
    key_file, place = key_file_for(home), vault_place(home)
    if (home / VAULT_FOLDER).is_dir() and place.read(KEYRING) is not None:
        open_keyring(home)  # a fresh key would not open this vault, so none is made
        return False
    key_is_new = create_key_file(key_file)
    home.mkdir(parents=True, exist_ok=True)
    (home / VAULT_FOLDER).mkdir(mode=0o700, exist_ok=True)
    (home / VAULT_FOLDER).chmod(0o700)
    ring = Keyring(os.urandom(KEY_BYTES), os.urandom(KEY_BYTES), os.urandom(KEY_BYTES))
    place.create(KEYRING, _sealed(ring, key_file))
    return key_is_new


def open_keyring(home: Path) -> Keyring:
    return Keys(home).ring


def _sealed(ring: Keyring, key_file: Path, rotated_on: str | None = None) -> bytes:
    history = {
        "retired": [[old.text_key.hex(), old.log_key.hex(), old.until] for old in ring.retired],
        "log_floor": ring.log_floor,
        "is_rotating": ring.is_rotating,
        "rotated_on": rotated_on,
    }
    plain = ring.text_key + ring.id_key + ring.log_key + json.dumps(history).encode()
    return _framed(seal(_user_cipher(key_file), plain, KEYRING), rotated_on)


def _framed(sealed: bytes, rotated_on: str | None) -> bytes:
    # The checksum tells a damaged file from a wrong key, which the cipher cannot.
    stored = {"sealed_keys": base64.b64encode(sealed).decode(), "sha256": hashlib.sha256(sealed).hexdigest()}
    return json.dumps(stored | ({"rotated_on": rotated_on} if rotated_on else {})).encode()


def _opened(stored: bytes, key_file: Path, place: Location) -> Keyring:
    cipher, plain = _user_cipher(key_file), None
    with suppress(ValueError, KeyError, TypeError):
        written = json.loads(stored)
        sealed = base64.b64decode(written["sealed_keys"])
        if written.get("sha256") in (None, hashlib.sha256(sealed).hexdigest()):
            try:
                plain = _unseal(cipher, sealed, KEYRING)
            except InvalidTag:
                day = written.get("rotated_on")
                right = f"was rotated to on {date.fromisoformat(day)}" if day else "was made with"
                cause = f"the key in {key_file} does not open this study's vault"
                raise WrongKeyError(cause, f"set {KEY_FILE_VARIABLE} to the key that the study {right}") from None
    damaged = IntegrityError(f"{place}/{KEYRING} is damaged", "restore it from a backup")
    if plain is None:
        raise damaged
    text_key, id_key, log_key = (plain[n * KEY_BYTES : (n + 1) * KEY_BYTES] for n in range(3))
    history = json.loads(plain[3 * KEY_BYTES :] or "{}")
    # What lies outside the seal follows from what lies inside. A keyring with no history has nothing outside.
    bare = json.dumps({"sealed_keys": base64.b64encode(sealed).decode()}).encode()
    if stored.strip() != (_framed(sealed, history.get("rotated_on", written.get("rotated_on"))) if history else bare):
        raise damaged
    retired = tuple(
        Retired(bytes.fromhex(text), bytes.fromhex(log), Position(*until))
        for text, log, until in history.get("retired", [])
    )
    floor = Position(*history["log_floor"]) if history.get("log_floor") else None
    return Keyring(text_key, id_key, log_key, retired, floor, history.get("is_rotating", False))


def _user_cipher(key_file: Path) -> AESGCM:
    try:
        secret = key_file.read_bytes().strip()
    except OSError as error:
        cause = f"the vault key {key_file} cannot be read ({error.strerror})"
        raise InputError(cause, f"set {KEY_FILE_VARIABLE} to the study's key file") from None
    if len(secret) < KEY_BYTES - 2:  # stripping may take a byte off each end of a raw key
        cause = f"{key_file} is too short to be a vault key"
        raise InputError(cause, f"set {KEY_FILE_VARIABLE} to the study's key file, or a new path for dan init")
    return AESGCM(hashlib.sha256(secret).digest())
