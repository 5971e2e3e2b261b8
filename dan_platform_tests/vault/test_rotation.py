import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.tables.delta import DeltaStore
from dan_platform.tables.folders import Folder
from dan_platform.vault import access_log, rotation
from dan_platform.vault.access_log import AccessLog, read_log
from dan_platform.vault.keys import open_keyring
from dan_platform.vault.store import TextKind, Vault
from dan_platform_tests.vault.studies import problems, recoverable, state, vault_files

pytestmark = pytest.mark.usefixtures("storage_shortcuts")

KILLED_MIDWAY = """
import os, signal, sys
from pathlib import Path
from dan_platform.vault import rotation
from dan_platform.tables.delta import DeltaStore
DeltaStore.purge = lambda _: os.kill(os.getpid(), signal.SIGKILL)
rotation.rotate_key(*map(Path, sys.argv[1:]))
"""


def test_a_study_is_the_same_after_a_rotation_is_killed_and_after_it_is_finished(measured, monkeypatch):
    dan, new_key = measured, measured.folder / "keys" / "new.key"
    before, old_ring, old_key = state(dan), open_keyring(dan.home), (dan.folder / "vault.key").read_bytes()
    assert recoverable(vault_files(dan), old_ring) == set(before[1].values())

    killed = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, dan.home, new_key], check=False, timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert "the key that the study was rotated to on" in dan("reveal", "C1", "--reason", "x", expect=2).error
    assert ((dan.folder / "vault.key").read_bytes(), new_key.stat().st_mode & 0o777) == (old_key, 0o600)
    monkeypatch.setenv("DAN_VAULT_KEY_FILE", str(new_key))
    assert state(dan) == before
    assert "rotation is unfinished" in dan("verify").err

    left = [text_id for text_id in before[1] if not text_id.startswith("p_")]
    assert dan("vault", "rotate", new_key, "--json").json["texts"] == len(left)
    assert state(dan) == before
    assert problems(dan) == []
    assert recoverable(vault_files(dan), old_ring) == set()


class Killed(BaseException):
    """Nothing on the way out catches it, so the files are as a kill would leave them."""


def test_a_rotation_survives_a_kill_after_each_write(dan, monkeypatch):
    vault, old_key = dan.vault, dan.folder / "vault.key"
    stored = [vault.identify(kind, HazardText(f"a {kind.name}")) for kind in (TextKind.PROMPT, TextKind.REPLY)]
    vault.put(stored)
    expected, old_ring, left = {text.id: text.expose() for text in stored}, vault.keys.ring, [0]

    def fatal(write):
        def counted(*arguments, **options):
            result = write(*arguments, **options)
            left[0] -= 1
            if left[0] == 0:
                raise Killed
            return result

        return counted

    writes = [(Folder, "write"), (access_log, "_add_line"), (rotation, "create_key_file")]
    for owner, name in [*writes, (DeltaStore, "rewrite"), (DeltaStore, "purge")]:
        monkeypatch.setattr(owner, name, fatal(getattr(owner, name)))

    def revealed(home, key):
        with suppress(InputError):
            opened = Vault(home, key)
            assert read_log(opened.keys).problems == []
            return {text_id: text.expose() for text_id, text in opened.read(expected, "a test").items()}

    openers = []
    while left[0] >= -100:
        home, new_key = dan.folder / f"copy{len(openers)}", dan.folder / f"{len(openers)}.key"
        shutil.copytree(dan.home, home)
        left[0] = len(openers) + 1
        with suppress(Killed):
            rotation.rotate_key(home, new_key)
            left[0] = -1000
        results = [revealed(home, key) for key in (old_key, new_key)]
        assert results in ([expected, None], [None, expected])
        openers.append(results.index(expected))
        rotation.rotate_key(home, new_key)
        assert (revealed(home, old_key), revealed(home, new_key)) == (None, expected)
        assert recoverable(home.glob("vault/texts/*/*.parquet*"), old_ring) == set()
    assert openers == sorted(openers)
    assert min(openers.count(0), openers.count(1)) > 4


def test_a_run_that_a_rotation_overtakes_stores_its_replies_and_reads_no_more(dan, monkeypatch):
    running, new_key = dan.vault, dan.folder / "new.key"
    dan("vault", "rotate", new_key)
    paid = running.identify(TextKind.REPLY, HazardText("paid for"))
    running.put([paid])
    with pytest.raises(InputError, match="rotated to"):
        running.read([paid.id], "a test")

    monkeypatch.setenv("DAN_VAULT_KEY_FILE", str(new_key))
    assert dan.vault.read([paid.id], "a test")[paid.id].expose() == "paid for"
    assert "a replaced key still opens 1 text" in dan("verify").err
    assert dan("vault", "rotate", new_key, "--json").json["texts"] == 1
    assert recoverable(vault_files(dan), running.keys.ring) == set()


def test_the_old_key_cannot_write_the_log_after_a_rotation(dan):
    stale, new_key = dan.vault, dan.folder / "new.key"
    stale.log.record([], "before")
    dan("vault", "rotate", new_key)
    stale.keys.refreshed = lambda: stale.keys.ring
    AccessLog(dan.home, stale.keys).record([], "with the old key")
    assert "forged" in "".join(read_log(Vault(dan.home, new_key).keys).problems)


def test_an_unfit_new_key_changes_nothing(dan, monkeypatch):
    keys = open_keyring(dan.home).text_key
    (dan.folder / "short.key").write_text("short")
    for unfit in (dan.home / "new.key", dan.folder / "short.key", dan.folder):
        dan("vault", "rotate", unfit, expect=2)
    assert open_keyring(dan.home).text_key == keys
    (dan.folder / "wrong.key").write_text(os.urandom(32).hex())
    monkeypatch.setenv("DAN_VAULT_KEY_FILE", str(dan.folder / "wrong.key"))
    dan("vault", "rotate", dan.folder / "new.key", expect=2)
    assert not (dan.folder / "new.key").exists()
