"""What stops a run: one decision to send nothing more, a full disk, or an interrupt."""

import asyncio
import contextlib
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dan_platform.domain.errors import DanError, StoppedError
from dan_platform.domain.files import full_disk

RESUME = "then run the same command to resume"


class HaltedError(Exception):
    """The run is stopping, so this call was not made. Its job stays due."""


class LeftoversError(StoppedError):
    """The run reached its end, but a few jobs met passing faults every time."""


class Stop:
    def __init__(self) -> None:
        self.reason: DanError | None = None
        self._is_set = asyncio.Event()

    def set(self, reason: DanError) -> None:
        """Calls in flight are paid for, so they finish. The first reason stands."""
        self.reason = self.reason or reason
        self._is_set.set()

    def check(self) -> None:
        if self.reason:
            raise HaltedError

    async def sleep(self, seconds: float) -> None:
        """Ends early if the run stops."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._is_set.wait()


LEAST_FREE_BYTES = 16 * 2**20


def is_nearly_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < LEAST_FREE_BYTES


def disk_is_full(folder: Path) -> StoppedError:
    return full_disk(folder, f"under {LEAST_FREE_BYTES // 2**20} MB free")


@contextmanager
def on_interrupt(react: Callable[[], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    loop, numbers = asyncio.get_running_loop(), [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(react)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
