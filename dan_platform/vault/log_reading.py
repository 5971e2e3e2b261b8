"""Reads the access log back, and says where it is not what the product wrote."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from dan_platform.tables.folders import Location
from dan_platform.vault import log_files
from dan_platform.vault.access_log import HEAD, ID_LISTS, Action, entry_mac, read_head
from dan_platform.vault.keys import Keys, Position

_ENTRY_START = b'{"at": "'
_MAC_START = b', "mac": "'
_ID_LIST = re.compile(rf"{ID_LISTS}/([0-9a-f]{{64}})\.txt")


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


@dataclass(frozen=True)
class LogQuery:
    """None lets anything through."""

    ids: set[str] | None = None
    who: str | None = None
    reason: str | None = None
    action: str | None = None
    since: datetime | None = None
    before: datetime | None = None


@dataclass
class LogContents:
    place: Location
    entries: list[LogEntry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    torn_lines: int = 0
    """Left by a writer that was killed before its entry was stored, and so before its read."""
    end: Position = field(default_factory=Position)

    def ids_of(self, entry: LogEntry) -> list[str]:
        if entry.ids_file is None:
            return entry.ids
        return (self.place.read(entry.ids_file) or b"").decode(errors="replace").split()

    def matching(self, wanted: LogQuery) -> list[LogEntry]:
        names_one: dict[str | int, bool] = {}  # many entries share one list

        def concerns(entry: LogEntry, ids: set[str]) -> bool:
            if (key := entry.ids_file or entry.n) not in names_one:
                names_one[key] = entry.count is None or not ids.isdisjoint(self.ids_of(entry))
            return names_one[key]

        return [
            entry
            for entry in self.entries
            if wanted.who in (None, entry.who)
            and wanted.action in (None, entry.action)
            and (wanted.reason or "").casefold() in entry.reason.casefold()
            and not (wanted.since and entry.at and entry.at < wanted.since)
            and not (wanted.before and entry.at and entry.at >= wanted.before)
            and (wanted.ids is None or concerns(entry, wanted.ids))
        ]

    def damaged_id_lists(self) -> list[str]:
        names = sorted({entry.ids_file for entry in self.entries if entry.ids_file})
        return [name for name in names if hashlib.sha256(self.place.read(name) or b"").hexdigest() not in name]


def read_log(keys: Keys) -> LogContents:
    ring, log = keys.refreshed(), LogContents(keys.place)
    head = read_head(keys.place, ring)  # before the entries, which another process may be adding to
    for line in log_files.all_lines(keys.place):
        if (written := log_files.parse_entry(line)) is None:
            if _is_torn(line):
                log.torn_lines += 1
            else:
                log.problems.append(f"a line after entry {log.end.entries} is no entry")
            continue
        expected = log.end.entries + 1
        number = written.get("n", expected)
        mac = entry_mac(ring.log_key_at(number), log.end.mac, line.rpartition(_MAC_START)[0] + b"}")
        is_authentic = line.endswith(_MAC_START + mac.encode() + b'"}')
        if number > expected:
            gap = f"entry {expected} is" if number == expected + 1 else f"entries {expected} to {number - 1} are"
            log.problems.append(f"{gap} missing")
        elif not is_authentic:
            log.problems.append(f"entry {number} was changed, moved or forged, or the one before it removed")
        if written.get("head_was_lost"):
            log.problems.append(f"{HEAD} was missing or changed before entry {number}, so entries may have been cut")
        log.entries.append(_entry(written, number, is_authentic=is_authentic))
        log.end = Position(number, written["mac"])

    if head is None and (ring.log_floor or (keys.place.read(HEAD) is not None and not read_head(keys.place, ring))):
        log.problems.append(f"{HEAD} is missing or was changed, so entries may have been cut from the end")
    reached = {Position(), *(Position(entry.n, entry.mac) for entry in log.entries)}
    vouched = {*filter(None, (head, ring.log_floor)), *(old.until for old in ring.retired)}
    if lost := vouched - reached:
        log.problems.append(f"entry {max(lost).entries} was written, and is gone; the log ends at {log.end.entries}")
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
    """A forged line may hold anything, and must still be shown."""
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
