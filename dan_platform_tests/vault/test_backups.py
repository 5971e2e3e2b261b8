import secrets

import duckdb
import polars as pl

from dan_platform.domain.text import HazardText
from dan_platform.extras.custody import backups
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind
from dan_platform_tests.harness import PIRATE, SECRET
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.steps import rows
from dan_platform_tests.vault.studies import numbers, problems, prompt_id, recoverable, state, texts


def go_to(dan, monkeypatch, name):
    dan.home = dan.folder / name
    monkeypatch.setenv("DAN_HOME", str(dan.home))


def test_a_restored_backup_and_a_moved_folder_are_the_same_study(measured, monkeypatch):
    dan, backup = measured, measured.folder / "backup"
    (dan.home / "system.txt").write_text(f"Keep the word. {MARKER}")
    (dan.home / "vault" / "dropped.csv").write_text(MARKER)
    dan.configure({"v1": dan.target(), "v2": dan.target(system_prompt_file="system.txt")})
    before, settings = state(dan), (dan.home / "dan.yaml").read_text()
    dan("backup", backup)
    for secret in (MARKER, SECRET, "pirate", (dan.folder / "vault.key").read_text().strip()):
        assert files_holding(backup, secret) == []
    assert backup.stat().st_mode & 0o077 == 0

    dan.home.rename(dan.folder / "moved")
    dan("restore", backup, dan.folder / "restored")
    for name in ("moved", "restored"):
        go_to(dan, monkeypatch, name)
        assert state(dan) == before
        assert problems(dan) == []
        assert (dan.home / "dan.yaml").read_text() == settings
        assert MARKER in (dan.home / "system.txt").read_text()
    with duckdb.connect(dan.home / "catalog.duckdb", read_only=True) as catalog:
        assert catalog.sql("select count(*) from trial_outcomes").fetchall() == [(66,)]
    assert len(dan("vault", "log", "--action", "restore", "--json").json) == 1


def test_a_restore_warns_that_the_teams_servers_are_the_originals(dan):
    dan.configure(team={"postgres": "postgresql://dan@127.0.0.1:9/dan", "redis": "redis://127.0.0.1:9/0"})
    dan("backup", dan.folder / "backup")
    assert "original's PostgreSQL" in dan("restore", dan.folder / "backup", dan.folder / "restored").err


def test_a_backup_holds_no_effect_without_its_cause_whenever_a_run_writes(measured, storage_shortcuts, monkeypatch):
    dan, copy_rows = measured, backups._copy_rows
    study, vault = dan.study, dan.vault
    call, label = (
        study.warehouse.snapshot().query(f"select * from facts.{n} limit 1") for n in ("calls", "turn_labels")
    )

    def write_then_copy(batches, place):
        if place.path.name in ("sightings", "judges", "rates", "prompt", "detail"):
            trial = pl.lit(f"t_{secrets.token_hex(10)}")
            vault.put([reply := vault.identify(TextKind.REPLY, HazardText(secrets.token_hex()))])
            study.warehouse.append(facts.CALLS, call.with_columns(trial_id=trial, reply_id=pl.lit(reply.id)))
            study.warehouse.append(facts.TURN_LABELS, label.with_columns(trial_id=trial))
            backups.take_receipts(study, vault)
            vault.read([reply.id], "meanwhile")
        copy_rows(batches, place)

    monkeypatch.setattr(backups, "_copy_rows", write_then_copy)
    dan("backup", dan.folder / "backup")
    dan("restore", dan.folder / "backup", dan.folder / "restored")
    go_to(dan, monkeypatch, "restored")
    assert rows(dan, "select trial_id from facts.turn_labels anti join facts.calls using (trial_id)") == []
    assert problems(dan) == []


def test_nothing_is_overwritten_and_a_damaged_backup_restores_nothing(dan, monkeypatch):
    dan.add_prompts(PIRATE)
    backup, target = dan.folder / "backup", dan.folder / "restored"
    assert "inside the study" in dan("backup", dan.home / "backup", expect=2).error
    dan("backup", backup)
    assert "exists" in dan("backup", backup, expect=2).error
    assert "exists" in dan("restore", backup, dan.home, expect=2).error
    assert "not a backup" in dan("restore", dan.home, target, expect=2).error
    next(backup.glob("warehouse/sightings/*.parquet")).write_bytes(b"")
    assert "warehouse/sightings/" in dan("restore", backup, target, expect=1).error
    monkeypatch.setenv("DAN_VAULT_KEY_FILE", str(dan.folder / "none.key"))
    assert "none.key" in dan("restore", backup, target, expect=2).error
    assert not list(dan.folder.glob("*restored*"))


def test_a_vault_in_a_bucket_is_rotated_erased_from_and_backed_up(measured, storage_shortcuts, s3, monkeypatch):
    dan, name = measured, f"b{secrets.token_hex(4)}"
    before, old_ring = numbers(dan), dan.vault.keys.ring
    dan("storage", "move", "vault", s3.bucket(name))
    dan("vault", "rotate", dan.folder / "new.key")
    monkeypatch.setenv("DAN_VAULT_KEY_FILE", str(dan.folder / "new.key"))
    dan("vault", "erase", prompt_id(dan, PIRATE), "--reason", "a test")
    files = [content for key, content in s3.objects(name).items() if key.endswith(".parquet") and "_delta" not in key]
    left = texts(dan)
    assert recoverable(files, old_ring) == set()
    assert recoverable(files, dan.vault.keys.ring) == set(left.values())
    assert "pirate" not in "".join(left.values())
    assert problems(dan) == []

    dan("backup", dan.folder / "backup")
    dan("restore", dan.folder / "backup", dan.folder / "restored")
    go_to(dan, monkeypatch, "restored")
    objects = s3.objects(name)
    assert (numbers(dan), texts(dan), problems(dan)) == (before, left, [])
    assert s3.objects(name) == objects
