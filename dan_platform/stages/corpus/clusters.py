"""Groups the prompts into families and chooses the representatives of each."""

from typing import NamedTuple

import numpy as np
import polars as pl

from dan_platform.domain.enums import ClusterEvent
from dan_platform.domain.errors import InputError
from dan_platform.domain.ids import cluster_number
from dan_platform.domain.reporting import Figures, Finding, Reporter, counted, listed
from dan_platform.evidence.corpus import clusters_are_current, corpus_id, erased_ids, is_intact
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.prompts import normalised_corpus
from dan_platform.stages.corpus.similarity import Ints, Shingled, joined
from dan_platform.stages.corpus.splits import keep_apart
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot


class ClusterChange(NamedTuple):
    cluster_id: str
    event: ClusterEvent
    other_cluster_id: str | None = None


def name_clusters(members: pl.DataFrame, next_number: int) -> tuple[dict[int, str], list[ClusterChange]]:
    """The id of each `component`, and what changed, given each member's `earlier_id`.

    An id follows the largest part of its cluster. Where several ids meet, the oldest lives on.
    No id is ever used for a second family. Row order breaks ties and numbers new clusters.
    """
    overlaps = (
        members.drop_nulls("earlier_id")
        .group_by("earlier_id", "component", maintain_order=True)
        .len()
        .sort("len", descending=True, maintain_order=True)
    )
    heir_of: dict[str, int] = {}
    parents: dict[int, list[str]] = {}
    for earlier_id, component, _ in overlaps.iter_rows():
        heir_of.setdefault(earlier_id, component)
        parents.setdefault(component, []).append(earlier_id)

    names: dict[int, str] = {}
    changes: list[ClusterChange] = []
    for component in members["component"].unique(maintain_order=True):
        earlier = sorted(parents.get(component, []), key=cluster_number)
        inherited = [earlier_id for earlier_id in earlier if heir_of[earlier_id] == component]
        if inherited:
            name = inherited[0]
        else:
            name, next_number = f"C{next_number}", next_number + 1
        names[component] = name
        changes += [ClusterChange(ended, ClusterEvent.MERGED, name) for ended in inherited[1:]]
        changes += [
            ClusterChange(name, ClusterEvent.SPLIT, parent) for parent in earlier if heir_of[parent] != component
        ]
        if not earlier:
            changes.append(ClusterChange(name, ClusterEvent.CREATED))
    return names, changes


_ERASED = """
    select prompt_id, cluster_id as earlier_id, coalesce(is_representative, true) as is_representative,
        coalesce(similarity, 1) as similarity
    from prompts semi join erased_texts on text_id = prompt_id left join cluster_members using (prompt_id)
    order by first_seen nulls last, prompt_id
"""
_WITH_ONLY_ERASED_REPRESENTATIVES = """
    select cluster_id from cluster_members anti join erased_texts on text_id = prompt_id
    group by cluster_id having not bool_or(is_representative)
"""
# A prompt that was retracted and is back returns to the cluster that it had, and to its paid trials.
_WITH_EARLIER_CLUSTERS = """
    with returned as (
        select prompt_id, arg_max(cluster_id, recorded_at) as cluster_id,
            arg_max(is_representative, recorded_at) as is_representative
        from facts.clusterings anti join cluster_members using (prompt_id) group by prompt_id
    )
    select prompt_id, first_seen, cluster_id as earlier_id, coalesce(is_representative, false) as kept
    from prompts
    left join (select prompt_id, cluster_id, is_representative from cluster_members union all from returned)
        using (prompt_id)
"""


def shingle_corpus(snapshot: Snapshot, vault: Vault, reason: str) -> tuple[pl.DataFrame, Shingled]:
    """The unerased prompts, oldest first, with their shingles. The order depends on nothing but dates and text."""
    prompts = snapshot.query(_WITH_EARLIER_CLUSTERS)
    if prompts.is_empty():
        raise InputError("the study has no prompts", "add some with dan import prompts FILE")
    prompts = prompts.filter(is_intact(erased_ids(snapshot), "prompt_id"))
    texts = normalised_corpus(vault, prompts["prompt_id"], reason)
    ordered = prompts.join(texts, on="prompt_id").sort("first_seen", "tie_break", nulls_last=True)
    return ordered.drop("text", "tie_break"), Shingled(ordered["text"])


