"""Files that ship with the package, and writing a file whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dan_platform.domain.errors import DiskFullError

_PACKAGE = Path(__file__).resolve().parent.parent


def shipped(name: str) -> Path:
    """A file from the repository's root: a wheel carries its own copy, and a checkout has the original."""
    packaged = _PACKAGE / "_shipped" / name
    return packaged if packaged.exists() else _PACKAGE.parent / name


@contextmanager
def _staged(path: Path, content: bytes, mode: int) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        yield draft
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    with _staged(path, content, mode) as draft:
        draft.replace(path)


def create_file(path: Path, content: bytes, mode: int = 0o666) -> bool:
    """Write the file unless it exists, even when two processes race. Returns whether this call made it."""
    if path.exists():
        return False
    with _staged(path, content, mode) as draft:
        try:
            os.link(draft, path)
        except FileExistsError:
            return False
    return True


def is_for_lack_of_space(error: BaseException) -> bool:
    return (
        isinstance(error, DiskFullError)
        or "No space left on device" in str(error)
        or getattr(error, "errno", None) == errno.EDQUOT
    )


def full_disk(path: Path | None, detail: str | None = None) -> DiskFullError:
    """Names the disk by where it is mounted, since a study, its stores and a backup may each lie on another."""
    mount = path and next(each for each in (path.resolve(), *path.resolve().parents) if each.is_mount())
    facts = ", ".join(filter(None, [f"the one mounted at {mount}" if mount else None, detail]))
    cause = f"the disk is full ({facts})" if facts else "the disk is full"
    return DiskFullError(cause, "free some space and run the same command; stored data is safe")


def sync_folders(*folders: Path | str) -> None:
    """Flushes the folders, since after a power cut a file is there only if its folder reached the disk too."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
