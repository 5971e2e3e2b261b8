import os
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from dan_platform.domain.errors import InputError
from dan_platform.tables.delta import DeltaStore
from dan_platform_tests.s3 import ANY_BUCKET, SECRET, TOKEN


def rows(*ids):
    return pl.DataFrame({"text_id": ids, "sealed": [os.urandom(32) for _ in ids]})


def ids_in(place):
    return sorted(text_id for batch in DeltaStore(place).batches(["text_id"]) for text_id in batch["text_id"])


def holds(place, sealed):
    return any(sealed in place.read(name) for name in place.names())


def test_small_objects(place):
    assert (place.read("a"), place.names()) == (None, [])
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda n: place.create("log/1", bytes([n])), range(4)))
    assert sum(made) == 1
    assert place.child("log").read("1") == bytes([made.index(True)])
    place.write("log/2", b"old")
    place.write("log/2", b"new")
    place.write("logs", b"")
    assert (place.read("log/2"), place.names()) == (b"new", ["log/1", "log/2", "logs"])
    assert place.child("log").names(after="1") == ["2"]
    place.delete(["log/1", "never"])
    assert place.names() == ["log/2", "logs"]


def test_deleted_and_rewritten_rows_are_gone_after_a_purge(place):
    store, first = DeltaStore(place), rows("a", "b", "c")
    store.append(first)
    store.append(rows("a", "d"))
    assert store.delete(pl.DataFrame({"text_id": ["a", "unknown"]})) == 2
    store._table.create_checkpoint()
    assert holds(place, first["sealed"][0])
    DeltaStore(place).purge()
    assert (ids_in(place), holds(place, first["sealed"][0])) == (["b", "c", "d"], False)

    store.rewrite(lambda batch: rows(*batch["text_id"]))
    store.purge()
    assert (ids_in(place), holds(place, first["sealed"][1])) == (["b", "c", "d"], False)


def test_a_rewrite_that_fails_changes_nothing(place):
    def refuse(batch):
        raise InputError("cause", "remedy")

    DeltaStore(place).append(rows("a"))
    with pytest.raises(InputError):
        DeltaStore(place).rewrite(refuse)
    assert ids_in(place) == ["a"]


def test_a_rewrite_in_a_bucket_keeps_rows_that_arrive_meanwhile(bucket):
    late = [rows("b")]

    def change(batch):
        if late:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(DeltaStore(bucket).append, late.pop()).result()
        return batch.with_columns(pl.col("text_id").str.to_uppercase())

    DeltaStore(bucket).append(rows("a"))
    DeltaStore(bucket).rewrite(change)
    assert ids_in(bucket) == ["A", "b"]


def test_writers_that_race_in_a_bucket_store_each_row_once(bucket, monkeypatch):
    monkeypatch.setattr("dan_platform.tables.delta._MOST_SMALL_FILES", 4)

    def write(writer):
        store = DeltaStore(bucket)
        for number in range(4):
            store.append(rows(f"{writer}{number}"))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "abc"))
    assert ids_in(bucket) == [f"{writer}{number}" for writer in "abc" for number in range(4)]


def test_a_vacuum_goes_by_when_a_file_was_replaced_and_not_by_its_age(tmp_path, monkeypatch):
    monkeypatch.setattr("dan_platform.tables.delta._LOG_RETENTION", "interval 0 seconds")
    store, long_ago = DeltaStore(tmp_path), time.time() - 30 * 24 * 3600
    store.append(rows("a"))
    store.append(rows("b"))
    (tmp_path / "part-never-committed.parquet").touch()
    for file in tmp_path.glob("*.parquet"):
        os.utime(file, (long_ago, long_ago))
    store.compact()
    for text_id in "cd":  # the log then no longer holds the compaction's own entry
        store.append(rows(text_id))
        store._table.create_checkpoint()
        store._table.cleanup_metadata()
    assert len(list(tmp_path.glob("_delta_log/*.json"))) == 1
    assert (DeltaStore(tmp_path).vacuum(), DeltaStore(tmp_path).purge(), ids_in(tmp_path)) == (1, 2, list("abcd"))


def test_a_long_run_vacuums_by_itself(tmp_path, monkeypatch):
    for name, value in {"_MOST_SMALL_FILES": 2, "GRACE_HOURS": 0}.items():
        monkeypatch.setattr(f"dan_platform.tables.delta.{name}", value)
    store = DeltaStore(tmp_path)
    for text_id in "abc":
        store.append(rows(text_id))
    assert len(list(tmp_path.glob("*.parquet"))) == len(store.files()) < 3


def test_a_purge_spares_another_writers_upload(bucket):
    DeltaStore(bucket).append(rows("a"))
    bucket.write("part-about-to-be-committed.parquet", b"")
    assert DeltaStore(bucket).purge() == 0


def test_an_endpoint_in_the_environment_does_not_divert_a_table(s3, bucket, monkeypatch):
    s3.bucket("elsewhere")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{s3.url}/elsewhere")
    DeltaStore(bucket).append(rows("a"))
    assert (ids_in(bucket), s3.objects("elsewhere")) == (["a"], {})


@pytest.mark.parametrize("token", ["", TOKEN])
def test_a_stores_own_keys_go_without_the_token_of_other_keys(bucket, monkeypatch, token):
    for name, value in {"ACCESS_KEY_ID": ANY_BUCKET, "SECRET_ACCESS_KEY": SECRET, "SESSION_TOKEN": token}.items():
        monkeypatch.setenv(f"DAN_WAREHOUSE_{name}", value)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-other-keys")
    DeltaStore(bucket).append(rows("a"))
    assert ids_in(bucket) == ["a"]


def test_the_keys_are_blamed_only_for_their_own_faults(bucket, monkeypatch):
    monkeypatch.setattr("dan_platform.tables.buckets._add_md5", lambda **_: None)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"only.{bucket.name}")  # so that a new client is made
    with pytest.raises(InputError, match=r"refused a request to delete from the warehouse .*MissingContentMD5"):
        bucket.delete(["a"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", "lapsed")
    with pytest.raises(InputError, match=r"the keys in AWS_ACCESS_KEY_ID may not read .*InvalidToken"):
        bucket.read("a")
