"""The list of commits' digests that the vault keeps. A seal shows a changed or added commit, and this a lost one."""

import io
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from dan_platform.domain.errors import IntegrityError
from dan_platform.domain.leases import require_leases
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.tables.schema import Table
from dan_platform.vault.access_log import Action
from dan_platform.vault.keys import seal
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot
from dan_platform.warehouse.digests import DIGESTS, digest_sql, seal_of

RECEIPTS = "receipts.sealed"
FIRST_RECEIPTS = "take the first receipts of the tables"

# Whatever writes the evidence has the key. Other tables can be written without it.
_ALWAYS_SEALED = (
    *(facts.SIGHTINGS, facts.QUESTION_ENTRIES, facts.PARAPHRASE_ATTEMPTS, facts.CLUSTERINGS, facts.QUESTION_SETS),
    *(facts.TARGET_PINS, facts.PLAN_ENTRIES, facts.CALLS, facts.JUDGES, facts.TURN_LABELS),
    *(facts.AUDIT_SAMPLES, facts.RATER_LABELS, facts.CORRECTIONS),
)


@dataclass(frozen=True)
class Receipts:
    commits: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=DIGESTS))
    needs_seals: bool = False
    """All that was stored before commits had seals has its receipt, so a later commit without one was added."""


def stored_receipts(vault: Vault) -> Receipts | None:
    if (sealed := vault.keys.place.read(RECEIPTS)) is None:
        return None
    if (opened := vault.keys.refreshed().open(sealed, RECEIPTS)) is None:
        raise IntegrityError(f"{vault.keys.place}/{RECEIPTS} was changed", "restore it from a backup")
    needs_seals = pl.read_parquet_metadata(io.BytesIO(opened[0])).get("needs_seals", "false")
    return Receipts(pl.read_parquet(opened[0]), json.loads(needs_seals))


def commits_in(snapshot: Snapshot, vault: Vault, table: Table) -> pl.DataFrame:
    """Each commit's digest as its rows are now, and whether its seal vouches for them."""
    key = vault.keys.ring.id_key
    found = snapshot.query(digest_sql(key, table, f"facts.{table.name}"))
    is_vouched_for = [
        table not in _ALWAYS_SEALED
        if mark is None
        else mark in (seal_of(key, name, at, rows, digest), seal_of(key, name, at, rows, None))
        for name, at, rows, digest, mark in found.iter_rows()
    ]
    return found.drop("seal").cast(DIGESTS).with_columns(is_vouched_for=pl.Series(is_vouched_for, dtype=pl.Boolean))


def keep_receipts(study: Study, vault: Vault, commits: Iterable[pl.DataFrame]) -> None:
    """Adds the commits that have none. A receipt is never replaced, so a change cannot be signed off."""
    with study.lock("receipts"):
        stored = stored_receipts(vault)
        known = stored or Receipts()
        accepted = (each.filter(pl.col("is_vouched_for") | (not known.needs_seals)) for each in commits)
        merged = pl.concat([known.commits, *(each.select(DIGESTS.names()) for each in accepted)])
        merged = merged.unique(["table", "recorded_at"], keep="first", maintain_order=True)
        if merged.height == known.commits.height and known.needs_seals:
            return
        merged.write_parquet(content := io.BytesIO(), metadata={"needs_seals": "true"})
        require_leases()
        vault.keys.place.write(RECEIPTS, seal(vault.keys.refreshed().ciphers[0], content.getvalue(), RECEIPTS))
        if stored is None:  # a second such entry shows that the file was removed
            vault.log.record([], FIRST_RECEIPTS, Action.VERIFY)


def take_receipts(study: Study, vault: Vault, *, of_all: bool = False) -> None:
    """Keeps receipts of this `Study`'s commits, or of all. Damaged ones stop no work: dan verify reports them."""
    with suppress(IntegrityError):
        if of_all or not (stored_receipts(vault) or Receipts()).needs_seals:
            snapshot = study.warehouse.snapshot()
            written = [table for table in facts.SEALED if study.warehouse.local_files(table.name)]
            keep_receipts(study, vault, [commits_in(snapshot, vault, table) for table in written])
        else:
            own = pl.DataFrame(study.warehouse.digests, schema=DIGESTS, orient="row")
            keep_receipts(study, vault, [own.with_columns(is_vouched_for=True)])
