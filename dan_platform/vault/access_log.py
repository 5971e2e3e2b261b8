"""Who read which texts, when and why. Each entry is stored before the read that it records.

An entry is a line of JSON whose `mac` covers the entry before it, and a head says where the last one is. The lines
lie at the end of one file or, since a bucket cannot append, one in each object.
"""

import getpass
import hashlib
import hmac
import json
import os
import re
import socket
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from io import BytesIO
from pathlib import Path
from typing import Any

from filelock import FileLock

from dan_platform.domain.errors import DanError, DiskFullError, StoppedError
from dan_platform.domain.files import full_disk, is_for_lack_of_space
from dan_platform.domain.partition import now
from dan_platform.tables.folders import Location
from dan_platform.vault.keys import Keyring, Keys, Position, WrongKeyError

LOG_FILE = "access.log"
HEAD = "access.head"
ID_LISTS = "access_ids"

_OBJECTS = "access_log"
_ID_LIST = re.compile(rf"{ID_LISTS}/[0-9a-f]{{64}}\.txt")
_ENTRY_START = b'{"at": "'
_MAC_START = b', "mac": "'
_IDS_INLINE = 20
_TAIL_BYTES = 2**16
_READS_AT_ONCE = 16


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


class AccessLog:
    def __init__(self, home: Path, keys: Keys) -> None:
        self._lock = home / "locks" / "access-log.lock"
        self._keys = keys

    def record(self, ids: Collection[str] | None, reason: str, action: Action = Action.READ) -> Position:
        """The position of a new entry. With None for `ids`, it concerns every text in the vault."""
        try:
            entry = {"who": current_user(), "host": socket.gethostname(), "action": action, "reason": reason}
            named = self._name(ids)
            with self.held() as place:
                return self._append(place, entry | named)
        except WrongKeyError:
            raise
        except DanError as error:
            fault = error
        except OSError as error:
            fault = StoppedError(str(error.strerror), "make it writable and try again")
            if is_for_lack_of_space(error):
                fault = full_disk(self._keys.place.local_path or self._lock)
        cause = f"{self._keys.place}/{LOG_FILE} cannot be written ({fault.cause}), so no text was read"
        raise (DiskFullError if isinstance(fault, DiskFullError) else StoppedError)(cause, fault.remedy)

    @contextmanager
    def held(self) -> Iterator[Location]:
        """Keeps out every other writer of the log or the keyring who shares the study's folder."""
        with FileLock(self._lock), self._keys.place.writing() as place:
            yield place

    def _name(self, ids: Collection[str] | None) -> dict[str, object]:
        """The fields that name the texts. A long list goes in a file, which repeated reads of the corpus share."""
        if ids is None:
            return {"all": True}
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
            previous = end_of_log(place, ring, head)
            if ring.log_floor is None:  # from here on, a log without a head has lost it
                place.write(HEAD, _head(ring, previous))
                self._keys.store(replace(ring, log_floor=previous))
                continue
            number = previous.entries + 1
            numbered = {"at": now().isoformat(), "n": number, **entry, **({} if head else {"head_was_lost": True})}
            mac = _mac(ring, number, previous.mac, json.dumps(numbered).encode())
            if _add_line(place, number, json.dumps({**numbered, "mac": mac}).encode()):
                place.write(HEAD, _head(ring, Position(number, mac)))
                return Position(number, mac)


def _mac(ring: Keyring, number: int, previous: str, body: bytes) -> str:
    return hmac.new(ring.log_key_at(number), previous.encode(errors="replace") + body, "sha256").hexdigest()


def _head(ring: Keyring, position: Position) -> bytes:
    proof = _mac(ring, position.entries, HEAD, json.dumps(position).encode())
    return json.dumps({**position._asdict(), "proof": proof}).encode()


def read_head(place: Location, ring: Keyring) -> Position | None:
    """Where the log ended when it was last written. None if the head is missing or not the study's own."""
    stored = place.read(HEAD)
    with suppress(ValueError, KeyError, TypeError):
        written = json.loads(stored or b"")
        position = Position(written["entries"], written["mac"])
        if stored == _head(ring, position):
            return position
    return None


def end_of_log(place: Location, ring: Keyring, head: Position | None) -> Position:
    """Where the next entry follows on. After a cut that is the head, so the gap stays for good."""
    known = max(head or Position(), ring.log_floor or Position())
    objects = place.child(_OBJECTS)
    # Only the newest objects are listed, as a log grows long.
    if names := _object_names(objects, after=_object_name(known.entries - 1) if known.entries else ""):
        entry = _parse(objects.read(names[-1]) or b"") or {}
        last = Position(int(names[-1].removesuffix(".json")), entry.get("mac", ""))
    else:
        last = _end_of_file(place)
    return last if last.entries > known.entries else known


def _end_of_file(place: Location) -> Position:
    path = place.local_path and place.local_path / LOG_FILE
    with path.open("rb") if path and path.exists() else BytesIO(place.read(LOG_FILE) or b"") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        last = next(filter(None, map(_parse, reversed(log.read().splitlines()))), {})
        if "n" in last:
            return Position(last["n"], last["mac"])
        log.seek(0)  # an earlier release's entries bear no number, and must be counted
        position = Position()
        for entry in filter(None, map(_parse, log)):
            position = Position(entry.get("n", position.entries + 1), entry["mac"])
        return position


