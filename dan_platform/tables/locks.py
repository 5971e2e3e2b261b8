"""Lets one process at a time do a piece of work: by a file lock on this machine, and by a lease in a shared bucket."""

import fcntl
import hashlib
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from dan_platform.domain.errors import DanError, InputError, StoppedError
from dan_platform.domain.files import create_file
from dan_platform.tables.folders import Location
from dan_platform.tables.locations import warehouse_place

LEASE_SECONDS = 60.0
"""How long others wait for a machine that has died."""

_SECONDS_FOR_A_MOVE_TO_WAIT = 10
_RENEWALS_A_LEASE = 6
_LONGEST_PAUSE_SECONDS = 3
_OF_THIS_MACHINE = ("dagster", "drop", "notices")
_ALSO_FOR_READERS = ("storage", "metrics", "corpus", "audits", "receipts")
"""Keys that cannot write a lease can harm nothing, and go on without one. Work that pays must find that out first."""


@contextmanager
def study_lock(home: Path, name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    with ExitStack() as held:
        lock = FileLock(home / "locks" / f"{name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
        held.callback(lock.release)
        part, may_only_read = warehouse_place(home), name in _ALSO_FOR_READERS
        if name not in _OF_THIS_MACHINE and part.local_path is None:
            leases, own = part.fixed().child(f"locks/{name}"), _own_lease(home)
            with suppress(InputError) if may_only_read else nullcontext():
                # This shows that the keys can write, so that their lapsing later is an outage which costs no rows.
                with nullcontext() if may_only_read else part.writing():
                    leases.write(own, b"")
                held.enter_context(_lease(leases, own, on_wait))
        yield


@contextmanager
def stores_held(home: Path) -> Iterator[None]:
    """Keeps both stores where they are. Any number of commands and runs hold them at once."""
    with ExitStack() as held:
        with suppress(OSError):  # a folder that is only lent for reading
            fcntl.flock(held.enter_context(_stores_lock(home)), fcntl.LOCK_SH)
        yield


@contextmanager
def stores_alone(home: Path) -> Iterator[None]:
    """For a move. A command or a run that begins meanwhile waits for it."""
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


def _own_lease(home: Path) -> str:
    """The same for every process of one study folder. The file lock shows that an earlier one's lease is dead."""
    create_file(token := home / "locks" / "folder-id", secrets.token_bytes(16))
    folder = repr((socket.gethostname(), home.stat().st_ino, token.read_bytes()))
    return f"{hashlib.sha256(folder.encode()).hexdigest()[:20]}.lock"


@contextmanager
def _lease(leases: Location, own: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Each writes its own and then lists all, so of two that race at least one sees the other and steps back."""
    is_over = threading.Event()

    def renew() -> None:
        while not is_over.wait(LEASE_SECONDS / _RENEWALS_A_LEASE):
            with suppress(DanError):
                leases.write(own, b"")

    renewing = threading.Thread(target=renew, daemon=True)
    try:
        tries = 0
        while not _is_alone(leases, own):
            leases.delete([own])
            if (tries := tries + 1) == 2:
                on_wait()
            time.sleep(random.uniform(0, min(0.2 * tries, _LONGEST_PAUSE_SECONDS)))
            leases.write(own, b"")
        renewing.start()
        yield
    finally:
        is_over.set()
        if renewing.is_alive():
            renewing.join()
        with suppress(DanError):  # it then lapses
            leases.delete([own])


def _is_alone(leases: Location, own: str) -> bool:
    """By the bucket's clock, since the machines' may differ."""
    written = {name: modified for name, _, modified in leases.entries()}
    if (now := written.pop(own, None)) is None or any(now - then <= LEASE_SECONDS for then in written.values()):
        return False
    leases.delete(written)
    return True
