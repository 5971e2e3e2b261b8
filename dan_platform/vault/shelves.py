"""Sealed texts by id, in one Delta table. Nothing here has a key."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dan_platform.domain.errors import IntegrityError
from dan_platform.tables.delta import DeltaStore
from dan_platform.tables.folders import Location

SCHEMA = pl.Schema({"text_id": pl.String(), "sealed": pl.Binary()})


class Shelf:
    def __init__(self, place: Location) -> None:
        self.place = place
        self.table = DeltaStore(place)
        self._id_hashes: dict[str, NDArray[np.uint64]] = {}

    def add(self, ids: Sequence[str], sealed: Sequence[bytes]) -> None:
        self.table.append(pl.DataFrame([ids, sealed], schema=SCHEMA, orient="col"))

    def rows(self, ids: Sequence[str] | None = None, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """A file at a time. An id may come more than once."""
        wanted = None if ids is None else pl.DataFrame({"text_id": pl.Series(ids, dtype=pl.String)})
        hashes = None if wanted is None else wanted["text_id"].hash().sort().to_numpy()
        waiting, done = self.table.files(), set()
        while waiting:
            file = waiting.pop(0)
            try:
                rows = self.table.read_file(file, columns) if hashes is None or self._may_hold(file, hashes) else None
            except (OSError, IntegrityError, pl.exceptions.PolarsError):
                # An erasure or a rotation destroys the files that it replaces.
                if file in (current := self.table.files()):
                    raise IntegrityError(f"{file} is missing or damaged", "run dan verify") from None
                waiting = [each for each in current if each not in done]
                continue
            done.add(file)
            if rows is not None:
                yield rows if wanted is None else rows.join(wanted, on="text_id", how="semi")

    def ids(self, among: Sequence[str] | None = None) -> set[str]:
        return {text_id for rows in self.rows(among, ["text_id"]) for text_id in rows["text_id"]}

    def remove(self, ids: Sequence[str]) -> None:
        """Delta finds the rows by what its log says of each file, so it would miss those in a swapped one."""
        if not self.table.misfits():
            self.table.delete(pl.DataFrame({"text_id": ids}))
        if self.ids(ids):
            cause = f"the files in {self.place} are not those that its log describes, so text is still there"
            raise IntegrityError(cause, "run dan verify, mend what it names, and repeat the command")

    def purge(self) -> None:
        """Destroy the files that a compaction, an erasure or a rotation replaced."""
        if self.place.names():
            self.table.purge()

    def _may_hold(self, file: str, hashes: NDArray[np.uint64]) -> bool:
        # Files never change, so a stage that reads a million replies in batches opens few of them for each.
        if file not in self._id_hashes:
            self._id_hashes[file] = self.table.read_file(file, ["text_id"])["text_id"].hash().sort().to_numpy()
        known = self._id_hashes[file]
        return bool(known.size and (known.take(known.searchsorted(hashes), mode="clip") == hashes).any())
