"""Moves the warehouse or the vault: copy, verify, switch, and only then remove.

One rename of study.json is the switch. A note in the study's folder says what was begun, so that the next move
can finish or clear away whatever a killed one left.
"""

import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from dan_platform.domain.errors import InputError, IntegrityError
from dan_platform.domain.files import replace_file, sync_folders
from dan_platform.domain.reporting import Reporter
from dan_platform.study.folder import Study, require_usable_path
from dan_platform.tables.buckets import DEFAULT_REGION, Bucket, Revision
from dan_platform.tables.delta import DeltaStore, name_of, tables_among
from dan_platform.tables.folders import Entry, Folder, Location, Role
from dan_platform.tables.locations import DROP_FOLDER, MARKER, STAMP, Record, StudyLocation, marker_of, stamp_with
from dan_platform.tables.locks import locks_ever_taken, stores_alone

_BUCKET_URL = re.compile(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/(?!\.\.?(/|$))[\w.=-]+)*", re.ASCII)
_COPIED_AT_ONCE = 4


@dataclass(frozen=True)
class Moved:
    place: str
    objects: int
    bytes: int


def move(
    study: Study,
    role: Role,
    destination: str,
    reporter: Reporter,
    *,
    endpoint: str | None = None,
    region: str | None = None,
) -> Moved:
    part = StudyLocation(study.home, role)
    wanted = _record_of(part, destination, endpoint, region)
    with stores_alone(study.home), ExitStack() as held:
        if StudyLocation(study.home, Role.WAREHOUSE).local_path is None:  # other machines may be at work
            with suppress(InputError):  # a copy may not take the original's locks, and takes nothing from it
                held.enter_context(between_stages(study, reporter))
        held.enter_context(study.lock("storage", reporter))
        begun = _settle_last_move(part, wanted, reporter)
        old = part.record()
        source, target = part.described(old), part.described(wanted)
        if source == target:
            return _summary(target)
        part.require()
        if begun is None:
            _require_room(part, target)
            begun = _Move(old, wanted)
            replace_file(_note_of(part), json.dumps(vars(begun)).encode())
        _claim(target, begun.new)
        _copy(source, target, reporter)
        _require_same_tables(source, target)
        _switch(part, begun.new)
        if role is Role.WAREHOUSE:
            study.catalog.publish_or(reporter.warn)
        _clear(part, old, reporter)
        _note_of(part).unlink()
        return _summary(target)


def unfinished_move(part: StudyLocation) -> str | None:
    """Where a move that was cut short was going."""
    return part.described(plan.new).url if (plan := _last_move(part)) else None


@dataclass(frozen=True)
class _Move:
    old: Record | None
    new: Record | None


def _note_of(part: StudyLocation) -> Path:
    return part.home / f"moving-{part.role}.json"