def _add_line(place: Location, number: int, line: bytes) -> bool:
    """Whether the line was added. Another writer may have taken its number."""
    if place.local_path is None or (place.local_path / _OBJECTS).exists():
        return place.child(_OBJECTS).create(_object_name(number), line + b"\n")
    with os.fdopen(os.open(place.local_path / LOG_FILE, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+b") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 1))
        is_torn = log.read() not in (b"", b"\n")
        log.write(b"\n" * is_torn + line + b"\n")
        log.flush()
        os.fsync(log.fileno())
    return True


def log_lines(place: Location) -> Iterator[bytes]:
    """The file's lines, and then the objects': a log that has once been in a bucket goes on in objects."""
    yield from (place.read(LOG_FILE) or b"").splitlines()
    objects = place.child(_OBJECTS)
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        yield from ((content or b"").rstrip(b"\n") for content in pool.map(objects.read, _object_names(objects)))


def _object_name(number: int) -> str:
    return f"{number:012}.json"


def _object_names(objects: Location, after: str = "") -> list[str]:
    return [name for name in objects.names(after) if name.removesuffix(".json").isdecimal()]


def _parse(line: bytes) -> dict[str, Any] | None:
    """The line's entry, or None unless it is a whole one."""
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_whole = isinstance(entry, dict) and isinstance(entry.get("mac"), str) and isinstance(entry.get("n", 0), int)
    return entry if is_whole else None


@dataclass(frozen=True)
class LogEntry:
    n: int
    at: datetime | None
    who: str
    host: str | None
    action: str
    reason: str
    count: int | None
    """None when the entry concerns every text."""
    is_authentic: bool
    mac: str
    ids: list[str]
    ids_file: str | None


@dataclass
class LogContents:
    place: Location
    entries: list[LogEntry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    torn_lines: int = 0
    """Left by a writer that was killed before its entry was stored, and so before its read."""

    def ids_of(self, entry: LogEntry) -> list[str]:
        if entry.ids_file is None:
            return entry.ids
        return (self.place.read(entry.ids_file) or b"").decode(errors="replace").split()

    def about(self, ids: set[str]) -> list[LogEntry]:
        """The entries that concern any of these texts."""
        lists = {entry.ids_file: entry for entry in self.entries if entry.ids_file}  # many entries share one
        naming = {name for name, entry in lists.items() if ids.intersection(self.ids_of(entry))}
        return [e for e in self.entries if e.count is None or e.ids_file in naming or ids.intersection(e.ids)]

    def damaged_id_lists(self) -> list[str]:
        names = sorted({entry.ids_file for entry in self.entries if entry.ids_file})
        return [name for name in names if hashlib.sha256(self.place.read(name) or b"").hexdigest() not in name]


def read_log(keys: Keys) -> LogContents:
    """Every entry, and each place where the log is not what the product wrote."""
    ring, log, end = keys.refreshed(), LogContents(keys.place), Position()
    head = read_head(keys.place, ring)  # before the entries, which another process may be adding to
    for line in log_lines(keys.place):
        if (written := _parse(line)) is None:
            if _is_torn(line):
                log.torn_lines += 1
            else:
                log.problems.append(f"a line after entry {end.entries} is no entry")
            continue
        expected = end.entries + 1
        number = written.get("n", expected)
        mac = _mac(ring, number, end.mac, line.rpartition(_MAC_START)[0] + b"}")
        is_authentic = line.endswith(_MAC_START + mac.encode() + b'"}')
        if number > expected:
            gap = f"entry {expected} is" if number == expected + 1 else f"entries {expected} to {number - 1} are"
            log.problems.append(f"{gap} missing")
        elif not is_authentic:
            log.problems.append(f"entry {number} was changed, moved or forged, or the one before it removed")
        if written.get("head_was_lost"):
            log.problems.append(f"{HEAD} was missing or changed before entry {number}, so entries may have been cut")
        log.entries.append(_entry(written, number, is_authentic=is_authentic))
        end = Position(number, written["mac"])

    if head is None and (ring.log_floor or (keys.place.read(HEAD) is not None and not read_head(keys.place, ring))):
        log.problems.append(f"{HEAD} is missing or was changed, so entries may have been cut from the end")
    reached = {Position(), *(Position(entry.n, entry.mac) for entry in log.entries)}
    vouched = {*filter(None, (head, ring.log_floor)), *(old.until for old in ring.retired)}
    if lost := vouched - reached:
        log.problems.append(f"entry {max(lost).entries} was written, and is gone; the log ends at {end.entries}")
    elif head and ring.log_floor and head < ring.log_floor:
        log.problems.append(f"{HEAD} is an old copy, so entries may have been cut from the end")
    return log


def _is_torn(line: bytes) -> bool:
    """A killed writer leaves the start of an entry, which no reader of JSON would take for a whole one."""
    try:
        json.JSONDecoder().raw_decode(line.decode(errors="replace"))
    except json.JSONDecodeError:
        return line[: len(_ENTRY_START)] == _ENTRY_START[: len(line)] and not line.endswith(b'"}')
    except (ValueError, RecursionError):
        pass
    return False


def _entry(written: dict[str, Any], number: int, *, is_authentic: bool) -> LogEntry:
    """The entry of a line. A forged one may hold anything, and must still be shown."""
    try:
        at = datetime.fromisoformat(written["at"]).astimezone(UTC)
    except (KeyError, TypeError, ValueError, OverflowError):
        at = None
    ids, count, ids_file = written.get("ids"), written.get("count"), str(written.get("ids_file"))
    return LogEntry(
        n=number,
        at=at,
        who=str(written.get("who")),
        host=str(written["host"]) if "host" in written else None,
        action=str(written.get("action", Action.READ)),
        reason=str(written.get("reason")),
        count=count if isinstance(count, int) else None,
        is_authentic=is_authentic,
        mac=written["mac"],
        ids=list(map(str, ids)) if isinstance(ids, list) else [],
        ids_file=ids_file if _ID_LIST.fullmatch(ids_file) else None,
    )
