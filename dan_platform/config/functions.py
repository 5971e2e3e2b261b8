"""A function of the user's as it is pinned: its file's source, and the modules that it imports from beside it."""

import ast
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dan_platform.config.loading import read_named_file
from dan_platform.domain.text import HazardText


@dataclass(frozen=True)
class PinnedFunction:
    """llm/functions.py runs this source, not the file, which may have been edited since."""

    setting: str
    """Its place in dan.yaml, such as judge.function."""
    file: str
    name: str
    path: Path
    source: HazardText
    imports: Mapping[str, str] = field(default_factory=dict)
    """The digest of each module, by its path from the file's folder."""

    @classmethod
    def load(cls, home: Path, setting: str, written: str) -> "PinnedFunction":
        file, _, name = written.rpartition(":")
        path, source = home / Path(file).expanduser(), read_named_file(home, file, setting)
        return cls(setting, file, name, path, source, _imports_of(path, source.expose()))

    def pins(self) -> dict[str, object]:
        """The function's name and source, which belong only in an id or in the vault."""
        return {"function": self.name, "source": self.source.expose()}


def _imports_of(path: Path, source: str) -> dict[str, str]:
    """The digest of each module that it imports, directly or not. They are found by reading: pinning runs nothing."""
    found: dict[Path, bytes] = {}
    waiting = list(_imported_by(path, source, path.parent))
    while waiting:
        if (module := waiting.pop()) not in found and module != path:
            found[module] = module.read_bytes().replace(b"\r\n", b"\n")
            waiting += _imported_by(module, found[module], path.parent)
    return {each.relative_to(path.parent).as_posix(): hashlib.sha256(found[each]).hexdigest() for each in sorted(found)}


def _imported_by(module: Path, source: str | bytes, root: Path) -> Iterator[Path]:
    try:
        statements = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Import | ast.ImportFrom)]
    except (SyntaxError, ValueError):  # loading the function will say so
        return
    for statement in statements:
        level, package = (statement.level, statement.module) if isinstance(statement, ast.ImportFrom) else (0, None)
        start = module.parents[min(level, len(module.parents)) - 1] if level else root
        for alias in statement.names if start.is_relative_to(root) else ():
            place = start
            for part in filter(None, f"{package or ''}.{alias.name}".split(".")):
                place /= part
                yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))
