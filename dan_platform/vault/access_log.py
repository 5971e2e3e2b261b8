"""Who read which texts, when and why. Each entry is stored before the read that it records."""

import dataclasses
import getpass
import hashlib
import hmac
import json
import os
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from filelock import FileLock

from dan_platform.domain.errors import DanError, DiskFullError, StoppedError
from dan_platform.domain.files import full_disk, is_for_lack_of_space
from dan_platform.domain.partition import now
from dan_platform.tables.folders import Location
from dan_platform.vault import log_files
from dan_platform.vault.keys import Keyring, Keys, Position, WrongKeyError

HEAD = "access.head"
ID_LISTS = "access_ids"

_IDS_INLINE = 20


class Action(StrEnum):
    READ = "read"
    ERASE = "erase"
    ERASED = "erased"
    """Every erasure up to here is complete."""
    ROTATE = "rotate"
    VERIFY = "verify"
    BACKUP = "backup"
    RESTORE = "restore"


def current_user() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def entry_mac(key: bytes, previous: str, body: bytes) -> str:
    return hmac.new(key, previous.encode(errors="replace") + body, "sha256").hexdigest()


def read_head(place: Location, ring: Keyring) -> Position | None:
    """Where the log ended when it was last written. None if the head is missing or not the study's own."""
    stored = place.read(HEAD)
    with suppress(ValueError, KeyError, TypeError):
        written = json.loads(stored or b"")
        position = Position(written["entries"], written["mac"])
        if stored == _head(ring, position):
            return position
    return None


def _head(ring: Keyring, position: Position) -> bytes:
    proof = entry_mac(ring.log_key_at(position.entries), HEAD, json.dumps(position).encode())
    return json.dumps({**position._asdict(), "proof": proof}).encode()


class AccessLog:
    """JSON Lines. Each entry's `mac` covers the one before it, and a head says where the last one is."""

    def __init__(self, home: Path, keys: Keys) -> None:
        self._lock = home / "locks" / "access-log.lock"
        self._keys = keys

    def record(self, ids: Collection[str] | None, reason: str, action: Action = Action.READ) -> Position:
        """With None for `ids`, the entry concerns every text in the vault."""
        try:
            entry = {"who": current_user(), "host": socket.gethostname(), "action": action, "reason": reason}
            named: dict[str, object] = {"all": True} if ids is None else self._name(ids)
            with self.held() as place:
                return self._append(place, entry | named)
        except WrongKeyError:
            raise
        except (OSError, DanError) as error:
            if isinstance(error, OSError) and is_for_lack_of_space(error):
                error = full_disk(self._keys.place.local_path or self._lock)
            if isinstance(error, DanError):
                why, remedy = error.cause, error.remedy
            else:
                why, remedy = str(error.strerror), "make it writable and try again"
            cause = f"{self._keys.place}/{log_files.FILE} cannot be written ({why}), so no text was read"
            raise (DiskFullError if isinstance(error, DiskFullError) else StoppedError)(cause, remedy) from None

    @contextmanager
    def held(self) -> Iterator[Location]:
        """Keeps out every other writer of the log or the keyring who shares the study's folder."""
        with FileLock(self._lock), self._keys.place.writing() as place:
            yield place

    def end(self, place: Location) -> Position:
        """Where the next entry follows on. After a cut that is the head, so the gap stays for good."""
        return self._end(place, read_head(place, self._keys.ring))

    def _end(self, place: Location, head: Position | None) -> Position:
        known = max(filter(None, (head, self._keys.ring.log_floor)), default=Position())
        last = log_files.last_position(place, known.entries)
        return last if last.entries > known.entries else known

    def _name(self, ids: Collection[str]) -> dict[str, object]:
        """A long list goes in a file named by its hash, which repeated reads of the corpus share."""
        if len(ids) <= _IDS_INLINE:
            return {"count": len(ids), "ids": sorted(ids)}
        listing = "".join(f"{text_id}\n" for text_id in sorted(ids)).encode()
        name = f"{ID_LISTS}/{hashlib.sha256(listing).hexdigest()}.txt"
        self._keys.place.create(name, listing)
        return {"count": len(ids), "ids_file": name}

    def _append(self, place: Location, entry: dict[str, object]) -> Position:
        while True:
            ring = self._keys.refreshed()
            head = read_head(place, ring)
            previous = self._end(place, head)
            if ring.log_floor is None:  # from here on, a log without a head has lost it
                place.write(HEAD, _head(ring, previous))
                self._keys.store(dataclasses.replace(ring, log_floor=previous))
                continue
            number = previous.entries + 1
            numbered = {"at": now().isoformat(), "n": number, **entry, **({} if head else {"head_was_lost": True})}
            mac = entry_mac(ring.log_key_at(number), previous.mac, json.dumps(numbered).encode())
            if log_files.add_line(place, number, json.dumps({**numbered, "mac": mac}).encode()):
                place.write(HEAD, _head(ring, Position(number, mac)))
                return Position(number, mac)
