"""Lets one process at a time do a piece of work: by a file lock on this machine, and by a lease in a shared bucket."""

import fcntl
import hashlib
import os
import random
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from dan_platform.domain import leases
from dan_platform.domain.errors import DanError, InputError, StoppedError
from dan_platform.domain.files import create_file
from dan_platform.tables.buckets import Bucket
from dan_platform.tables.locations import StudyLocation, warehouse_place

_SECONDS_FOR_A_MOVE_TO_WAIT = 10
_LONGEST_PAUSE_SECONDS = 3
_OF_THIS_MACHINE = ("dagster", "drop", "notices")
_ALSO_FOR_READERS = ("storage", "metrics", "corpus", "audits", "receipts")
"""Keys that cannot write a lease can harm nothing, and go on without one. Work that pays must find that out first."""


@contextmanager
def study_lock(warehouse: StudyLocation, name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    with ExitStack() as held:
        lock = FileLock(warehouse.home / "locks" / f"{name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
        held.callback(lock.release)
        if name not in _OF_THIS_MACHINE and isinstance(bucket := warehouse.fixed(), Bucket):
            # This shows that the keys can write, so that their lapsing later is an outage which costs no rows.
            with suppress(InputError) if name in _ALSO_FOR_READERS else warehouse.writing():
                held.enter_context(_lease(bucket.child("locks"), name, folder_id(warehouse.home), on_wait))
        yield


def locks_ever_taken(home: Path) -> set[str]:
    """The names of those that this folder or, with a bucket, any machine has taken."""
    files = [*(path.name for path in (home / "locks").glob("*")), *warehouse_place(home).child("locks").names()]
    return {name.removesuffix(".lock") for name in files if name.endswith(".lock") and "/" not in name}


@contextmanager
def stores_held(home: Path) -> Iterator[None]:
    """Keeps both stores where they are. Any number of commands and runs hold them at once."""
    with ExitStack() as held:
        with suppress(OSError):  # a folder that is only lent for reading
            fcntl.flock(held.enter_context(_stores_lock(home)), fcntl.LOCK_SH)
        yield


@contextmanager
def stores_alone(home: Path) -> Iterator[None]:
    """Holds the stores for a move. A command or a run that begins meanwhile waits for it."""
    deadline = time.monotonic() + _SECONDS_FOR_A_MOVE_TO_WAIT
    with _stores_lock(home) as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                cause = "a run or a command is using this study, so nothing was moved"
                raise StoppedError(cause, "run the same command when that has ended")
            time.sleep(0.1)
        yield


def _stores_lock(home: Path) -> IO[Any]:
    (home / "locks").mkdir(exist_ok=True)
    path = home / "locks" / "stores.lock"
    return path.open("a+b" if os.access(path if path.exists() else path.parent, os.W_OK) else "rb")


def folder_id(home: Path) -> str:
    """The same for every process of one study folder, wherever that is mounted, and different for a copy."""
    (home / "locks").mkdir(exist_ok=True)
    create_file(token := home / "locks" / "folder-id", secrets.token_bytes(16))
    folder = repr((home.stat().st_ino, token.read_bytes()))
    return hashlib.sha256(folder.encode()).hexdigest()[:20]


@contextmanager
def _lease(place: Bucket, name: str, folder: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Holds a lease in a bucket. One object names the holder, or is empty, and changes only by conditional writes."""
    file, here = f"{name}.lock", f"{socket.gethostname()} {folder} ".encode()
    holder = here + secrets.token_hex(8).encode()

    def stamp() -> bytes:
        return holder + secrets.token_hex(8).encode()  # a new ETag each time, so that a late takeover fails

    def take() -> bool:
        seen = place.revision_of(file)
        # The file lock shows that an earlier holder in this folder is dead.
        is_free = not seen or not seen.content or seen.content.startswith(here) or seen.age > leases.SECONDS
        return is_free and place.swap(file, seen, stamp())

    def replace_own(content: bytes) -> bool:
        # A write that arrived, and was repeated for want of an answer, is refused too. So it looks again.
        while (seen := place.revision_of(file)) and seen.content.startswith(holder):
            if place.swap(file, seen, content):
                return True
        return False

    tries = 0
    while not take():
        if (tries := tries + 1) == 2:
            on_wait()
        time.sleep(random.uniform(0, min(0.2 * tries, _LONGEST_PAUSE_SECONDS)))
    try:
        with leases.Lease(name, lambda: replace_own(stamp())).kept():
            yield
    finally:
        with suppress(DanError):  # it then lapses
            replace_own(b"")
