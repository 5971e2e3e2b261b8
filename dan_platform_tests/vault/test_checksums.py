"""Damage to stored files, and the product's own changes that are no damage."""

import shutil
import time

import polars as pl
import pytest
from deltalake import DeltaTable

from dan_platform.domain.errors import IntegrityError
from dan_platform.extras.custody import verification as probe
from dan_platform.extras.custody.verification import ParquetProbe
from dan_platform.study.receipts import stored_receipts
from dan_platform.vault.keys import Keys
from dan_platform_tests.harness import PIRATE, ROBOT
from dan_platform_tests.vault.studies import problems
from dan_platform_tests.warehouse.rows import expose


def test_an_import_alone_leaves_receipts(dan):
    dan.add_prompts(PIRATE)
    dan.add_questions(1)
    shutil.rmtree(dan.home / "warehouse" / "question_entries")
    dan.tamper("prompt_hashes", recorded_at=pl.col("recorded_at").dt.offset_by("1s"))
    found = problems(dan)
    assert [any(name in problem for problem in found) for name in ("question_entries", "prompt_hashes")] == [True, True]


def test_rows_that_a_killed_run_left_without_a_receipt_cannot_be_changed_unseen(measured):
    assert "calls" not in stored_receipts(measured.vault).commits["table"]
    measured.tamper("calls", input_tokens=pl.col("input_tokens") + 1)
    assert "calls" in "".join(problems(measured))


def test_a_command_without_the_key_takes_no_receipts_and_says_nothing(dan, monkeypatch):
    expose(dan.study, "a")
    with monkeypatch.context() as patch:
        patch.setenv("DAN_VAULT_KEY_FILE", str(dan.folder / "none.key"))
        assert dan("storage", "compact").err == ""
    assert stored_receipts(dan.vault) is None


def test_tidying_is_no_damage_and_leaves_the_vault_closed(dan, monkeypatch):
    monkeypatch.setattr("dan_platform.tables.delta._LOG_RETENTION", "interval 0 seconds")
    dan.add_prompts(PIRATE)
    dan.add_prompts(ROBOT)
    shelf = dan.home / "vault" / "texts" / "prompt"
    with monkeypatch.context() as patch:
        patch.setenv("DAN_VAULT_KEY_FILE", str(dan.folder / "none.key"))
        dan("storage", "compact", "--grace-hours", 0)
    assert [path for path in (dan.home / "vault").rglob("*") if path.stat().st_mode & 0o077] == []
    DeltaTable(shelf).create_checkpoint()
    time.sleep(0.01)
    DeltaTable(shelf).cleanup_metadata()
    assert len(list(shelf.glob("_delta_log/*.json"))) == 1
    assert problems(dan) == []
    dan("storage", "compact")
    assert problems(dan) == []
    for checkpoint in shelf.glob("_delta_log/*.checkpoint.parquet"):
        checkpoint.unlink()
    assert "texts/prompt" in "".join(problems(dan))


def test_a_file_with_no_checksum_that_kills_its_reader_is_damage(dan, monkeypatch):
    for author in ("a", "fatal-author", "b"):
        expose(dan.study, author)
    fatal = next(path for path in dan.home.glob("warehouse/*/*.parquet") if b"fatal-author" in path.read_bytes())
    # Which flipped bit makes Polars abort depends on its release and on the machine's memory.
    polars = "import os, types; polars = types.SimpleNamespace(read_parquet=lambda b: b'fatal-a' in b and os.abort())"
    monkeypatch.setattr(probe, "ParquetProbe", ParquetProbe)  # one of its own
    monkeypatch.setattr(probe, "_READER", probe._READER.replace("import polars", polars))
    assert problems(dan) == [f"table: 1 file changed or missing: training_exposures/{fatal.name}"]


def test_every_flip_in_a_rotated_keyring_is_damage(dan):
    dan("vault", "rotate", key := dan.folder / "new.key")
    path = dan.home / "vault" / "keyring.json"
    sound = path.read_bytes()
    assert b"rotated_on" in sound
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
        with pytest.raises(IntegrityError):
            Keys(dan.home, key)
