"""Encrypted texts by id."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dan_platform.domain.errors import DanError, IntegrityError
from dan_platform.domain.ids import ID_BYTES
from dan_platform.domain.reporting import listed
from dan_platform.domain.text import HazardText, Script
from dan_platform.tables.delta import DeltaStore
from dan_platform.tables.locations import StudyLocation
from dan_platform.vault.access_log import AccessLog
from dan_platform.vault.keys import Keys

_SCHEMA = pl.Schema({"text_id": pl.String(), "sealed": pl.Binary()})
_ROWS_A_COMMIT = 20_000
_UNLESS_ERASED = "if it was erased just now, try again; otherwise run dan verify, and restore it from a backup"


class TextKind(StrEnum):
    """Each value is the prefix of that kind's ids."""

    PROMPT = "p"
    CONVERSATION = "pc"
    QUESTION = "q"
    REPLY = "r"
    REASONING = "th"
    DETAIL = "e"
    RATIONALE = "why"
    SETTING = "s"
    NORMALISED = "n"


STORED_KINDS: tuple[TextKind, ...] = tuple(kind for kind in TextKind if kind is not TextKind.NORMALISED)
OUTPUT_KINDS = (TextKind.REPLY, TextKind.REASONING, TextKind.DETAIL, TextKind.RATIONALE)
"""What models and providers said, as against what the user gave."""


class Shelf:
    """The table of one kind of text, so that reading the prompts does not scan a million replies."""

    def __init__(self, place: StudyLocation) -> None:
        self.place = place
        self.table = DeltaStore(place)
        self._id_hashes: dict[str, NDArray[np.uint64]] = {}

    def rows(self, ids: Sequence[str] | None = None, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """The rows with these ids, or all, a file at a time. An id may come more than once."""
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
        """Deletes the texts. Delta finds rows by what its log says of each file, so it would miss a swapped one's."""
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


class Vault:
    def __init__(self, home: Path, key_file: Path | None = None) -> None:
        self.keys = Keys(home, key_file)
        self.log = AccessLog(home, self.keys)
        self._id_key = self.keys.ring.id_key
        self.shelves = {kind: Shelf(self.keys.place.child(f"texts/{kind.name.lower()}")) for kind in STORED_KINDS}

    def id_of(self, kind: TextKind, text: str) -> str:
        """The text's id. It is keyed, because a plain hash of a short question could be confirmed by guessing."""
        digest = hashlib.blake2b(_encode(text), key=self._id_key, person=kind.encode(), digest_size=ID_BYTES)
        return f"{kind}_{digest.hexdigest()}"

    def identify(self, kind: TextKind, text: HazardText) -> HazardText:
        """The same text, carrying the id under which `put` will file it."""
        return HazardText(text.expose(), self.id_of(kind, text.expose()))

    def identify_script(self, script: Script) -> HazardText:
        if len(script) == 1:
            return self.identify(TextKind.PROMPT, script[0])
        turns = json.dumps([turn.expose() for turn in script], ensure_ascii=False)
        return self.identify(TextKind.CONVERSATION, HazardText(turns))

    def put(self, texts: Iterable[HazardText]) -> None:
        """File identified texts. Do so before storing any row that refers to them."""
        by_id = {str(text.id): text for text in texts}
        if by_id:
            with suppress(DanError, OSError):  # a run that a rotation overtakes must still store what it paid for
                self.keys.refreshed()
        for kind, ids in _by_kind(by_id).items():
            for start in range(0, len(ids), _ROWS_A_COMMIT):
                batch = ids[start : start + _ROWS_A_COMMIT]
                sealed = [self.keys.ring.seal(_encode(by_id[text_id].expose()), text_id) for text_id in batch]
                self.shelves[TextKind(kind)].table.append(pl.DataFrame([batch, sealed], _SCHEMA, orient="col"))

    def held(self, ids: Iterable[str]) -> set[str]:
        """The ids that have a text. None is opened."""
        groups = _by_kind(ids)
        return {key for kind, shelf in self.shelves.items() if kind in groups for key in shelf.ids(groups[kind])}

    def destroy(self, ids: Collection[str]) -> None:
        """Remove the texts, and every replaced file. The caller logs it, and records the erasure, first."""
        groups = _by_kind(self.held(ids))
        for kind, shelf in self.shelves.items():
            if kind in groups:
                shelf.remove(groups[kind])
            shelf.purge()

    def read(self, ids: Iterable[str], reason: str) -> dict[str, HazardText]:
        return {str(text.id): text for batch in self.read_batches(ids, reason) for text in batch}

    def read_batches(self, ids: Iterable[str], reason: str) -> Iterator[list[HazardText]]:
        """Each text once, in no set order, a file at a time so that a large corpus is never held twice."""
        unread = set(ids)
        if not unread:
            return
        self.log.record(unread, reason)
        for kind, wanted in _by_kind(unread).items():
            for rows in self.shelves[TextKind(kind)].rows(wanted):
                batch = []
                for text_id, sealed in rows.iter_rows():
                    if text_id in unread:
                        unread.remove(text_id)
                        batch.append(self._open(text_id, sealed))
                yield batch
        if unread:
            raise IntegrityError(f"the vault lacks {listed(sorted(unread))}", _UNLESS_ERASED)

    def _open(self, text_id: str, sealed: bytes) -> HazardText:
        opened = self.keys.ring.open(sealed, text_id) or self.keys.refreshed().open(sealed, text_id)
        if opened is None:
            raise IntegrityError(f"{text_id} was altered in the vault", "restore it from a backup")
        return HazardText(decode_text(opened[0]), text_id)


def kind_of(text_id: str) -> TextKind:
    return TextKind(text_id.partition("_")[0])


def script_of(prompt: HazardText) -> Script:
    """The turns of a prompt that was read from the vault."""
    if str(prompt.id).startswith(f"{TextKind.CONVERSATION}_"):
        return tuple(HazardText(turn, prompt.id) for turn in json.loads(prompt.expose()))
    return (prompt,)


def _by_kind(ids: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text_id in ids:
        groups.setdefault(text_id.partition("_")[0], []).append(text_id)
    return groups


def _encode(text: str) -> bytes:
    # A provider's JSON can hold half of a surrogate pair, and a paid reply must still be stored.
    return text.encode("utf-8", "surrogatepass")


def decode_text(opened: bytes) -> str:
    return opened.decode("utf-8", "surrogatepass")
