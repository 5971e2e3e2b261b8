"""Where a study's warehouse and vault lie: a local folder, or a prefix in an S3-compatible bucket."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any, TypeAlias

from dan_platform.domain.errors import InputError, IntegrityError
from dan_platform.domain.versions import PLACED_STUDY_FORMAT, STUDY_FORMAT
from dan_platform.tables.buckets import Bucket
from dan_platform.tables.folders import Entry, Folder, Location, Role

GRACE_HOURS = 7 * 24
"""How long a replaced file is kept for its readers. Delta remembers no longer when a file was replaced."""
STAMP = "study.json"
MARKER = "dan-place.json"
"""Lies in any place outside the study's folder, so that a wrong or emptied one does not pass for a new study."""
DROP_FOLDER = "drop"
"""In the study's own vault/, wherever the vault lies. Its files are plain text, so they are no part of any place."""

Record: TypeAlias = dict[str, str]
"""A place in study.json: its `url`, the `id` in its marker, for a bucket the `endpoint` and `region`, and the
`home` and `inode` of the study's folder when it was moved there."""


_of_workers: set[Path] = set()


def work_for_the_original(home: Path) -> None:
    """A team's worker has shown that its folder stands for the daemon's study, so it is no stray copy."""
    _of_workers.add(home)


@dataclass(frozen=True)
class StudyLocation(Location):
    """A study's warehouse or vault, or a part of one. study.json says where that lies."""

    home: Path
    role: Role
    within: str = ""
    _written: Event = field(default_factory=Event, compare=False, repr=False)
    """Shared with every child."""

    @property
    def url(self) -> str:
        return self.fixed().url

    @property
    def local_path(self) -> Path | None:
        return self.fixed().local_path

    def child(self, name: str) -> "StudyLocation":
        return replace(self, within=f"{self.within}/{name}".lstrip("/"))

    def read(self, name: str) -> bytes | None:
        if (content := self.fixed().read(name)) is None:
            self.require()
        return content

    def write(self, name: str, content: bytes) -> None:
        with self.writing() as place:
            place.write(name, content)

    def create(self, name: str, content: bytes) -> bool:
        with self.writing() as place:
            return place.create(name, content)

    def entries(self, after: str = "") -> list[Entry]:
        if not (entries := self.fixed().entries(after)):
            self.require()
        return entries

    def delete(self, names: Iterable[str]) -> None:
        with self.writing() as place:
            place.delete(names)

    def storage_options(self) -> dict[str, str] | None:
        return self.fixed().storage_options()

    def fixed(self) -> Location:
        root = self.described(self.record())
        return root.child(self.within) if self.within else root

    def described(self, record: Record | None) -> Location:
        """The place that an entry under `places` in study.json names."""
        private = self.role is Role.VAULT
        if record is None:
            return Folder(self.home / self.role, private)
        if not record["url"].startswith("s3://"):
            return Folder(Path(record["url"]), private)
        return Bucket.at(record["url"], self.role, record.get("endpoint"), record.get("region"))

    def require(self) -> None:
        if (record := self.record()) and (root := self.described(record)).read(MARKER) != marker_of(record):
            remedy = f"if it was moved, get the study's current {STAMP}; otherwise mount or restore it"
            raise InputError(f"the study's {self.role} is not at {root}", remedy)

    @contextmanager
    def writing(self) -> Iterator[Location]:
        self.require()
        for role in Role:  # either store's rows name what the other holds
            StudyLocation(self.home, role)._refuse_a_copy()
        yield (place := self.fixed())
        if place.local_path is None:
            self._written.set()

    def has_taken_a_write(self) -> bool:
        """Whether the bucket was written to through this or a related object, which shows that its keys were good."""
        return self._written.is_set()

    def owns(self, record: Record) -> bool:
        """Whether this is surely the folder that made the place. A rename or a mount keeps an inode; a copy cannot."""
        try:
            return record.get("inode") == str(self.home.stat().st_ino)
        except OSError:
            return False

    def _refuse_a_copy(self) -> None:
        """Refuses a copy while its original is seen to use the place. A move to another disk changes the inode too."""
        if (record := self.record()) is None or "home" not in record or self.owns(record) or self.home in _of_workers:
            return
        original = StudyLocation(Path(record["home"]), self.role)
        with suppress(OSError, IntegrityError):
            if original.owns(record) and original.record() == record:
                cause = f"this study is a copy of {original.home}, and shares its {self.role} at {record['url']}"
                apart = f"give it its own with dan storage move {self.role} {self.home / self.role}"
                raise InputError(cause, f"work in the original with --home {original.home}, or {apart}")

    def record(self) -> Record | None:
        """The store's entry in study.json, or None while it lies in the study's folder."""
        try:
            record: Any = json.loads((self.home / STAMP).read_bytes()).get("places", {}).get(self.role)
            if record is None or (record["url"] and all(isinstance(value, str) for value in record.values())):
                return record  # type: ignore[no-any-return]
        except FileNotFoundError:  # the vault is made before the stamp
            return None
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise IntegrityError(f"{self.home / STAMP} is damaged", "restore it from a backup")


def stamp_with(home: Path, moved: Mapping[Role, Record | None]) -> bytes:
    """study.json as it would be with these stores in other places. None stands for the study's own folder."""
    stamp = json.loads((home / STAMP).read_bytes())
    places = {role: record for role, record in {**stamp.pop("places", {}), **moved}.items() if record}
    if stamp["format"] <= PLACED_STUDY_FORMAT:
        stamp["format"] = PLACED_STUDY_FORMAT if places else STUDY_FORMAT
    return json.dumps(stamp | ({"places": places} if places else {}), indent=2).encode() + b"\n"


def marker_of(record: Record) -> bytes:
    return json.dumps({"id": record.get("id")}).encode()


def warehouse_place(home: Path) -> StudyLocation:
    return StudyLocation(home, Role.WAREHOUSE)


def vault_place(home: Path) -> StudyLocation:
    return StudyLocation(home, Role.VAULT)
