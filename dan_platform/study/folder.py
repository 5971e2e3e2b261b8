"""Finds, creates and opens a study."""

import json
import os
import re
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from dan_platform.domain.errors import DanError, InputError, IntegrityError
from dan_platform.domain.files import create_file, replace_file
from dan_platform.domain.ids import derive_id
from dan_platform.domain.partition import today
from dan_platform.domain.reporting import Reporter
from dan_platform.domain.versions import NEWEST_STUDY_FORMAT, STUDY_FORMAT
from dan_platform.tables.folders import Folder
from dan_platform.tables.locations import STAMP, warehouse_place
from dan_platform.tables.locks import study_lock

if TYPE_CHECKING:
    from dan_platform.config.settings import Settings
    from dan_platform.judges.base import BaseJudge
    from dan_platform.study.versions import Versions
    from dan_platform.warehouse import Warehouse

CATALOG_FILE = "catalog.duckdb"
CACHE_FOLDER = "cache"

_PUBLISHED_FOR = "catalog-home"


class Publisher:
    def __init__(self, home: Path, open_warehouse: Callable[[], "Warehouse"]) -> None:
        self.path = home / CATALOG_FILE
        self._home = home
        self._cache = Folder(home / CACHE_FOLDER)
        self._open_warehouse = open_warehouse

    def publish(self, grace_hours: int | None = None) -> None:
        """`grace_hours` is how long copies of a bucket's replaced files are kept, if not the usual time."""
        from dan_platform.warehouse.catalog import catalog_of

        with FileLock(self._home / "locks" / "catalog.lock"):  # or an older state could be published last
            warehouse = self._open_warehouse()
            files = warehouse.all_local_files()
            content = catalog_of(files)
            # What a client wrote to the last catalog must not be replayed into this one.
            self.path.with_name(f"{CATALOG_FILE}.wal").unlink(missing_ok=True)
            replace_file(self.path, content)
            self._cache.write(_PUBLISHED_FOR, os.fsencode(self._home))
            warehouse.prune_copies(files, grace_hours)

    def publish_or(self, warn: Callable[[str], None]) -> None:
        """The rows are stored, so a failure here fails nothing."""
        try:
            self.publish()
        except Exception as error:
            cause = error.cause if isinstance(error, DanError) else getattr(error, "strerror", type(error).__name__)
            warn(f"{self.path} is out of date ({cause}); run dan storage publish")

    def was_moved(self) -> bool:
        """Whether the catalog's absolute paths are those of another folder."""
        is_ours = os.access(self._home, os.W_OK) and self.path.exists()
        return is_ours and self._cache.read(_PUBLISHED_FOR) != os.fsencode(self._home)


HOME_VARIABLE = "DAN_HOME"

_TEMPLATE = Path(__file__).parent.parent / "config" / "template.yaml"
_UNUSABLE_IN_PATH = re.compile(r"[\[\]|^]|%[0-9a-fA-F]{2}" + (r"|\\" if os.sep == "/" else ""))


def default_home() -> Path:
    return Path(os.environ.get(HOME_VARIABLE) or ".").expanduser().resolve()


def find_home(named: Path | None = None) -> Path:
    home = named.expanduser().resolve() if named else default_home()
    require_usable_path(home, "move the study to another folder")
    return home


def require_usable_path(path: Path, remedy: str) -> None:
    if unusable := _UNUSABLE_IN_PATH.search(str(path)):
        raise InputError(f"the path {path} holds {unusable.group()!r}, which Delta Lake cannot store under", remedy)


def is_study(home: Path) -> bool:
    return (home / STAMP).exists()


def create_study(home: Path) -> None:
    """Add whatever a study lacks, and keep whatever the folder holds."""
    from dan_platform.config.loading import SETTINGS_FILE

    home.mkdir(parents=True, exist_ok=True)
    create_file(home / SETTINGS_FILE, _TEMPLATE.read_bytes())
    stamp = {"format": STUDY_FORMAT, "salt": secrets.token_hex(16), "created": today().isoformat()}
    create_file(home / STAMP, json.dumps(stamp, indent=2).encode() + b"\n")


