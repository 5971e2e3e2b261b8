"""Which texts were erased. It needs no vault."""

from collections.abc import Collection

import polars as pl

from dan_platform.warehouse import Snapshot


def unreadable_trials(snapshot: Snapshot) -> set[str]:
    """Trials that nobody can label, because their question or a reply was erased."""
    if not erased_ids(snapshot):
        return set()
    sql = """
        select trial_id from trial_turns semi join erased_texts on text_id in (question_id, reply_id, unsplit_id)
    """
    return set(snapshot.query(sql)["trial_id"])


def erased_ids(snapshot: Snapshot) -> set[str]:
    return set(snapshot.query("select text_id from erased_texts")["text_id"])


def is_intact(erased: Collection[str], *columns: str) -> pl.Expr:
    """Whether none of a row's texts in these columns was erased."""
    gone = pl.Series(list(erased), dtype=pl.String).implode()
    return ~pl.any_horizontal(pl.col(columns).cast(pl.String).is_in(gone).fill_null(False))
