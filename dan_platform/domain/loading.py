"""Makes the import of a large library cheaper."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


@contextmanager
def uncollected() -> Iterator[None]:
    """What an import makes lives until exit, so the garbage collector would walk it again and again for nothing."""
    was_enabled, loaded = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded:
            gc.freeze()
        if was_enabled:
            gc.enable()


@contextmanager
def postponing(*names: str) -> Iterator[None]:
    """For a library whose import drags in what we never reach. Name a module, or a function as `module:name`.

    Meanwhile, importing one gives a stand-in that loads it on first use. Afterwards imports are as ever.
    """
    stand_ins = [_StandIn(*name.split(":")) for name in names if name.partition(":")[0] not in sys.modules]
    try:
        for each in stand_ins:
            each.step_in()
        yield
    finally:
        for each in stand_ins:
            each.step_aside()


class _StandIn(ModuleType):
    def __init__(self, name: str, function: str | None = None) -> None:
        super().__init__(name)
        if function:
            self.__path__ = []  # `from ... import` asks for it
            setattr(self, function, lambda *given, **named: self.__getattr__(function)(*given, **named))

    def __getattr__(self, attribute: str) -> Any:
        if attribute == "__file__":  # inspect asks every module for it
            raise AttributeError(attribute)
        self.step_aside()
        return getattr(import_module(self.__name__), attribute)

    def step_in(self) -> None:
        for holder, key in self._places():
            holder[key] = self

    def step_aside(self) -> None:
        for holder, key in self._places():
            if holder.get(key) is self:
                del holder[key]

    def _places(self) -> list[tuple[dict[str, Any], str]]:
        package, _, last = self.__name__.rpartition(".")
        return [*([(vars(import_module(package)), last)] if package else []), (sys.modules, self.__name__)]
