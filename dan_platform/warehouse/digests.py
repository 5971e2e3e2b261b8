"""The keyed digest of a commit's rows. All rows of a commit share `recorded_at`, so it outlasts a compaction."""

import hashlib
from datetime import UTC, datetime

import polars as pl

from dan_platform.tables.schema import TIME, Table

DIGESTS = pl.Schema({"table": pl.String(), "recorded_at": TIME.dtype, "rows": pl.Int64(), "digest": pl.String()})


def digest_sql(id_key: bytes, table: Table, source: str) -> str:
    """The query for each commit's digest and its stored seal. It skips nulls, so a new column changes no digest."""
    salt = hashlib.blake2b(table.name.encode(), key=id_key, person=b"receipt", digest_size=16).hexdigest()
    cells = ", ".join(
        f"""'{c.name}=' || {f'epoch_us("{c.name}")' if c.type is TIME else f'"{c.name}"'}"""
        for c in sorted(table.columns, key=lambda column: column.name)
        if c.name != "seal"
    )
    return f"""
        select '{table.name}' as "table", recorded_at, count(*) as rows,
            sum(md5_number_lower(concat_ws(chr(31), '{salt}', {cells})))::varchar as digest, min(seal) as seal
        from {source} group by recorded_at
    """


def seal_of(id_key: bytes, table: str, recorded_at: datetime, rows: int, digest: str | None) -> int:
    """The digest as it is stored in the commit's own rows. Earlier releases sealed with no digest."""
    commit = f"{table} {recorded_at.astimezone(UTC).isoformat()} {rows}" + (f" {digest}" if digest else "")
    key = hashlib.blake2b(key=id_key, person=b"commit").digest()
    return int.from_bytes(hashlib.blake2b(commit.encode(), key=key, digest_size=7).digest())
