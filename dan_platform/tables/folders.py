"""What any place for stored things can do, and the local folder that is the usual one.

Names are relative, with forward slashes. Only an object that is known to be absent reads as None: a place that
cannot be reached, or that refuses, raises.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from dan_platform.domain.files import create_file, replace_file


class Role(StrEnum):
    """A study's stores. Each value is also the folder, in the study, where that store lies until it is moved."""

    WAREHOUSE = "warehouse"
    VAULT = "vault"


class Entry(NamedTuple):
    name: str
    size: int
    modified: float


class Location(ABC):
    @property
    @abstractmethod
    def url(self) -> str:
        """An absolute path, or an s3:// address."""

    @property
    def local_path(self) -> Path | None:
        return None

    @abstractmethod
    def child(self, name: str) -> "Location": ...

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Store the object whole or not at all."""

    @abstractmethod
    def create(self, name: str, content: bytes) -> bool:
        """Store the object unless it exists, even when two writers race. Returns whether this call made it."""

    @abstractmethod
    def entries(self, after: str = "") -> list[Entry]:
        """Every object at any depth whose name sorts after the given one, in order of name."""

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """Deletes the objects. One that is already gone is no error."""

    def names(self, after: str = "") -> list[str]:
        return [entry.name for entry in self.entries(after)]

    def storage_options(self) -> dict[str, str] | None:
        """What Delta Lake needs to reach the place."""
        return None

    def fixed(self) -> "Location":
        """The folder or bucket that this stands for at the moment."""
        return self

    def require(self) -> None:  # noqa: B027
        """Raise unless something that is missing here was really never written."""

    @contextmanager
    def writing(self) -> Iterator["Location"]:
        """Refuses a place that may not be written. Only code that writes through `local_path` or `url` needs it."""
        yield self

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True)
class Folder(Location):
    path: Path
    private: bool = False
    """Whether what is made here is for its owner alone."""

    @property
    def url(self) -> str:
        return str(self.path)

    @property
    def local_path(self) -> Path:
        return self.path

    def child(self, name: str) -> "Folder":
        return replace(self, path=self.path / name)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        replace_file(self._prepared(name), content, self._file_mode)

    def create(self, name: str, content: bytes) -> bool:
        return create_file(self._prepared(name), content, self._file_mode)

    def entries(self, after: str = "") -> list[Entry]:
        return sorted(entry for entry in _walk(self.path, "") if entry.name > after)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def make(self) -> None:
        if not self.path.is_dir():
            replace(self, path=self.path.parent).make()
            self.path.mkdir(mode=0o700 if self.private else 0o777, exist_ok=True)

    @property
    def _file_mode(self) -> int:
        return 0o600 if self.private else 0o666

    def _prepared(self, name: str) -> Path:
        replace(self, path=(self.path / name).parent).make()
        return self.path / name


def _walk(folder: Path, prefix: str) -> Iterator[Entry]:
    """The files beneath a folder. Unlike a glob, it does not take one that may not be read for an empty one."""
    # A folder that was never made is empty, and a writer's draft may be renamed after it is listed.
    with suppress(FileNotFoundError), os.scandir(folder) as listing:
        for item in list(listing):
            if item.is_dir():
                yield from _walk(Path(item), f"{prefix}{item.name}/")
                continue
            with suppress(FileNotFoundError):
                status = item.stat()
                yield Entry(prefix + item.name, status.st_size, status.st_mtime)


def as_place(where: Path | Location) -> Location:
    return Folder(where) if isinstance(where, Path) else where
