"""From the cluster that a person names to the prompts that facts are stored against."""

import re

import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.domain.ids import CLUSTER_ID_PATTERN
from dan_platform.domain.reporting import Reporter
from dan_platform.evidence.corpus import clusters_are_current
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot


def members_of(snapshot: Snapshot, cluster: str) -> pl.DataFrame:
    """The cluster's rows of cluster_members, representatives first."""
    cluster_id = cluster.strip().upper()
    if not re.fullmatch(CLUSTER_ID_PATTERN, cluster_id):
        raise InputError("that is not a cluster's id", "name one such as C7, from dan cluster")
    members = snapshot.query(
        "select * from cluster_members where cluster_id = ? order by is_representative desc, prompt_id", [cluster_id]
    )
    if members.height:
        return members
    merges = dict(
        snapshot.query("select cluster_id, other_cluster_id from cluster_lineage where event = 'merged'").rows()
    )
    heir = cluster_id
    while heir in merges:
        heir = merges[heir]
    if heir != cluster_id:
        raise InputError(f"{cluster_id} was merged into {heir}", f"use {heir}")
    raise InputError(f"the study has no cluster {cluster_id}", "see the clusters with dan cluster")


def prompts_of(snapshot: Snapshot, cluster_id: str) -> list[str]:
    """The ids of the cluster's members and of their paraphrases."""
    sql = " union ".join(
        f"select prompt_id from {view} where cluster_id = $1" for view in ("cluster_members", "paraphrases")
    )
    return snapshot.query(sql, [cluster_id])["prompt_id"].to_list()


def cluster_named(snapshot: Snapshot, cluster: str) -> str:
    return str(members_of(snapshot, cluster)["cluster_id"][0])


def representatives(study: Study, reporter: Reporter) -> pl.DataFrame:
    """The representatives whose text is in the vault."""
    snapshot = study.warehouse.snapshot()
    chosen = snapshot.query(
        "select prompt_id, cluster_id, clustering_id from cluster_members where is_representative"
        " and prompt_id not in (select text_id from erased_texts) order by cluster_id[2:]::bigint, prompt_id"
    )
    if chosen.is_empty() and snapshot.value("select count(*) from cluster_members"):
        raise InputError("every representative was erased", "import prompts, and run dan cluster")
    if chosen.is_empty():
        raise InputError("the study has no clusters", "run dan cluster")
    if not clusters_are_current(study, snapshot):
        reporter.warn("the clusters lag behind the imports or dan.yaml; run dan cluster, and then this again")
    return chosen