class Study:
    """Everything in a study but its text."""

    def __init__(self, home: Path) -> None:
        if not is_study(home):
            raise InputError(f"{home} is not a study", f"make one with dan init, or set --home or {HOME_VARIABLE}")
        try:
            stamp = json.loads((home / STAMP).read_bytes())
            if stamp["format"] > NEWEST_STUDY_FORMAT:
                cause = f"has study format {stamp['format']}, and this release reads up to {NEWEST_STUDY_FORMAT}"
                raise InputError(f"{home} {cause}", "upgrade dan-platform")
            self._salt: str = stamp["salt"]
            self.created = date.fromisoformat(stamp["created"])
        except (ValueError, KeyError, TypeError):
            raise IntegrityError(f"{home / STAMP} is damaged", "restore it from a backup") from None
        self.home = home
        self._warehouse_place = warehouse_place(home)
        self._id_key: bytes | None = None

    @cached_property
    def settings(self) -> "Settings":
        from dan_platform.config.loading import load_settings

        return load_settings(self.home)

    @cached_property
    def versions(self) -> "Versions":
        from dan_platform.study.versions import Versions

        return Versions.of(self.settings.targets, self.warehouse.snapshot())

    def name_build(self, target: str, build_id: str) -> str:
        """Makes it one of `versions`, and returns its name."""
        self.versions = self.versions.with_build(target, build_id, self.warehouse.snapshot())
        return f"{target}-{build_id}"

    def require_format(self, number: int) -> None:
        """Moves the study up to this format. Call it before storing what an earlier release would misread."""
        stamp = json.loads((self.home / STAMP).read_bytes())
        if stamp["format"] < number:
            replace_file(self.home / STAMP, json.dumps(stamp | {"format": number}, indent=2).encode() + b"\n")

    @cached_property
    def warehouse(self) -> "Warehouse":
        from dan_platform.warehouse import Warehouse

        return Warehouse(self._warehouse_place, self.home / CACHE_FOLDER, self.id_key)

    @property
    def written(self) -> set[str]:
        """The tables that were changed through this object."""
        return self.warehouse.written if "warehouse" in vars(self) else set()

    @cached_property
    def is_writable(self) -> bool:
        """Whether results can be stored. A lent folder, read-only keys or a second checkout can only read."""
        if not os.access(self.home, os.W_OK):
            return False
        part = self._warehouse_place
        if folder := part.local_path:
            return not folder.exists() or os.access(folder, os.W_OK)
        with suppress(InputError):
            if not part.has_taken_a_write():
                part.write("locks/probe.lock", b"")
        return part.has_taken_a_write()

    def id_key(self) -> bytes | None:
        """The key that seals commits. None without the vault's key, which the gate and an analyst do not need."""
        from dan_platform.vault.keys import key_file_for, open_keyring

        with suppress(DanError, OSError):
            if self._id_key is None and key_file_for(self.home).exists():
                self._id_key = open_keyring(self.home).id_key
        return self._id_key

    @cached_property
    def catalog(self) -> Publisher:
        return Publisher(self.home, lambda: self.warehouse)

    @cached_property
    def judge(self) -> "BaseJudge":
        from dan_platform.judges import load_judge

        used = "select count(*) > 0 from facts.judges where ? in (judge_id, first_judge_id, second_judge_id)"
        return load_judge(
            self.home, self.settings.judge, lambda each: self.warehouse.snapshot().value(used, [self.id_of(each)])
        )

    @property
    def dagster_home(self) -> Path:
        """The run history's folder. A team has its own, so that the embedded one is there if the study goes back."""
        return self.home / "dagster" / "team" if self.settings.team.is_on else self.home / "dagster"

    @property
    def judge_id(self) -> str:
        """The judge that dan.yaml describes, which may not have labelled anything yet."""
        return self.id_of(self.judge)

    def id_of(self, judge: "BaseJudge") -> str:
        return self.derive_id("judge", judge.pins())

    def derive_id(self, prefix: str, *parts: object) -> str:
        return derive_id(prefix, self._salt, *parts)

    def lock(self, name: str, reporter: Reporter | None = None) -> AbstractContextManager[None]:
        """Let one process at a time do the named work, on any machine. It is freed if its holder dies."""

        def say_so() -> None:
            if reporter:
                reporter.note(f"Waiting for another run to finish with {name}")

        return study_lock(self._warehouse_place, name, say_so)
