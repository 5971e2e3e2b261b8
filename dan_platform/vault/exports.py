"""Writes text out of the vault, to a file that the user named."""

from pathlib import Path

from dan_platform.domain.errors import InputError
from dan_platform.domain.files import create_file


def require_export_path(home: Path, path: Path, *, may_exist: bool = False) -> None:
    """Refuses a path that text may not go to. Call it before reading any, so that a refusal leaves no trace."""
    if path.resolve().is_relative_to(home):
        cause = f"{path} lies inside the study, where text belongs in the vault alone"
        raise InputError(cause, "name a file outside the study folder")
    if path.exists() and not may_exist:
        raise InputError(f"{path} exists, and may hold someone's work", "name a new file, or remove it")
    if not path.resolve().parent.is_dir():
        raise InputError(f"the folder of {path} does not exist", "create it first")


def write_export(path: Path, content: str | bytes, encoding: str = "utf-8") -> None:
    if not create_file(path, content.encode(encoding, "replace") if isinstance(content, str) else content, 0o600):
        raise InputError(f"{path} appeared during the export", "name a new file")
