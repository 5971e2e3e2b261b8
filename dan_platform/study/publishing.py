"""Keeps a study's catalog.duckdb up to date."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from dan_platform.domain.errors import DanError
from dan_platform.domain.files import replace_file
from dan_platform.tables.folders import Folder

if TYPE_CHECKING:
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
            content = catalog_of(files, self._cache)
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
