import base64
import hashlib
import hmac
import json
import os
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from dan_platform.domain.partition import today
from dan_platform.vault.access_log import current_user, read_log
from dan_platform.vault.keys import open_keyring, seal
from dan_platform_tests.harness import PIRATE
from dan_platform_tests.vault.studies import prompt_id

pytestmark = pytest.mark.usefixtures("storage_shortcuts")


def test_the_log_is_filtered_by_id_person_reason_and_time(measured):
    dan, pirate = measured, prompt_id(measured, PIRATE)
    dan("reveal", pirate, "--reason", "For the \x1b[2J Report")

    def reasons(*options):
        return [entry["reason"] for entry in dan("vault", "log", "--json", *options).json]

    (entry,) = dan("vault", "log", "--reason", "the \x1b[2j report", "--json").json
    assert (entry["who"], entry["ids"], entry["action"]) == (current_user(), [pirate], "read")
    assert "send trials to v1" in reasons("--id", pirate)  # its ids are in a file
    assert "judge replies" in set(reasons()) - set(reasons("--id", pirate))
    assert reasons("--since", entry["at"]) == reasons("--last", 1) == [entry["reason"]]
    assert reasons("--who", "nobody else") == reasons("--before", today().replace(year=2020)) == []
    assert "\x1b" not in dan("vault", "log").out
    dan("vault", "log", "--since", "last week", expect=2)


def test_a_log_without_numbers_or_a_head_verifies_and_goes_on(dan):
    keys, vault = os.urandom(96), dan.home / "vault"
    cipher = AESGCM(hashlib.sha256((dan.folder / "vault.key").read_bytes().strip()).digest())
    sealed = base64.b64encode(seal(cipher, keys, "keyring.json")).decode()
    (vault / "keyring.json").write_text(json.dumps({"sealed_keys": sealed}))
    mac, lines = "", []
    for reason in ("first", "second"):
        entry = {"at": "2026-01-01T00:00:00+00:00", "who": "ana", "reason": reason, "count": 1, "ids": ["p_1"]}
        mac = hmac.new(keys[64:], (mac + json.dumps(entry)).encode(), "sha256").hexdigest()
        lines += [json.dumps(entry | {"mac": mac}), '{"at": "20']
    (vault / "access.log").write_text("\n".join(lines))

    assert read_log(dan.vault.keys).problems == []
    assert dan.vault.log.record(["p_1"], "third").entries == 3
    log = read_log(dan.vault.keys)
    assert (log.problems, log.torn_lines, [entry.n for entry in log.entries]) == ([], 2, [1, 2, 3])
    assert open_keyring(dan.home).id_key == keys[32:64]


def test_a_kill_between_an_entry_and_the_head_is_no_damage(dan):
    head = dan.home / "vault" / "access.head"
    dan.vault.log.record([], "first")
    before = head.read_bytes()
    dan.vault.log.record([], "second")
    head.write_bytes(before)
    assert read_log(dan.vault.keys).problems == []
    assert dan.vault.log.record([], "third").entries == 3
    assert read_log(dan.vault.keys).problems == []


@pytest.fixture
def bucket_name(dan, s3):
    name = f"b{secrets.token_hex(4)}"
    dan.vault.log.record([], "in a folder")
    dan("storage", "move", "vault", s3.bucket(name))
    return name


def test_in_a_bucket_the_chain_holds_several_writers_and_shows_a_cut(dan, s3, bucket_name):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: dan.vault.log.record([], f"reader {number}"), range(6)))
    log = read_log(dan.vault.keys)
    assert (log.problems, [entry.n for entry in log.entries]) == ([], list(range(1, 8)))
    s3.client.delete_object(Bucket=bucket_name, Key="access_log/000000000007.json")
    assert read_log(dan.vault.keys).problems == ["entry 7 was written, and is gone; the log ends at 6"]


def test_a_bucket_that_only_reads_gives_no_text(measured, s3, monkeypatch):
    name = f"b{secrets.token_hex(4)}"
    measured("storage", "move", "vault", s3.bucket(name))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"read.{name}")
    result = measured("reveal", "C1", "--reason", "a test", expect=4)
    assert result.out == ""
    assert "no text was read" in result.error
