"""Where the access log's lines lie: at the end of one file or, since a bucket cannot append, one in each object."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import Any, BinaryIO

from dan_platform.tables.folders import Location
from dan_platform.vault.keys import Position

FILE = "access.log"
OBJECTS = "access_log"

_TAIL_BYTES = 2**16
_READS_AT_ONCE = 16


def parse_entry(line: bytes) -> dict[str, Any] | None:
    """None for anything but a whole entry."""
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_whole = isinstance(entry, dict) and isinstance(entry.get("mac"), str) and isinstance(entry.get("n", 0), int)
    return entry if is_whole else None


def all_lines(place: Location) -> Iterator[bytes]:
    """The file's, and then the objects': a log that has once been in a bucket goes on in objects."""
    yield from (place.read(FILE) or b"").splitlines()
    objects = place.child(OBJECTS)
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        yield from ((content or b"").rstrip(b"\n") for content in pool.map(objects.read, _names(objects)))


def last_position(place: Location, at_least: int) -> Position:
    """Of the last stored entry. Only objects from `at_least` on are listed, as a log grows long."""
    objects = place.child(OBJECTS)
    for name in reversed(_names(objects, _name(at_least - 1) if at_least else "")):
        entry = parse_entry(objects.read(name) or b"") or {}
        return Position(int(name.removesuffix(".json")), entry.get("mac", ""))
    if place.local_path is None:
        return _last_in(BytesIO(place.read(FILE) or b""))
    try:
        with (place.local_path / FILE).open("rb") as log:
            return _last_in(log)
    except FileNotFoundError:
        return Position()


def add_line(place: Location, number: int, line: bytes) -> bool:
    """False if another writer took that number."""
    if place.local_path is None or (place.local_path / OBJECTS).exists():
        return place.child(OBJECTS).create(_name(number), line + b"\n")
    with os.fdopen(os.open(place.local_path / FILE, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+b") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 1))
        is_torn = log.read() not in (b"", b"\n")
        log.write(b"\n" * is_torn + line + b"\n")
        log.flush()
        os.fsync(log.fileno())
    return True


def _last_in(log: BinaryIO) -> Position:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
    last = next(filter(None, map(parse_entry, reversed(log.read().splitlines()))), {})
    if "n" in last:
        return Position(last["n"], last["mac"])
    log.seek(0)  # an entry may bear no number
    position = Position()
    for entry in filter(None, map(parse_entry, log)):
        position = Position(entry.get("n", position.entries + 1), entry["mac"])
    return position


def _name(number: int) -> str:
    return f"{number:012}.json"


def _names(objects: Location, after: str = "") -> list[str]:
    return [name for name in objects.names(after) if name.removesuffix(".json").isdecimal()]
