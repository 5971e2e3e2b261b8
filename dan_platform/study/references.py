"""Every text that a table refers to, and the record of those that have left the vault or come back."""

from collections.abc import Collection, Mapping

import polars as pl

from dan_platform.domain.enums import ErasureCause
from dan_platform.domain.ids import ID_BYTES
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.tables.schema import ID, Table
from dan_platform.vault.access_log import current_user
from dan_platform.vault.store import STORED_KINDS, Vault
from dan_platform.warehouse import Snapshot

TEXT_ID_PATTERN = f"({'|'.join(STORED_KINDS)})_[0-9a-f]{{{2 * ID_BYTES}}}"

BY_PRODUCTS = ("reasoning_id", "unsplit_id", "detail_id", "rationale_id")
_STORED_WITH_THEIR_ROW = ("reply_id", *BY_PRODUCTS, "rubric_id", "setting_value")


def references(snapshot: Snapshot, tables: Collection[str] = facts.ALL) -> pl.DataFrame:
    """Each `text_id`, and when a row last named it."""
    named = _ids_in({name: _id_columns(facts.ALL[name]) for name in tables})
    sql = f"select text_id, max(recorded_at) as last_used from ({named}) where regexp_full_match(text_id, ?)"
    return snapshot.query(f"{sql} group by text_id", [TEXT_ID_PATTERN])


def stored_since_erasure(snapshot: Snapshot) -> list[str]:
    """Erased ids that a later row names. Many rows name a prompt without its being stored, so those do not count."""
    columns = {name: [c for c in _STORED_WITH_THEIR_ROW if c in table.schema] for name, table in facts.ALL.items()}
    columns[facts.PARAPHRASE_ATTEMPTS.name].append("prompt_id")
    return snapshot.query(
        f"select distinct text_id from ({_ids_in(columns)}) as later join erased_texts using (text_id)"
        " where later.recorded_at > erased_texts.recorded_at"
    )["text_id"].to_list()


def _ids_in(columns: Mapping[str, list[str]]) -> str:
    """A query for every value in each table's columns, with its row's time."""
    lists = {table: ", ".join(names) for table, names in columns.items() if names}
    scans = [f"select unnest([{names}]), recorded_at from facts.{table}" for table, names in lists.items()]
    empty = "select null::varchar as text_id, null::timestamptz as recorded_at where false"
    return " union all ".join([empty, *scans])


def _id_columns(table: Table) -> list[str]:
    if table is facts.ERASURES:
        return []
    ids = [column.name for column in table.columns if column.type is ID or column.name == "setting_value"]
    return [name for name in ids if name != "judged_reply_id"]  # judging a reply again does not prolong its keeping


def record_erasure(study: Study, ids: Collection[str], cause: ErasureCause | None) -> None:
    """Records that the texts were erased or, with no cause, that they are in the vault again."""
    rows = pl.DataFrame({"text_id": sorted(ids)}, schema={"text_id": pl.String}).with_columns(
        is_erased=cause is not None, erasure_cause=pl.lit(cause and cause.value), author=pl.lit(current_user())
    )
    study.warehouse.append(facts.ERASURES, rows)


def record_returns(study: Study, vault: Vault) -> None:
    """An id stands for its text, so a model that says an erased thing again has brought that id back."""
    snapshot = study.warehouse.snapshot()
    if snapshot.value("select count(*) from erased_texts"):
        record_erasure(study, vault.held(stored_since_erasure(snapshot)), None)
