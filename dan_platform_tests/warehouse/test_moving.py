import json
import shutil
import socket
import subprocess
import sys
import threading

import polars as pl
import pytest

from dan_platform.domain.errors import DanError
from dan_platform.extras.custody import moving
from dan_platform.extras.custody.compacting import compact_part
from dan_platform.extras.custody.moving import custody_lock
from dan_platform.tables import delta
from dan_platform.tables.buckets import Bucket
from dan_platform.tables.delta import PendingRows
from dan_platform.tables.folders import Folder, Role
from dan_platform_tests.harness import PIRATE, Reports
from dan_platform_tests.s3 import SECRET
from dan_platform_tests.warehouse.rows import AUTHORS, expose


def stamp(dan):
    return json.loads((dan.home / "study.json").read_text())


def give_keys(monkeypatch, role, key):
    monkeypatch.setenv(f"DAN_{role}_ACCESS_KEY_ID", key)
    monkeypatch.setenv(f"DAN_{role}_SECRET_ACCESS_KEY", SECRET)


@pytest.fixture
def dan(dan):
    expose(dan.study, "a")
    return dan


def test_there_and_back_with_a_writer_that_stays_open(dan, bucket):
    writer, original, expected = dan.study, stamp(dan), ["a"]
    for place in (f"{bucket}/w", dan.folder / "it's *é", dan.home / "warehouse"):
        dan("storage", "move", "warehouse", place)
        expected.append(f"b{len(expected)}")
        expose(writer, expected[-1])
        assert dan.values(AUTHORS) == expected
        assert dan("storage", "--json").json["warehouse"]["place"] == str(place)
        # A release that knows no places refuses any format above 1.
        assert stamp(dan)["format"] == (1 if place == dan.home / "warehouse" else 2)
    assert (stamp(dan), bucket.names(), (dan.folder / "it's *é").exists()) == (original, [], False)


def test_a_copy_neither_writes_to_nor_deletes_a_store_that_was_moved_out(dan):
    store, copy = dan.folder / "restricted", dan.folder / "copy"
    dan("storage", "move", "vault", store)
    before, prompts = Folder(store).entries(), dan.write_csv("more.csv", [{"prompt": PIRATE}])
    shutil.copytree(dan.home, copy)
    assert "is a copy of" in dan("import", "prompts", prompts, "--home", copy, expect=2).error
    assert "left as it is" in dan("storage", "move", "vault", copy / "vault", "--home", copy).err
    dan("import", "prompts", prompts, "--home", copy)
    assert Folder(store).entries() == before

    # A folder that went to another disk has a new inode too. One that was renamed is still known as the owner.
    other_disk = shutil.copytree(dan.home, dan.folder / "other disk")
    renamed = dan.home.rename(dan.folder / "renamed")
    dan("import", "prompts", prompts, "--home", other_disk)
    dan("storage", "move", "vault", renamed / "vault", "--home", renamed)
    assert not store.exists()


def test_dropped_files_are_plain_text_and_so_stay_where_they_are(dan, bucket):
    dropped = dan.home / "vault" / "drop" / "prompts" / "a.csv"
    dropped.parent.mkdir(parents=True)
    dropped.write_text(PIRATE)
    dan("storage", "move", "vault", bucket)
    assert bucket.names()
    assert not any(PIRATE.encode() in bucket.read(name) for name in bucket.names())
    dan("storage", "move", "vault", dan.home / "vault")
    assert dropped.read_text() == PIRATE


def test_a_compaction_waits_for_whoever_needs_the_files(dan):
    expose(dan.study, "b")
    reports = Reports()
    compaction = threading.Thread(target=compact_part, args=[dan.study, Role.WAREHOUSE, reports])
    with custody_lock(dan.study, Reports()):
        compaction.start()
        while compaction.is_alive() and not reports.notes:
            compaction.join(0.01)
        assert len(dan.study.warehouse.local_files("training_exposures")) == 2
    compaction.join()
    assert len(dan.study.warehouse.local_files("training_exposures")) == 1


