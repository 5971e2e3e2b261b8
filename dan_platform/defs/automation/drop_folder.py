"""Imports the files that are put in vault/drop/. A file is deleted only when all of it is stored."""

import os
import stat
import time
from pathlib import Path

import psutil

from dan_platform.domain.errors import InputError
from dan_platform.domain.files import replace_file
from dan_platform.domain.reporting import Reporter, counted
from dan_platform.readers.read_report import printable
from dan_platform.readers.records import ReadOptions
from dan_platform.stages.corpus.importing import import_prompts, import_questions
from dan_platform.study.folder import Study
from dan_platform.tables.locations import DROP_FOLDER
from dan_platform.vault.keys import VAULT_FOLDER
from dan_platform.vault.store import Vault

_IMPORTERS = {"prompts": import_prompts, "questions": import_questions}
_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".crdownload", "~")
_OF_LINES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson")  # any start of such a file may still parse
_CLAIMED = ".importing"


def drop_folder(study: Study) -> Path:
    return study.home / VAULT_FOLDER / DROP_FOLDER


def make_drop_folder(study: Study) -> None:
    root = drop_folder(study)
    for folder in (root.parent, root, *(root / kind for kind in _IMPORTERS)):
        folder.mkdir(mode=0o700, exist_ok=True)


def dropped_files(study: Study) -> list[Path]:
    """What a killed import left comes first, and makes way for a newer file of the same name."""
    root = drop_folder(study)
    folders = [*(root / _CLAIMED / kind for kind in _IMPORTERS), *(root / kind for kind in _IMPORTERS)]
    paths = [path for folder in folders if folder.is_dir() for path in sorted(folder.iterdir())]
    return [path for path in paths if not path.name.startswith((".", "~$")) and not path.name.endswith(_UNFINISHED)]


def ready_files(study: Study) -> dict[Path, tuple[int, int]]:
    """Each file that has been left alone for long enough, with its size and time."""
    ready, latest = {}, time.time() - study.settings.automation.drop_quiet_seconds
    for path in dropped_files(study):
        try:
            status = path.lstat()
            # A copy that keeps the original's times still moves st_ctime.
            if status.st_ctime <= latest and not _is_being_written(path):
                ready[path] = status.st_size, status.st_mtime_ns
        except FileNotFoundError:
            continue
    return ready


def import_ready_files(study: Study, vault: Vault, reporter: Reporter) -> None:
    """A bad file holds up no other."""
    refusals = []
    with study.lock("drop", reporter):
        for path in ready_files(study):
            claimed = drop_folder(study) / _CLAIMED / path.parent.name / path.name
            if path != claimed:
                if os.path.lexists(claimed):
                    continue
                # Under another name, a new file that takes its place cannot be deleted in its stead.
                claimed.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.rename(claimed)
            try:
                _import(study, vault, claimed, reporter)
            except InputError as error:
                refusals.append(error)
                reporter.warn(f"{error} (kept as {_set_aside(study, claimed, error)})")
    if refusals:
        cause = f"{counted(len(refusals), 'dropped file')} could not be imported, such as {refusals[0].cause}"
        raise InputError(cause, f"mend what is in {VAULT_FOLDER}/drop/refused/, and move it back")


def _import(study: Study, vault: Vault, path: Path, reporter: Reporter) -> None:
    name, before = printable(path.name), path.lstat()
    if not stat.S_ISREG(before.st_mode):
        raise InputError(f"{name} is a folder or a link", "drop plain files, or use dan import")
    if path.suffix.lower() in _OF_LINES and _ends_in_mid_line(path, before.st_size):
        cause = f"{name} ends in the middle of a line, as a file that was cut short does"
        raise InputError(cause, "copy it again, or end it with a line break if it is whole")
    summary = _IMPORTERS[path.parent.name](study, vault, [path], ReadOptions(), reporter)
    for note in summary.files[0].notes:
        reporter.note(f"{name}: {note}")
    reporter.note(f"{name}: {counted(summary.files[0].rows, 'row')}, of which {summary.new:,} new")
    after = path.lstat()
    if (after.st_size, after.st_mtime_ns) == (before.st_size, before.st_mtime_ns) and not _is_being_written(path):
        path.unlink()
    else:
        reporter.warn(f"{name} changed while it was read, so it will be read again")


def _set_aside(study: Study, path: Path, error: InputError) -> str:
    """Moves a refused file into a folder of its own, where it keeps its name, and returns its new path."""
    refused = drop_folder(study) / "refused"
    refused.mkdir(mode=0o700, exist_ok=True)
    folder = refused / f"{path.parent.name}-{time.time_ns()}"
    folder.mkdir(mode=0o700)
    replace_file(folder.with_suffix(".why.txt"), f"{error}\n".encode(errors="replace"), 0o600)
    return printable(str(path.rename(folder / path.name).relative_to(study.home)))


def _ends_in_mid_line(path: Path, size: int) -> bool:
    with path.open("rb") as stream:
        stream.seek(max(0, size - 4))
        return size > 0 and not stream.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def _is_being_written(path: Path) -> bool:
    """Whether a process that this user may look into has the file open for writing. Only Linux tells the mode."""
    wanted, processes = str(path.resolve()), psutil.process_iter(["open_files"])
    opened = (file for process in processes for file in process.info["open_files"] or ())
    return any(file.path == wanted and getattr(file, "mode", "r") != "r" for file in opened)
