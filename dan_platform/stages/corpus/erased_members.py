"""An erased prompt cannot be compared again, so it stays with its cluster, and the cluster stays whole."""

import numpy as np
import polars as pl

from dan_platform.stages.corpus.similarity.families import joined
from dan_platform.stages.corpus.similarity.shingles import Ints
from dan_platform.warehouse import Snapshot

_ERASED = """
    select prompt_id, cluster_id as earlier_id, coalesce(is_representative, true) as is_representative,
        coalesce(similarity, 1) as similarity
    from prompts semi join erased_texts on text_id = prompt_id left join cluster_members using (prompt_id)
    order by first_seen nulls last, prompt_id
"""
_VOICELESS = """
    select count(*) from (
        select cluster_id from cluster_members anti join erased_texts on text_id = prompt_id
        group by cluster_id having not bool_or(is_representative)
    )
"""


def erased_members(snapshot: Snapshot) -> pl.DataFrame:
    return snapshot.query(_ERASED)


def has_lost_its_voice(snapshot: Snapshot) -> bool:
    """Whether a cluster has members that could be tried, and only erased representatives."""
    return bool(snapshot.value(_VOICELESS))


def hold_together(prompts: pl.DataFrame, components: Ints, erased: pl.DataFrame) -> tuple[Ints, pl.DataFrame]:
    """The components of `prompts`, and `erased` with its own. An erased member may have been the only bridge."""
    if erased.is_empty():
        return components, erased.with_columns(component=pl.lit(0, pl.Int64))
    labels = np.concatenate([components, components.max(initial=-1) + 1 + np.arange(erased.height)])
    ties = (
        pl.DataFrame({"earlier_id": pl.concat([prompts["earlier_id"], erased["earlier_id"]])})
        .with_row_index()
        .join(erased, on="earlier_id", how="semi")
        .select("index", first=pl.first("index").over("earlier_id"))
    )
    labels = joined(labels, *ties.to_numpy().T)
    return labels[: prompts.height], erased.with_columns(component=labels[prompts.height :])
