import json
import os
import shutil

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

from dan_platform.domain.enums import ErasureCause
from dan_platform.study.references import record_erasure
from dan_platform.vault.access_log import read_log
from dan_platform.vault.keys import seal
from dan_platform_tests.harness import PIRATE
from dan_platform_tests.vault.studies import problems, prompt_id


def live_file(table):
    return table / DeltaTable(table).file_uris()[0].rpartition("/")[2]


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def test_each_kind_of_damage_to_a_table_is_named(measured):
    dan, tables = measured, measured.home / "warehouse"
    healthy = dan("verify", "--json").json
    assert (healthy["problems"], healthy["warnings"]) == ([], [])
    dan.tamper("turn_labels", verdict=pl.lit("refused"))
    dan.tamper("rates", successes=pl.lit(0, pl.Int64))
    live_file(tables / "calls").unlink()
    live_file(tables / "sightings").write_bytes(live_file(tables / "sightings").read_bytes()[:-20])
    shutil.rmtree(tables / "judges")
    max((tables / "plan_entries" / "_delta_log").glob("*.json")).write_text("{")
    max((tables / "clusterings" / "_delta_log").glob("*.json")).unlink()

    found = problems(dan)
    damaged = ("turn_labels", "rates", "calls", "sightings", "judges", "plan_entries", "clusterings")
    assert len(found) == len(damaged)
    for table in damaged:
        assert any(problem.startswith("table: ") and table in problem for problem in found), table
    assert dan("verify", expect=1).out.startswith("Verification failed: 7 problems")


def test_a_run_leaves_receipts_and_removing_them_shows(dan, storage_shortcuts):
    dan.prepare(1)
    dan("run", "v1")
    dan.tamper("calls", output_tokens=pl.lit(1, pl.Int64))
    assert "calls has changed" in "".join(problems(dan))
    (dan.home / "vault" / "receipts.sealed").unlink()
    assert "receipts.sealed was removed" in "".join(problems(dan))


def test_added_rows_show_even_after_a_command_has_written_their_table(dan):
    dan.add_questions(1)
    path = dan.home / "warehouse" / "question_entries"
    row = pl.read_parquet(DeltaTable(path).file_uris())
    for shift, mark in (("1d", pl.col("seal")), ("-1d", pl.lit(None, pl.Int64))):
        write_deltalake(path, row.with_columns(pl.col("recorded_at").dt.offset_by(shift), seal=mark), mode="append")
    dan.add_questions(1, first=90)
    (problem,) = problems(dan)
    assert "question_entries has 2 rows that no command added" in problem


def test_each_kind_of_damage_to_the_vault_is_named(measured):
    dan, shelves, pirate = measured, measured.home / "vault" / "texts", prompt_id(measured, PIRATE)
    replies = pl.read_parquet(DeltaTable(shelves / "reply").file_uris()).unique("text_id")
    swapped, forged, dropped = replies["text_id"][:3]
    sealed = [replies["sealed"][5], seal(dan.vault.keys.ring.ciphers[0], b"Other words", forged)]
    rows = pl.concat([pl.DataFrame({"text_id": [swapped, forged], "sealed": sealed}), replies[3:]])
    write_deltalake(shelves / "reply", rows, mode="overwrite")
    live_file(shelves / "detail").unlink()
    dan.vault.destroy([pirate])
    record_erasure(dan.study, [pirate], ErasureCause.REQUEST)

    found = "\n".join(problems(dan))
    assert f"2 texts changed: {', '.join(sorted([swapped, forged]))}" in found
    assert "texts/detail/part" in found
    assert "lacks 1 text" in found
    assert dropped in found
    assert f"erasures lists what the log does not: {pirate}" in found


def test_a_damaged_keyring_fails_and_a_wrong_key_is_bad_input(dan, monkeypatch):
    keyring = dan.home / "vault" / "keyring.json"
    with monkeypatch.context() as patch:
        (dan.folder / "other.key").write_text(os.urandom(32).hex())
        patch.setenv("DAN_VAULT_KEY_FILE", str(dan.folder / "other.key"))
        assert "does not open this study's vault" in dan("verify", expect=2).error
        patch.setenv("DAN_VAULT_KEY_FILE", str(dan.folder / "none.key"))
        assert "none.key cannot be read" in dan("verify", expect=2).error
    flip(keyring, 30)
    assert problems(dan) == [f"vault: {keyring} is damaged"]
    keyring.unlink()
    assert problems(dan) == ["vault: keyring.json is missing"]


def test_loose_permissions_draw_a_warning(measured):
    inside = [path for path in (measured.home / "vault").rglob("*") if path.stat().st_mode & 0o077]
    assert inside == []
    (measured.folder / "vault.key").chmod(0o644)
    assert "vault.key is open to other users" in measured("verify").err


def rewritten(change):
    def damage(vault):
        log = vault / "access.log"
        log.write_text("".join(change(log.read_text().splitlines(keepends=True))))

    return damage


def cut_with_head(vault):
    rewritten(lambda lines: lines[:2])(vault)
    (vault / "access.head").unlink()


def cut_with_a_forged_head(vault):
    rewritten(lambda lines: lines[:2])(vault)
    head, last = json.loads((vault / "access.head").read_text()), (vault / "access.log").read_text().splitlines()[1]
    (vault / "access.head").write_text(json.dumps(head | {"entries": 2, "mac": json.loads(last)["mac"]}))


@pytest.mark.parametrize(
    "damage",
    [
        rewritten(lambda lines: [line.replace("read 1", "read 9") for line in lines]),
        rewritten(lambda lines: lines[1:]),
        rewritten(lambda lines: [lines[0], *lines[2:]]),
        rewritten(lambda lines: [lines[1], lines[0], *lines[2:]]),
        rewritten(lambda lines: [*lines, lines[1]]),
        rewritten(lambda lines: [*lines, "Nobody read anything\n"]),
        rewritten(lambda lines: [*lines, '{"at": "2026-01-01", "who": "ana", "ids": ["p_1"]}\n']),
        rewritten(lambda lines: [*lines, '{"at": "2026-01-01", "who": "ana", "count": 1} {"at\n']),
        rewritten(lambda lines: lines[:-1]),
        rewritten(lambda lines: [*lines[:-1], lines[-1][:50]]),
        lambda vault: (vault / "access.log").unlink(),
        cut_with_head,
        cut_with_a_forged_head,
    ],
)
def test_damage_to_the_log_shows_and_later_reads_do_not_hide_it(dan, damage):
    vault = dan.vault
    for number in range(4):
        vault.log.record(["p_1"], f"read {number}")
    assert read_log(vault.keys).problems == []
    damage(dan.home / "vault")
    assert "cannot be trusted" in dan("vault", "log", expect=1).error
    vault.log.record(["p_1"], "afterwards")
    assert read_log(vault.keys).problems


def test_a_changed_list_of_ids_and_a_log_rolled_back_past_an_anchor_show(dan):
    vault = dan.home / "vault"
    dan.vault.log.record([f"p_{number}" for number in range(30)], "a long read")
    earlier = {name: (vault / name).read_bytes() for name in ("access.log", "access.head")}
    anchor = dan("verify", "--json").json["anchor"]
    assert problems(dan, "--anchor", anchor) == []
    for name, content in earlier.items():
        (vault / name).write_bytes(content)
    flip(next((vault / "access_ids").iterdir()), 3)
    changed, rolled_back = problems(dan, "--anchor", anchor)
    assert changed.startswith("log: access_ids/")
    assert "rolled back" in rolled_back
    dan("verify", "--anchor", "yesterday", expect=2)