def test_nothing_moves_while_a_run_has_the_study(dan, monkeypatch):
    monkeypatch.setattr("dan_platform.tables.locks._SECONDS_FOR_A_MOVE_TO_WAIT", 0.1)
    holding = "with stores_held(Path(sys.argv[1])): print(flush=True); input()"
    script = f"import sys; from pathlib import Path; from dan_platform.tables.locks import stores_held\n{holding}"
    with subprocess.Popen([sys.executable, "-c", script, dan.home], stdin=-1, stdout=-1) as run:
        run.stdout.readline()
        dan("storage", "move", "warehouse", dan.folder / "new", expect=4)
        assert not (dan.folder / "new").exists()
        run.communicate(b"\n")
    dan("storage", "move", "warehouse", dan.folder / "new")
    assert dan.values(AUTHORS) == ["a"]


@pytest.mark.parametrize("step", ["_claim", "_require_same_tables", "_clear"])
@pytest.mark.parametrize("then", ["new", "other"])
def test_a_move_cut_short_loses_nothing_and_leaves_no_copy(dan, monkeypatch, step, then):
    def cut(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(moving, step, cut)
        dan("storage", "move", "warehouse", dan.folder / "new", expect=4)
    expose(dan.study, "b")
    assert "unfinished" in dan("storage").err
    dan("storage", "move", "warehouse", dan.folder / then)
    assert (dan.values(AUTHORS), dan("storage").err) == (["a", "b"], "")
    assert {path.parent.parent for path in dan.folder.rglob("*.parquet")} == {dan.folder / then}


def test_a_bad_copy_is_never_switched_to(dan, monkeypatch):
    write = Folder.write
    monkeypatch.setattr(Folder, "write", lambda self, name, content: write(self, name, content[:-1]))
    assert "differs" in dan("storage", "move", "warehouse", dan.folder / "new", expect=1).error
    assert (dan.values(AUTHORS), stamp(dan)["format"]) == (["a"], 1)


def test_unfit_places_are_refused(dan, s3, bucket, monkeypatch):
    bucket.write("full/file", b"someone's")
    for place, cause in {
        f"{bucket}/full": "not empty",
        f"{bucket}/a/../b": "no bucket's address",
        "gs://other/kind": "no bucket's address",
        "s3://never-made": "has no bucket",
        dan.home / "vault" / "inside": "overlaps the vault",
        dan.home / "locks": "overlaps the study",
        dan.folder / "a[1]": "Delta Lake",
    }.items():
        assert cause in dan("storage", "move", "warehouse", place, expect=2).error
    with_keys = s3.url.replace("//", "//me:word@")
    assert "word" not in dan("storage", "move", "warehouse", bucket, "--endpoint", with_keys, expect=2).error
    monkeypatch.setattr(Bucket, "create", lambda self, name, content: self.write(name, content) or True)
    assert "conditional writes" in dan("storage", "move", "warehouse", f"{bucket}/w", expect=2).error
    assert (dan.values(AUTHORS), bucket.read("full/file")) == (["a"], b"someone's")


def test_a_warehouse_out_of_reach_never_reads_as_empty(dan, s3, bucket, monkeypatch):
    dan("storage", "move", "warehouse", bucket)
    reader = dan.study
    assert reader.warehouse.snapshot().value(AUTHORS) == "a"

    def assert_refused(cause, code):
        for table in ("training_exposures", "calls"):
            assert cause in dan("sql", f"from facts.{table}", expect=code).error
        with pytest.raises(DanError, match=cause):
            reader.warehouse.snapshot()

    with monkeypatch.context() as patched:
        give_keys(patched, "WAREHOUSE", "only.another")
        assert_refused("DAN_WAREHOUSE_ACCESS_KEY_ID may not", 2)
        give_keys(patched, "WAREHOUSE", f"read.{bucket.name}")
        assert dan.values(AUTHORS) == ["a"]
        with pytest.raises(DanError, match="may not write"):
            expose(dan.study, "b")
    with monkeypatch.context() as patched:
        patched.delenv("AWS_ACCESS_KEY_ID")
        assert_refused("no keys", 2)

    sound = (dan.home / "study.json").read_text()
    with socket.socket() as deaf, monkeypatch.context() as patched:
        deaf.bind(("127.0.0.1", 0))
        patched.setattr("dan_platform.tables.buckets._ATTEMPTS", 1)
        (dan.home / "study.json").write_text(sound.replace(s3.url, f"http://127.0.0.1:{deaf.getsockname()[1]}"))
        assert_refused("cannot be reached", 4)
    (dan.home / "study.json").write_text(sound)

    assert reader.warehouse.snapshot().value(AUTHORS) == "a"
    dan("storage", "move", "warehouse", dan.folder / "new")
    (dan.home / "study.json").write_text(sound)  # an outdated one
    assert_refused("is not at", 2)


@pytest.mark.parametrize("arrives", [False, True])
def test_rows_outlast_an_outage_and_are_stored_once(dan, bucket, monkeypatch, arrives):
    dan("storage", "move", "warehouse", bucket)
    writer, write = dan.study, delta.write_deltalake

    def unanswered(*arguments, **options):
        if arrives:
            write(*arguments, **options)
        raise OSError("Error performing PUT")

    with monkeypatch.context() as patched:
        patched.setattr(delta, "write_deltalake", unanswered)
        expose(writer, "b")
        expose(writer, "c")
        assert "to the warehouse still wait" in dan("storage").err
    assert dan.values(AUTHORS) == ["a", "b", "c"]
    expose(writer, "d")
    give_keys(monkeypatch, "WAREHOUSE", "lapsed")
    expose(writer, "e")
    give_keys(monkeypatch, "WAREHOUSE", f"only.{bucket.name}")
    assert (dan.values(AUTHORS), dan("storage").err) == (["a", "b", "c", "d", "e"], "")


@pytest.mark.parametrize("role", Role)
def test_keys_that_lapse_cost_no_rows_of_a_table_not_yet_written(dan, bucket, monkeypatch, role):
    dan("storage", "move", role, bucket)
    study, vault, rows = dan.study, dan.vault, pl.DataFrame({"number": [1]})
    if role is Role.VAULT:
        part = vault.keys.place
        vault.log.record([], "a test")  # all that a run writes there before it pays
    else:
        part = study._warehouse_place
        expose(study, "b")
    with monkeypatch.context() as patched:
        give_keys(patched, role.upper(), "lapsed")
        delta.DeltaStore(part.child("new")).append(rows)
        assert len(PendingRows(part).names()) == 1
    assert pl.concat(delta.DeltaStore(part.child("new")).batches()).equals(rows)


def test_an_analyst_gets_the_warehouse_without_the_vault(dan, s3, bucket, monkeypatch):
    dan.add_prompts(PIRATE)
    texts = s3.bucket(f"{bucket.name}-texts")
    give_keys(monkeypatch, "WAREHOUSE", f"only.{bucket.name}")
    give_keys(monkeypatch, "VAULT", f"only.{bucket.name}-texts")
    dan("storage", "move", "warehouse", bucket)
    dan("storage", "move", "vault", texts)
    (prompt_id,) = dan.values("select prompt_id from prompts")
    assert dan("reveal", prompt_id, "--reason", "a test").out == PIRATE + "\n"
    assert not (dan.home / "vault").exists()

    (desk := dan.folder / "desk").mkdir()
    shutil.copy(dan.home / "study.json", desk)
    monkeypatch.setenv("DAN_HOME", str(desk))
    monkeypatch.delenv("DAN_VAULT_ACCESS_KEY_ID")
    monkeypatch.delenv("DAN_WAREHOUSE_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"read.{bucket.name}")
    assert dan.values("select prompt_id from prompts") == [prompt_id]
    assert "may not read the vault" in dan("reveal", prompt_id, "--reason", "a test", expect=2).error
    assert "may not read the vault" in dan("storage").err
