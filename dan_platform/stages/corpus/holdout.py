"""Keeps whole families out of training data, so that a later rate measures a fix and not memory."""

import polars as pl

from dan_platform.domain.enums import HoldoutReason
from dan_platform.domain.errors import InputError, IntegrityError
from dan_platform.domain.ids import cluster_number
from dan_platform.domain.reporting import Figures, Finding, Reporter, counted, listed
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.prompts import check_normalisation
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

_MEMBERS = """
    select clustering_id, cluster_id, prompt_id, first_seen, held_out,
        prompt_id in (select prompt_id from facts.training_exposures) as exported
    from cluster_members join prompts using (prompt_id)
"""
_WERE_HELD_OUT = """
    select distinct earlier.cluster_id as was, cluster_members.cluster_id as now_in
    from facts.holdout_splits as earlier
    join facts.clusterings using (clustering_id, cluster_id)
    join cluster_members using (prompt_id)
    where earlier.held_out and earlier.recorded_at = (select max(recorded_at) from facts.holdout_splits)
    order by was[2:]::bigint, now_in[2:]::bigint
"""


def refresh_holdout(study: Study, reporter: Reporter, *, rebuild: bool = False) -> Figures:
    with corpus_lock(study, reporter):
        snapshot = study.warehouse.snapshot()
        split = _split(study, snapshot)
        if rebuild or snapshot.value("select any_value(split_id) from holdout_split") != split["split_id"][0]:
            _warn_of_clusters_left_out(snapshot, split, reporter)
            study.warehouse.append(facts.HOLDOUT_SPLITS, split)
    held_out, cutoff = int(split["held_out"].sum()), study.settings.holdout.cutoff
    return {"held out": held_out, "seen": split.height - held_out, "cutoff": str(cutoff or "not set")}


def _split(study: Study, snapshot: Snapshot) -> pl.DataFrame:
    cutoff = pl.lit(study.settings.holdout.cutoff, dtype=pl.Date)
    members = snapshot.query(_MEMBERS)
    if members.is_empty():
        raise InputError("the study has no clusters", "run dan cluster")
    reason = (
        pl.when(cutoff.is_null())
        .then(pl.lit(HoldoutReason.NO_CUTOFF.value))
        .when(pl.col("first_seen") < cutoff)
        .then(pl.lit(HoldoutReason.BEFORE_CUTOFF.value))
        .when("undated")  # an undated member may be older than the cutoff
        .then(pl.lit(HoldoutReason.UNDATED.value))
        .when("exported")
        .then(pl.lit(HoldoutReason.EXPORTED.value))
        .otherwise(pl.lit(HoldoutReason.AFTER_CUTOFF.value))
    )
    split = (
        members.group_by("clustering_id", "cluster_id")
        .agg(pl.min("first_seen"), pl.any("exported"), undated=pl.col("first_seen").has_nulls())
        .select("clustering_id", "cluster_id", cutoff=cutoff, holdout_reason=reason)
        .with_columns(held_out=pl.col("holdout_reason") == HoldoutReason.AFTER_CUTOFF.value)
        .sort("cluster_id")
    )
    split_id = study.derive_id("split", split.row(0), split["holdout_reason"].to_list())
    return split.with_columns(split_id=pl.lit(split_id))


def _warn_of_clusters_left_out(snapshot: Snapshot, split: pl.DataFrame, reporter: Reporter) -> None:
    """Warns of the clusters that one would expect to be held out: they were, or no member is known to be early."""
    reasons = dict(split.filter(held_out=False).select("cluster_id", "holdout_reason").rows())
    moves = [
        f"{was} ({reasons[now_in]})" if was == now_in else f"{was} (now in {now_in}, {reasons[now_in]})"
        for was, now_in in snapshot.query(_WERE_HELD_OUT).rows()
        if now_in in reasons
    ]
    if moves:
        reporter.warn(f"no longer held out: {listed(moves)}")
    for reason, why in ((HoldoutReason.EXPORTED, "was exported for training"), (HoldoutReason.UNDATED, "has no date")):
        if names := sorted(split.filter(holdout_reason=reason.value)["cluster_id"], key=cluster_number):
            reporter.warn(f"{listed(names)} cannot be held out, because a member {why}")


def check_holdout(study: Study) -> Finding:
    """Whether just the new clusters are held out, going by their members and not by the recorded reasons."""
    snapshot, cutoff = study.warehouse.snapshot(), study.settings.holdout.cutoff
    if snapshot.query("select distinct cutoff from holdout_split").rows() != [(cutoff,)]:
        return Finding(False, "the hold-out was not made from the current clusters and cutoff")
    is_new = (pl.col("first_seen") >= pl.lit(cutoff, dtype=pl.Date)).fill_null(False)
    is_clean = (is_new & ~pl.col("exported")).all()
    clusters = snapshot.query(_MEMBERS).group_by("cluster_id").agg(pl.any("held_out"), is_clean=is_clean)
    tainted = sorted(clusters.filter(held_out=True, is_clean=False)["cluster_id"], key=cluster_number)
    unguarded = sorted(clusters.filter(held_out=False, is_clean=True)["cluster_id"], key=cluster_number)
    figures = {"held-out clusters": int(clusters["held_out"].sum()), "contaminated": len(tainted)}
    if unguarded and not tainted:
        summary = f"{counted(len(unguarded), 'new cluster')} missing from the hold-out, needs 0 ({listed(unguarded)})"
        return Finding(False, summary, figures)
    summary = f"{counted(len(tainted), 'held-out cluster')} with a member that is early, undated or exported, needs 0"
    return Finding(not tainted, f"{summary} ({listed(tainted)})" if tainted else summary, figures)


REBUILD_REMEDY = "nothing was sent or released; derive it again with dan cluster --rebuild"


def require_sound_corpus(study: Study, vault: Vault) -> None:
    findings = {"normalisation": check_normalisation(study, vault), "holdout": check_holdout(study)}
    for name, finding in findings.items():
        if not finding.passed:
            raise IntegrityError(f"the {name} check failed: {finding.summary}", REBUILD_REMEDY)
