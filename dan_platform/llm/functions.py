"""Calls a user's function in a process of its own.

There it can print, hang, block an event loop or crash, and the run loses only that call. All calls share one
connection: with multiprocessing's proxies, each call that hangs would keep a thread and a file of the run for good.
"""

import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

from yarl import URL

from dan_platform.config.functions import PinnedFunction
from dan_platform.domain.enums import Fault
from dan_platform.domain.errors import InputError
from dan_platform.llm.calls import Outcome
from dan_platform.llm.failures import explained

LONGEST_LOAD_SECONDS = 600


class Returned(NamedTuple):
    value: str | bool | None
    """None for any other type."""
    kind: str
    """The name of its type."""

    def is_not(self, wanted: str, fault: Fault = Fault.BAD_RESPONSE) -> Outcome:
        """The failure for a value that is of no use."""
        return explained(fault, f"the function returned a {_plain(self.kind)}, not {wanted}")


class UserFunction:
    """Making one loads the file, and raises InputError if that fails."""

    def __init__(self, pinned: PinnedFunction, timeout: float, allowed: Sequence[str] | None = None) -> None:
        """`allowed` is the only addresses whose hosts and ports it may connect to."""
        self._pinned, self._timeout = pinned, timeout
        self._setup = {
            "path": str(pinned.path.absolute()),
            "name": pinned.name,
            "source": pinned.source.expose(),
            "search_path": list(map(str, sys.path)),
            "timeout": timeout,
            "allowed": None if allowed is None else [(url.raw_host, url.port) for url in map(URL, allowed)],
        }
        self._start_host()
        remedy = "run that file with Python to see why"
        try:
            loaded = self._host.loaded.result(LONGEST_LOAD_SECONDS)
        except TimeoutError:
            raise InputError(f"{pinned.file} takes over {LONGEST_LOAD_SECONDS} s to load", remedy) from None
        self._refuse_if_it_strayed(loaded)
        if "value" not in loaded:
            deed = f"line {loaded['line'] or 1} raises {_plain(loaded['kind'])}" if loaded else "ends its process"
            raise InputError(f"{pinned.file} {deed} when {pinned.setting} loads it", remedy)
        if not loaded["value"]:
            raise InputError(f"{pinned.file} has no function {pinned.name}", f"correct {pinned.setting} in dan.yaml")

    async def call(self, *arguments: object) -> Returned | Outcome:
        """What the function returned, or a failure with any traceback as its detail. The arguments go as JSON."""
        if self._host.has_ended:
            self._end_host()
            self._start_host()
        try:
            async with asyncio.timeout(self._timeout):
                result = await asyncio.wrap_future(self._host.submit(arguments))
        except TimeoutError:
            return explained(Fault.TIMEOUT, f"the function timed out (its limit is {self._timeout:g} s)")
        self._refuse_if_it_strayed(result)
        if not result:
            return explained(Fault.SERVER_ERROR, "the function ended its process")
        if "traceback" in result:
            place = f" at {self._pinned.file} line {result['line']}" if result["line"] else ""
            cause = f"the function raised {_plain(result['kind'])}{place}"
            return explained(Fault.SERVER_ERROR, cause, result["traceback"])
        return Returned(result["value"], result["kind"])

    async def close(self) -> None:
        self._end_host()

    def _start_host(self) -> None:
        self._host = _Host(self._setup)
        self._end_host = weakref.finalize(self, self._host.end)  # a run can stop before it closes its transports

    def _refuse_if_it_strayed(self, result: Mapping[str, Any]) -> None:
        """Raises if the function tried a forbidden address. Having caught the error, it may answer with a stand-in."""
        if place := result.get("strayed"):
            cause = f"{self._pinned.setting} would connect to {place}, which vault.allowed_endpoints does not allow"
            raise InputError(cause, "list that host and port, or change the function")


class _Host:
    """One process. A result is empty if the process ended first."""

    def __init__(self, setup: Mapping[str, object]) -> None:
        self.has_ended = False
        self._waiting: dict[int, Future[dict[str, Any]]] = {}
        self._numbers = itertools.count()
        self._connection, its_end = Pipe()
        with its_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("function_host.py")],
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,  # what the function prints may quote a prompt
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # so that its own children end with it, and Ctrl-C is no fault of a call
            )
        self._sender = ThreadPoolExecutor(1)  # a full pipe must not hold up the event loop
        self.loaded = self.submit(setup)
        threading.Thread(target=self._receive, name="function", daemon=True).start()

    def submit(self, message: object) -> Future[dict[str, Any]]:
        number = next(self._numbers)
        result = self._waiting[number] = Future()
        self._sender.submit(self._connection.send_bytes, json.dumps([number, message]).encode())
        if self.has_ended:
            self._settle(number, {})
        return result

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.has_ended = True
        self._sender.shutdown(wait=False, cancel_futures=True)

    def _receive(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._settle(*json.loads(self._connection.recv_bytes()))
        self.has_ended = True
        for number in list(self._waiting):
            self._settle(number, {})

    def _settle(self, number: int, result: dict[str, Any]) -> None:
        with suppress(KeyError, InvalidStateError):  # it took too long, and nobody waits for it
            self._waiting.pop(number).set_result(result)


def _plain(class_name: str) -> str:
    return class_name if class_name.isidentifier() and len(class_name) <= 40 else "class of its own"
