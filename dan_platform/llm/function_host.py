"""The program in which a user's function runs. Its standard input is a multiprocessing connection to the run.

It imports nothing of the product, so that it starts quickly.
"""

import asyncio
import inspect
import json
import os
import socket
import sys
import threading
import traceback
import types
from collections.abc import Awaitable, Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any


class Host:
    def __init__(self) -> None:
        self._run = Connection(os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or the function could read the calls
        self._sending, self._main_thread = threading.Lock(), threading.Lock()
        self._for_main_thread: SimpleQueue[Any] = SimpleQueue()
        self._loop = asyncio.new_event_loop()
        self._setup = json.loads(self._run.recv_bytes())[1]
        self._strayed: str | None = None
        self._addresses: dict[str, set[str]] = {}
        if self._setup["allowed"] is not None:
            sys.addaudithook(self._guard_sockets)

    def serve(self) -> None:
        try:
            function = self._load()
        except BaseException as error:
            self._send(0, self._failure_of(error))
            return
        self._send(0, {"value": callable(function)})
        threading.Thread(target=self._listen, args=(function,), daemon=True).start()
        # Calls run on the thread that loaded the file whenever they can, since an SQLite connection insists on it.
        if inspect.iscoroutinefunction(function):
            self._loop.run_forever()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        while True:
            self._answer(function, *self._for_main_thread.get())

    def _listen(self, function: Callable[..., Any]) -> None:
        try:
            while call := json.loads(self._run.recv_bytes()):
                if not inspect.iscoroutinefunction(function) and self._main_thread.acquire(blocking=False):
                    self._for_main_thread.put(call)
                else:
                    threading.Thread(target=self._answer, args=(function, *call), daemon=True).start()
        finally:
            os._exit(0)  # the run is over, or was killed

    def _guard_sockets(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Stops a slip, not an adversary: Python reports nothing of a child process or of native code."""
        if event == "socket.connect" and isinstance(arguments[1], tuple):
            address, port = arguments[1][:2]
            if not any(port == allowed and address in self._names_of(host) for host, allowed in self._setup["allowed"]):
                self._strayed = f"{address} port {port}"
                raise PermissionError("vault.allowed_endpoints does not list this address")

    def _names_of(self, host: str) -> set[str]:
        """The name, and every address that it has stood for."""
        names = self._addresses.setdefault(host, {host})
        with suppress(OSError):
            names.update(str(found[4][0]) for found in socket.getaddrinfo(host, None))
        return names

    def _load(self) -> Any:
        module = types.ModuleType("_dan_function")
        module.__file__ = path = self._setup["path"]
        sys.path[:] = [*self._setup["search_path"], str(Path(path).parent)]
        sys.modules[module.__name__] = module  # dataclasses look their module up
        exec(compile(self._setup["source"], path, "exec"), module.__dict__)
        return getattr(module, self._setup["name"], None)

    def _answer(self, function: Callable[..., Any], number: int, arguments: list[Any]) -> None:
        try:
            value = function(*arguments)
            if inspect.isawaitable(value):
                value, error = asyncio.run_coroutine_threadsafe(self._wait_for(value), self._loop).result()
                if error:
                    raise error
            kind = type(value).__name__
            plain = bool(value) if kind in ("bool", "bool_") else value if isinstance(value, str) else None
            result: dict[str, object] = {"value": plain, "kind": kind}
        except BaseException as error:  # sys.exit too
            result = self._failure_of(error)
        if threading.current_thread() is threading.main_thread():
            self._main_thread.release()
        self._send(number, result)

    async def _wait_for(self, result: Awaitable[Any]) -> tuple[Any, BaseException | None]:
        try:
            async with asyncio.timeout(self._setup["timeout"] + 1):  # the caller has given up by then
                return await result, None
        except BaseException as error:  # SystemExit would end the loop
            return None, error

    def _failure_of(self, error: BaseException) -> dict[str, object]:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self._setup["path"]]
        line = lines[-1] if lines else error.lineno if isinstance(error, SyntaxError) else None
        return {"kind": type(error).__name__, "line": line, "traceback": "".join(traceback.format_exception(error))}

    def _send(self, number: int, result: dict[str, object]) -> None:
        """Sends JSON, since the run could not unpickle the user's own kind of text, such as an enum."""
        with self._sending:
            self._run.send_bytes(json.dumps([number, result | {"strayed": self._strayed}]).encode())


if __name__ == "__main__":
    try:
        Host().serve()
    finally:
        os._exit(0)  # a thread of the user's may never end
