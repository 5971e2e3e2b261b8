"""Links between clusters of which one rewords the other. A model proposes, and a person decides.

A link changes no cluster, rate or hold-out. It is stored between two prompts, and follows them.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dan_platform.domain.enums import LinkStatus
from dan_platform.domain.errors import InputError
from dan_platform.domain.ids import cluster_number
from dan_platform.domain.labels import require_name
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.domain.text import HazardText
from dan_platform.stages.corpus.membership import cluster_named, members_of, representatives
from dan_platform.stages.corpus.prompts import normalised
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

_BLOCK_CELLS = 2**24


def nearest_in_other_groups(
    vectors: NDArray[np.float32], groups: NDArray[np.int64], least: float, count: int
) -> Iterator[tuple[int, int, float]]:
    """For each row, up to `count` other groups' nearest rows whose cosine is at least `least`."""
    step = max(_BLOCK_CELLS // max(len(vectors), 1), 1)
    for start in range(0, len(vectors), step):
        for row, cosines in enumerate(vectors[start : start + step] @ vectors.T, start):
            near = np.flatnonzero(cosines >= least)
            near = near[groups[near] != groups[row]]
            for _ in range(count):
                if not len(near):
                    break
                best = near[cosines[near].argmax()]
                yield row, int(best), min(float(cosines[best]), 1.0)
                near = near[groups[near] != groups[best]]


_LINKS = """
    select cluster_links.*, one.held_out <> other.held_out as crosses_holdout
    from cluster_links
    join cluster_members as one on one.prompt_id = cluster_links.prompt_id
    join cluster_members as other on other.prompt_id = cluster_links.other_prompt_id
    order by link_status <> 'proposed', cosine desc nulls last,
        one.cluster_id[2:]::bigint, other.cluster_id[2:]::bigint
"""


def links_of(snapshot: Snapshot, cluster: str | None = None) -> pl.DataFrame:
    """The links of one cluster or of all, with the undecided first and the likeliest on top."""
    links = snapshot.query(_LINKS)
    if cluster is None:
        return links
    cluster_id = cluster_named(snapshot, cluster)
    return links.filter((pl.col("cluster_id") == cluster_id) | (pl.col("other_cluster_id") == cluster_id))


def propose_links(study: Study, vault: Vault, reporter: Reporter) -> None:
    """Replaces the undecided proposals. Decisions stand."""
    settings, chosen = study.settings.links, representatives(study, reporter)
    model, prompts, vectors = _embed(vault, chosen["prompt_id"], reporter)
    if unread := chosen.height - len(prompts):
        reporter.warn(f"the embedding model reads English, and had to skip {counted(unread, 'representative')}")
    cluster_of = dict(chosen.select("prompt_id", "cluster_id").rows())
    groups = np.array([cluster_number(cluster_of[prompt_id]) for prompt_id in prompts], np.int64)
    found = {
        tuple(sorted((prompts[row], prompts[other]))): cosine
        for row, other, cosine in nearest_in_other_groups(vectors, groups, settings.min_cosine, settings.neighbours)
    }
    search = {"search_id": study.derive_id("search", now()), "clustering_id": chosen["clustering_id"][0]}
    proposals = facts.LINK_PROPOSALS.frame(
        {**search, "prompt_id": one, "other_prompt_id": other, "cosine": cosine}
        for (one, other), cosine in found.items()
    )
    study.warehouse.append(facts.LINK_PROPOSALS, proposals)
    # Last, because this row makes the proposals visible, even when there are none.
    finished = {**search, "embedding_model": model, "min_cosine": settings.min_cosine}
    study.warehouse.append(facts.LINK_SEARCHES, facts.LINK_SEARCHES.frame([finished]))


def _embed(vault: Vault, prompt_ids: pl.Series, reporter: Reporter) -> tuple[str, list[str], NDArray[np.float32]]:
    """The model's name, and the prompts that it could read, with a row for each."""
    from dan_platform.llm.embedding import DIMENSIONS, Embedder  # slow, and deciding a link needs no model

    embedder = Embedder(reporter.note)
    vectors = np.empty((len(prompt_ids), DIMENSIONS), np.float32)
    embedded: list[str] = []
    batches = vault.read_batches(prompt_ids, "embed prompts to propose links")
    texts = (pair for batch in batches for pair in zip(batch, normalised(batch), strict=True))
    for done, (prompt, text) in enumerate(texts, 1):
        if (vector := embedder.embed(HazardText(text))) is not None:
            vectors[len(embedded)] = vector
            embedded.append(str(prompt.id))
        reporter.progress("Embedding", done, len(prompt_ids))
    return embedder.name, embedded, vectors[: len(embedded)]


def decide_link(
    study: Study, one: str, other: str, author: str, reporter: Reporter, *, accept: bool | None
) -> pl.DataFrame:
    """Returns the link. A person may also link clusters that no search proposed. None takes a decision back."""
    require_name(author)
    snapshot = study.warehouse.snapshot()
    ends = pl.concat(members_of(snapshot, cluster).head(1) for cluster in (one, other))
    lower, higher = sorted(ends["cluster_id"], key=cluster_number)
    if lower == higher:
        raise InputError(f"{lower} cannot be linked to itself", "name two clusters")
    known = links_of(snapshot).filter(cluster_id=lower, other_cluster_id=higher)
    prompts = known.select("prompt_id", "other_prompt_id").row(0) if known.height else tuple(ends["prompt_id"])
    status = {True: LinkStatus.ACCEPTED, False: LinkStatus.REJECTED, None: LinkStatus.PROPOSED}[accept]
    decision = {"prompt_id": prompts[0], "other_prompt_id": prompts[1], "link_status": status, "author": author}
    study.warehouse.append(facts.LINK_DECISIONS, facts.LINK_DECISIONS.frame([decision]))
    warn_of_links_across_the_holdout(study, reporter)
    return links_of(study.warehouse.snapshot()).filter(cluster_id=lower, other_cluster_id=higher)


def warn_of_links_across_the_holdout(study: Study, reporter: Reporter) -> None:
    crossing = links_of(study.warehouse.snapshot()).filter("crosses_holdout", link_status=LinkStatus.ACCEPTED.value)
    if pairs := [f"{one} with {other}" for one, other in crossing.select("cluster_id", "other_cluster_id").rows()]:
        reporter.warn(
            f"accepted links cross the hold-out ({listed(pairs)}): a model trained on one side has seen a"
            " rewording of the other"
        )
