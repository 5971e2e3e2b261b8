"""Rows that a bucket could not take. They wait in the study's folder, so that an outage costs no paid work."""

import io
import time
from collections.abc import Callable

import polars as pl
from filelock import FileLock

from dan_platform.tables.folders import Folder, Role
from dan_platform.tables.locations import StudyLocation


class Pending:
    def __init__(self, place: StudyLocation) -> None:
        self._folder = Folder(place.home / f"pending-{place.role}" / place.within, private=place.role is Role.VAULT)

    def keep(self, rows: pl.DataFrame, writer: str, number: int) -> None:
        """The writer and number are those of the commit that was tried, which may have arrived after all."""
        rows.write_parquet(content := io.BytesIO())
        self._folder.write(f"{time.time_ns()}-{writer}-{number}.parquet", content.getvalue())

    def deliver(self, commit: Callable[[pl.DataFrame, str, int], None]) -> None:
        if not self.names():
            return
        with FileLock(self._folder.path / "_delivery.lock"):
            for name in self.names():
                _, writer, number = name.removesuffix(".parquet").split("-")
                commit(pl.read_parquet(self._folder.path / name, glob=False), writer, int(number))
                self._folder.delete([name])

    def names(self) -> list[str]:
        return [name for name in self._folder.names() if name.endswith(".parquet")]