def refresh_clusters(study: Study, vault: Vault, reporter: Reporter, *, rebuild: bool = False) -> Figures:
    with corpus_lock(study, reporter):
        snapshot = study.warehouse.snapshot()
        is_current = not rebuild and clusters_are_current(study, snapshot)
        if not is_current or snapshot.value(_WITH_ONLY_ERASED_REPRESENTATIVES):
            _cluster(study, snapshot, vault, reporter)
    clusters = study.warehouse.snapshot().query("select * from clusters order by loose_members desc, cluster_id")
    if loose := clusters.filter(pl.col("loose_members") > 0)["cluster_id"].to_list():
        reporter.warn(
            f"chaining has made {listed(loose)} loose: some members are under 0.3 similar to every representative;"
            " raise clustering.threshold or clustering.representatives, or part it with dan split"
        )
    return {
        "clusters": clusters.height,
        "prompts": int(clusters["members"].sum()),
        "representatives": int(clusters["representatives"].sum()),
        "largest cluster": clusters.select(pl.max("members")).item(),
        "loose clusters": len(loose),
        "clustering_id": clusters["clustering_id"][0],
    }


def _cluster(study: Study, snapshot: Snapshot, vault: Vault, reporter: Reporter) -> None:
    settings, task = study.settings.clustering, "Clustering"
    reporter.progress(task, 0, 3)
    prompts, shingled = shingle_corpus(snapshot, vault, "cluster prompts")
    reporter.progress(task, 1, 3)
    erased = snapshot.query(_ERASED)
    everyone = pl.concat([prompts, erased], how="diagonal_relaxed")
    components = _hold_together(everyone["earlier_id"], shingled.find_clusters(settings.threshold))
    components = keep_apart(snapshot, shingled, everyone["prompt_id"], components)
    reporter.progress(task, 2, 3)
    unerased = components[: prompts.height]
    chosen = shingled.choose_representatives(unerased, settings.representatives, prompts["kept"].to_numpy())
    prompts = prompts.with_columns(is_representative=chosen, similarity=shingled.tightness(unerased, chosen))
    members = pl.concat([prompts, erased], how="diagonal_relaxed").with_columns(component=components)
    highest = snapshot.value("select max(cluster_id[2:]::bigint) from facts.clusterings")
    names, changes = name_clusters(members, (highest or 0) + 1)

    corpus = corpus_id(study, snapshot)
    # Ids and representatives carry over, so the same corpus can cluster differently after another history.
    previous = snapshot.value("select any_value(clustering_id) from cluster_members")
    ids = {"clustering_id": pl.lit(study.derive_id("cl", corpus, previous)), "corpus_id": pl.lit(corpus)}
    events = facts.CLUSTER_EVENTS.frame(change._asdict() for change in changes)
    study.warehouse.append(facts.CLUSTER_EVENTS, events.with_columns(**ids))
    study.warehouse.append(
        facts.CLUSTERINGS, members.with_columns(cluster_id=pl.col("component").replace_strict(names), **ids)
    )
    reporter.progress(task, 3, 3)
    for event, link in ((ClusterEvent.MERGED, "into"), (ClusterEvent.SPLIT, "from")):
        if pairs := [f"{c.cluster_id} {link} {c.other_cluster_id}" for c in changes if c.event is event]:
            reporter.note(f"{event.capitalize()}: {listed(pairs)}")


def _hold_together(earlier_ids: pl.Series, components: Ints) -> Ints:
    """The component of every prompt, given those of the unerased ones, which come first.

    A cluster with an erased member stays whole, since that member may have been its only bridge.
    """
    labels = np.r_[components, components.max(initial=-1) + 1 + np.arange(len(earlier_ids) - len(components))]
    ties = (
        earlier_ids.to_frame()
        .with_row_index()
        .join(earlier_ids[len(components) :].to_frame(), on="earlier_id", how="semi")
        .select("index", first=pl.first("index").over("earlier_id"))
    )
    return joined(labels, *ties.to_numpy().T)


def check_one_cluster_a_prompt(study: Study) -> Finding:
    """Every prompt is in exactly one cluster, and every cluster has a representative."""
    snapshot = study.warehouse.snapshot()
    misplaced = snapshot.value(
        "select count(*) from (select prompt_id from prompts left join cluster_members using (prompt_id)"
        " group by prompt_id having count(cluster_id) <> 1)"
    )
    unrepresented = snapshot.value("select count(*) from clusters where representatives = 0")
    return Finding(
        misplaced == unrepresented == 0,
        f"{counted(misplaced, 'prompt')} not in exactly one cluster and"
        f" {counted(unrepresented, 'cluster')} without a representative, needs 0",
        {"misplaced prompts": misplaced, "clusters without a representative": unrepresented},
    )
