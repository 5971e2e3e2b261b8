"""Tidies every table of the warehouse or the vault. It moves sealed bytes only, so it needs no vault key."""

from typing import NamedTuple

from dan_platform.domain.reporting import Reporter
from dan_platform.study.folder import Study
from dan_platform.tables.delta import DeltaStore, PendingRows, tables_among
from dan_platform.tables.folders import Role
from dan_platform.tables.locations import GRACE_HOURS, StudyLocation


class Compacted(NamedTuple):
    files_before: int
    files_after: int
    files_deleted: int


def compact_part(study: Study, role: Role, reporter: Reporter, grace_hours: int = GRACE_HOURS) -> Compacted:
    """Compacts one store, after any erasure, backup, verification or move, which need its files to stay put."""
    with study.lock("storage", reporter):
        part = StudyLocation(study.home, role)
        tables = {*tables_among(part.names()), *(name.rpartition("/")[0] for name in PendingRows(part).names())}
        stores = [DeltaStore(part.child(table)) for table in sorted(tables)]
        before = sum(len(store.files()) for store in stores)
        for store in stores:
            store.compact()
        if role is Role.WAREHOUSE:
            study.catalog.publish(grace_hours)  # before the files that the last catalog names can go
        deleted = sum(store.vacuum(grace_hours) for store in stores)
        return Compacted(before, sum(len(store.files()) for store in stores), deleted)
