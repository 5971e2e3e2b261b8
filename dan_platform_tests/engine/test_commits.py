"""A run commits every second for hours."""

import asyncio
import os
from pathlib import Path

import polars as pl
import pytest
from deltalake.exceptions import DeltaError

from dan_platform.engine import Journal
from dan_platform.tables.delta import DeltaStore
from dan_platform.vault.store import TextKind


def test_many_commits_leave_few_files_and_little_waste(tmp_path, monkeypatch):
    monkeypatch.setattr("dan_platform.tables.delta._LOG_RETENTION", "interval 0 seconds")
    store, reader = DeltaStore(tmp_path), DeltaStore(tmp_path)
    for number in range(150):
        store.append(pl.DataFrame({"number": [number], "sealed": [os.urandom(20_000)]}))
        if number == 0:
            reader.files()
    assert len(list(tmp_path.glob("_delta_log/*.json"))) < 100
    live = reader.files()
    assert sorted(pl.read_parquet(live)["number"]) == list(range(150))
    assert len(live) <= 41
    on_disk = sum(file.stat().st_size for file in tmp_path.glob("*.parquet"))
    assert on_disk < 2.5 * sum(Path(file).stat().st_size for file in live)


def test_a_failed_compaction_does_not_fail_the_commit(tmp_path, monkeypatch):
    def fail(store):
        raise DeltaError

    monkeypatch.setattr(DeltaStore, "_compact", fail)
    DeltaStore(tmp_path).append(pl.DataFrame({"number": [1]}))
    assert pl.read_parquet(DeltaStore(tmp_path).files()).height == 1


def test_a_row_that_cannot_be_made_loses_no_other():
    stored = []
    journal = Journal(None, TextKind.REPLY, stored.extend)
    for make in (lambda: {"turn": 0}, lambda: {"turn": 1 / 0}, lambda: {"turn": 2}):
        journal.add_made_by(make)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(journal.commit())
    assert stored == [{"turn": 0}, {"turn": 2}]
