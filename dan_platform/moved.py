"""Keeps the import paths and names of earlier releases working, so that no other file need mention them."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType

_ROOT = "dan_platform."
_REFILED = [
    ("cli", "cli.start", "demo setup status"),
    ("cli", "cli.gathering", "importing imported_results file_options result_options corpus links tags thresholds"),
    ("cli", "cli.measuring", "plan measure"),
    ("cli", "cli.judging", "audit audit_results"),
    ("cli", "cli.deciding", "gate junit report compare patching"),
    ("cli", "cli.exploring", "sql"),
    ("cli", "cli.hazardous", "access exporting vault"),
    ("cli", "cli.keeping", "custody storage team"),
    ("study.custody", "admin", "backups erasing lock lookup probe verification"),
    ("study.custody", "study", "receipts checksums references erasure_records"),
    ("study.storage", "admin", "moving compacting"),
    ("study.storage", "study", "publishing"),
    ("defs.team", "admin", "broker secrets"),
    ("defs", "workflows", "importing"),
    ("stages.trials", "workflows", "forecast"),
    ("llm", "domain", "strict_json"),
    ("stages.judging", "domain", "visible"),
]
MODULES = {f"{old}.{name}": f"{new}.{name}" for old, new, names in _REFILED for name in names.split()} | {
    "defs.team.storage": "admin.postgres",
    "defs.workbench": "defs.run_resources",
    "readers.account": "readers.read_report",
    "tables.places": "tables.locations",
}
_EMPTIED_PACKAGES = ("study.custody", "study.storage")
NAMES = {
    "cli.start.setup": {"Port": "cli.exploring.ui:Port", "ui": "cli.exploring.ui:ui"},
    "config.endpoints": {"Judge": "config.judge:Judge"},
    "defs.run_resources": {"Workbench": ":RunResources", "LogReporter": "defs.resource:LogReporter"},
    "readers.read_report": {"Account": ":ReadReport"},
    "status": {"Step": ":NextStep"},
    "status.state": {"Step": ":NextStep"},
    "tables.locations": {"Place": ":Location", "StudyPlace": ":StudyLocation"},
}
"""For each of today's modules, the names that it once had and where they are now."""


class _WithEarlierNames(ModuleType):
    def __getattr__(self, name: str) -> object:
        if (now := NAMES[self.__name__.removeprefix(_ROOT)].get(name)) is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return resolve_name(self.__name__ + now if now.startswith(":") else _ROOT + now)


class _EarlierNamesLoader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _WithEarlierNames(spec.name)


class _EarlierPathLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_ROOT + MODULES[module.__name__.removeprefix(_ROOT)])


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (inner := name.removeprefix(_ROOT)) == name:
            return None
        if inner in MODULES:
            return ModuleSpec(name, _EarlierPathLoader(name, __file__))
        if inner in _EMPTIED_PACKAGES:
            return ModuleSpec(name, None, is_package=True)
        if inner in NAMES and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _EarlierNamesLoader(name, str(spec.origin))
            return spec
        return None


def keep_earlier_names() -> None:
    sys.meta_path.insert(0, _Finder)