def _last_move(part: StudyLocation) -> _Move | None:
    try:
        return _Move(**json.loads(_note_of(part).read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise IntegrityError(f"{_note_of(part)} is damaged", "delete it, and any copy that the move left") from None


def _settle_last_move(part: StudyLocation, wanted: Record | None, reporter: Reporter) -> _Move | None:
    """The last move, if it is this one and still has to switch. What any other left is cleared away."""
    if (plan := _last_move(part)) is None:
        return None
    current = part.record()
    is_ours = plan.new is None or part.owns(plan.new)
    if is_ours and current == plan.old and part.described(plan.new) == part.described(wanted):
        return plan
    if current in (plan.old, plan.new):
        part.require()  # the other copy goes only if this one is there
        _clear(part, plan.old if current == plan.new else plan.new, reporter)
    _note_of(part).unlink()
    return None


def _record_of(part: StudyLocation, destination: str, endpoint: str | None, region: str | None) -> Record | None:
    identity = {"id": secrets.token_hex(8), "home": str(part.home), "inode": str(part.home.stat().st_ino)}
    if not re.match(r"\w+:/", destination):
        if endpoint or region or not destination:
            raise InputError("--endpoint and --region go with a bucket", "name a folder, or s3://BUCKET/PREFIX")
        path = Path(destination).expanduser().resolve()
        require_usable_path(path, "choose another folder")
        return None if path == part.home / part.role else {"url": str(path)} | identity
    if not _BUCKET_URL.fullmatch(url := destination.rstrip("/")):
        remedy = "write s3://BUCKET/PREFIX, with letters, digits and . _ - = in the prefix"
        raise InputError(f"{destination} is no bucket's address", remedy)
    region = region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or DEFAULT_REGION
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", region, re.IGNORECASE):
        raise InputError(f"{region} is no region", f"pass one such as --region {DEFAULT_REGION}")
    endpoint = endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and not _is_endpoint(endpoint):
        raise InputError("the endpoint is no plain web address", "write https://HOST[:PORT], with no keys in it")
    return {"url": url, "region": region} | ({"endpoint": endpoint.rstrip("/")} if endpoint else {}) | identity


def _is_endpoint(address: str) -> bool:
    try:
        parts = urlsplit(address)
        is_plain = re.fullmatch(r"https?://[A-Za-z0-9.:\[\]-]+(/[\w./-]*)?", address)
        return bool(is_plain and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def _require_room(part: StudyLocation, target: Location) -> None:
    """Refuses a place that is in use. The stores stay apart, so that one can be given without the other."""
    for role in Role:
        if _overlap(target, taken := StudyLocation(part.home, role).fixed()):
            raise InputError(f"{target} overlaps the {role} at {taken}", "choose a separate folder or prefix")
    if _overlap(target, Folder(part.home)) and target != part.described(None):
        remedy = f"choose a place outside it, or {part.described(None)} to bring the {part.role} back"
        raise InputError(f"{target} overlaps the study's folder", remedy)
    if any(map(_is_stored, target.names())) or (target != part.described(None) and target.names()):
        raise InputError(f"{target} is not empty", "choose an empty or new folder or prefix")


def _overlap(one: Location, other: Location) -> bool:
    shorter, longer = sorted((place.url.rstrip("/") + "/" for place in (one, other)), key=len)
    are_apart = isinstance(one, Bucket) and isinstance(other, Bucket) and one.endpoint != other.endpoint
    return longer.startswith(shorter) and not are_apart


def _claim(target: Location, record: Record | None) -> None:
    if isinstance(target, Folder):
        target.make()
        if target.private:
            target.path.chmod(0o700)
    if record is None:
        return
    if not target.create(MARKER, marker_of(record)) and target.read(MARKER) != marker_of(record):
        raise InputError(f"{target} was taken by another study", "choose an empty or new folder or prefix")
    outdated = Revision(b"", f'"{"0" * 32}"', 0)
    if target.create(MARKER, marker_of(record)) or (
        isinstance(target, Bucket) and target.swap(MARKER, outdated, marker_of(record))
    ):
        cause = f"{target} ignores conditional writes, so two writers would overwrite each other's commits"
        raise InputError(cause, "use a server that honours If-None-Match and If-Match")


def _is_stored(name: str) -> bool:
    return not name.startswith(f"{DROP_FOLDER}/")


def _contents(place: Location) -> list[Entry]:
    entries = (entry for entry in place.entries() if _is_stored(entry.name))
    return [entry for entry in entries if entry.name != MARKER and not entry.name.endswith(".lock")]


def _copy(source: Location, target: Location, reporter: Reporter) -> None:
    """Make the target equal the source, reading each copy back."""
    names = [entry.name for entry in _contents(source)]
    present = {entry.name for entry in _contents(target)}
    target.delete(present.difference(names))

    def copy(name: str) -> None:
        content = source.read(name)
        if content is None or (name in present and target.read(name) == content):
            return  # a move that was cut short had copied it
        target.write(name, content)
        if target.read(name) != content:
            raise IntegrityError(f"the copy of {name} in {target} differs", f"check that storage; {source} is in use")

    pool = ThreadPoolExecutor(_COPIED_AT_ONCE)
    try:
        for done, _ in enumerate(pool.map(copy, names), 1):
            reporter.progress("Copying", done, len(names))
    finally:
        pool.shutdown(cancel_futures=True)


def _require_same_tables(source: Location, target: Location) -> None:
    names = set(target.names())
    for table in tables_among(source.names()):
        old, new = (set(map(name_of, DeltaStore(place.child(table)).files())) for place in (source, target))
        if old != new:
            raise IntegrityError(f"{table} in {source} changed during the move", "stop its other writers and try again")
        if lost := sorted(name for name in new if f"{table}/{name}" not in names):
            raise IntegrityError(f"{source.child(table)} lacks {lost[0]}", "restore it from a backup")


def _switch(part: StudyLocation, record: Record | None) -> None:
    if copy := part.described(record).local_path:
        sync_folders(copy.parent, *(folder for folder, _, _ in os.walk(copy)))
    replace_file(part.home / STAMP, stamp_with(part.home, {part.role: record}))
    sync_folders(part.home)


def _clear(part: StudyLocation, record: Record | None, reporter: Reporter) -> None:
    """Deletes what the study has in a place, since a copy that stayed would be out of reach of an erasure."""
    place = part.described(record)
    if record:
        given_up = marker_of({"id": f"left {record.get('id')}"})
        if place.read(MARKER) not in (marker_of(record), given_up):
            return  # it was never this study's, or is no longer
        if not part.owns(record):
            reporter.warn(
                f"{place} was left as it is, since this folder may be a copy of the study that uses it;"
                " if no study does, delete it, as no erasure reaches it"
            )
            return
        place.write(MARKER, given_up)  # from here on, an outdated study.json is refused
    place.delete(name for name in place.names() if name != MARKER and _is_stored(name))
    place.delete([MARKER])
    if place.local_path:
        for folder, _, _ in os.walk(place.local_path, topdown=False):
            if not Path(folder).is_relative_to(place.local_path / DROP_FOLDER):
                with suppress(OSError):  # a mount point stays
                    Path(folder).rmdir()


def _summary(place: Location) -> Moved:
    entries = _contents(place)
    return Moved(place.url, len(entries), sum(entry.size for entry in entries))


@contextmanager
def between_stages(study: Study, reporter: Reporter, targets: Iterable[str] = ()) -> Iterator[None]:
    """Waits for every stage that reads or stores text. The corpus is last, as others take it inside their own."""
    of_targets = {f"target-{name}" for name in targets}
    of_targets |= {name for name in locks_ever_taken(study.home) if name.startswith("target-")}
    with ExitStack() as held:
        for name in (*sorted(of_targets), "judging", "tagging", "paraphrasing", "corpus"):
            held.enter_context(study.lock(name, reporter))
        yield


@contextmanager
def custody_lock(study: Study, reporter: Reporter, *, destroys: bool = False) -> Iterator[None]:
    with study.lock("storage", reporter):  # which a move and a compaction hold too
        if destroys and (place := unfinished_move(StudyLocation(study.home, Role.VAULT))):
            cause = f"the move of the vault to {place} is unfinished, and its other copy would keep the text"
            raise InputError(cause, "finish it with dan storage move first")
        yield
