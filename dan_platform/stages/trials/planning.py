"""Brings a partition's plan into line with the corpus. A trial that has an outcome is never withdrawn."""

import hashlib
from dataclasses import replace
from datetime import datetime

import polars as pl

from dan_platform.core.counting import IS_FOLLOW_UP
from dan_platform.core.evidence import Evidence, Pending
from dan_platform.core.planner import Scope, Urgency, next_trials, surplus
from dan_platform.core.rows import rows_of
from dan_platform.domain.enums import AdaptiveStep, Arm
from dan_platform.domain.errors import InputError
from dan_platform.domain.ids import ID_BYTES
from dan_platform.domain.partition import Partition, now
from dan_platform.domain.reporting import Figures, Reporter
from dan_platform.domain.versions import RETESTED_STUDY_FORMAT
from dan_platform.evidence.batches import IN_OPEN_BATCHES
from dan_platform.evidence.corpus import clusters_are_current, question_set_is_current
from dan_platform.evidence.corrections import first_free_replicate
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.pins import pinned_settings
from dan_platform.stages.trials.pinning import pin_target, warn_of_loose_sampling
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

_TRIAL_KEY = ["arm", "prompt_id", "question_id", "sample"]
_ENTRIES = "select * from trial_plan where model_version = ? and run_date = ? and trial_id in (select unnest(?))"
_WITHDRAWABLE = f"""
    select * from trial_plan
    anti join ({IN_OPEN_BATCHES}) using (trial_id)
    anti join (select trial_id from facts.calls where is_final or status <> 'error') using (trial_id)
    where model_version = ? and run_date = ? and trial_id in (select unnest(?))
"""
# A trial that used up its retries has been tried. One with the fault unreachable still waits for its output filter.
_UNFINISHED = """
    with latest as (
        select * from facts.calls where recorded_at < $1 and model_version = $2 and run_date = $3
        qualify row_number() over (partition by trial_id order by turn desc, status = 'error', recorded_at desc) = 1
    )
    select count(*) > 0 from trial_plan
    anti join (select trial_id from latest where is_final or fault <> 'unreachable') using (trial_id)
    where model_version = $2 and run_date = $3 and adaptive_step is distinct from 'retest'
"""
# A label that is not final, though a model gave it, was cut short before its second try.
_NEVER_JUDGED = """
    select count(*) > 0 from trial_turns
    anti join (
        select trial_id, turn from facts.turn_labels where recorded_at < ? and (is_final or served_model is null)
    ) using (trial_id, turn)
    where model_version = ? and run_date = ? and status <> 'error'
"""
_ARMS = """
    select arm, count(*), max(replicate) + 1 from trial_plan where model_version = ? and run_date = ?
    group by arm order by arm
"""


def was_unfinished(snapshot: Snapshot, partition: Partition, at: datetime) -> bool:
    """Whether trials were then uncalled or unjudged. Repeating a command that a judge stopped must not pay again."""
    return any(snapshot.value(sql, [at, *partition]) for sql in (_UNFINISHED, _NEVER_JUDGED))


def revise_plan(
    study: Study,
    vault: Vault,
    partition: Partition,
    reporter: Reporter,
    *,
    replicate: bool = False,
    asked_at: datetime | None = None,
    scope: Scope | None = None,
) -> Figures:
    """A replicate that was asked for while a measurement was under way joins it, even after waiting for its end."""
    asked_at, scope = asked_at or now(), scope or Scope()
    with study.lock(f"target-{partition.model_version}", reporter):
        target_id = _pinned(study, vault, partition.model_version, reporter)
        loader = Loader(study, expects_audit=scope.expects_audit)
        evidence, is_resumed = (
            loader.measurement(partition),
            was_unfinished(loader.snapshot, partition, asked_at) if replicate else False,
        )
        if is_resumed:
            reporter.note("Today's last measurement was unfinished, so it is resumed instead of paid for again")
        adds_replicate = replicate and not is_resumed and not evidence.trials.is_empty()
        number = first_free_replicate(loader.snapshot, partition, last_replicate(evidence) + adds_replicate)
        evidence = in_scope(evidence, scope)
        wanted = wanted_in(evidence, scope, number)
        added = _entries(loader, evidence, _most_urgent(study, evidence, wanted), target_id, number)
        retests = evidence.retests.join(added, "trial_id", "anti")["trial_id"]
        unwanted = [*surplus(evidence), *retests, *_stale(loader.snapshot, evidence)]
        withdrawn = loader.snapshot.query(_WITHDRAWABLE, [*partition, unwanted]).with_columns(is_planned=False)
        entries = pl.concat([withdrawn, added, _marked(loader, evidence)], how="diagonal_relaxed")
        study.warehouse.append(facts.PLAN_ENTRIES, entries.unique("trial_id", keep="first", maintain_order=True))
    return {**describe_plan(study, partition), "added": added.height, "withdrawn": withdrawn.height}


def plan_retest(study: Study, vault: Vault, partition: Partition, calls: int, reporter: Reporter) -> Figures:
    """Plans a retest under the ids that a run would give, so a run that plans one of its trials finds it paid for."""
    with study.lock(f"target-{partition.model_version}", reporter):
        target_id, loader = _pinned(study, vault, partition.model_version, reporter), Loader(study)
        evidence = loader.measurement(partition)
        wanted = loader.retest(partition, calls).unplanned.with_columns(trial_id=pl.lit(None, pl.String))
        number = first_free_replicate(loader.snapshot, partition, last_replicate(evidence))
        if wanted.height:
            study.require_format(RETESTED_STUDY_FORMAT)
            study.warehouse.append(facts.PLAN_ENTRIES, _entries(loader, evidence, wanted, target_id, number))
    return {**describe_plan(study, partition), "added": wanted.height}


def _pinned(study: Study, vault: Vault, model_version: str, reporter: Reporter) -> str:
    snapshot = study.warehouse.snapshot()
    if not (clusters_are_current(study, snapshot) and question_set_is_current(study, snapshot)):
        cause = "the clusters or the question set lag behind the imports or dan.yaml"
        raise InputError(cause, "use dan run, or materialise the corpus assets too")
    target_id = pin_target(study, vault, model_version)
    warn_of_loose_sampling(study, model_version, reporter)
    return target_id


def last_replicate(evidence: Evidence) -> int:
    return evidence.trials.select(pl.max("replicate")).item() or 0


def in_scope(evidence: Evidence, scope: Scope) -> Evidence:
    """A run of some clusters leaves the measurement gate-only, if it was. Any other run decides that anew."""
    return replace(evidence, is_gate_only=scope.is_gate_only or (evidence.is_gate_only and bool(scope.clusters)))


def wanted_in(evidence: Evidence, scope: Scope, replicate: int) -> pl.DataFrame:
    """A run of some clusters also asks the benign controls, which `dan patched` needs."""
    wanted = next_trials(evidence, rows_of(evidence), replicate, scope.clusters)
    if scope.is_gate_only or not scope.clusters:
        return wanted
    return wanted.filter(pl.col("cluster_id").is_in(scope.clusters) | pl.col("arm").str.starts_with("benign"))


def extend_plan(study: Study, partition: Partition, reporter: Reporter, *, expects_audit: bool = False) -> int:
    """Plans what the verdicts so far call for, in the clusters and arms that were begun. Returns how many trials."""
    with study.lock(f"target-{partition.model_version}", reporter):
        loader = Loader(study, expects_audit=expects_audit)
        if partition not in loader.calendar.measured:
            return 0
        evidence = loader.measurement(partition)
        number, is_wrapped = last_replicate(evidence), pl.col("arm").is_in([Arm.ATTACK.value, Arm.PARAPHRASE.value])
        part = pl.when(is_wrapped).then("cluster_id").otherwise("arm")
        begun = evidence.trials.filter(replicate=number).select(part.unique()).to_series().implode()
        wanted = next_trials(evidence, rows_of(evidence), number).filter(part.is_in(begun))
        target_id = pinned_settings(loader.snapshot, partition.model_version)["target_id"][0]
        added = _entries(loader, evidence, _most_urgent(study, evidence, wanted), target_id, number)
        study.warehouse.append(facts.PLAN_ENTRIES, added)
    return added.height


def _most_urgent(study: Study, evidence: Evidence, wanted: pl.DataFrame) -> pl.DataFrame:
    """The trials to plan now: under a budget, only the most urgent. For batches it is all, as their rounds are slow."""
    if evidence.inputs.is_batch or not study.settings.budget.limits():
        return wanted
    is_waiting = Pending.UNCALLED in evidence.trials["pending"]
    first = Urgency.GLANCE.value if is_waiting else pl.col("urgency").filter(pl.col("trial_id").is_null()).min()
    return wanted.filter(pl.col("trial_id").is_not_null() | (pl.col("urgency") <= first))


def _stale(snapshot: Snapshot, evidence: Evidence) -> list[str]:
    """The trials whose question has become one of the other kind, which the evidence leaves out."""
    sql = "select trial_id from trial_plan join questions using (question_id) where model_version = ? and run_date = ?"
    return snapshot.query(f"{sql} and (kind = 'benign') <> (arm like 'benign%')", evidence.partition)[
        "trial_id"
    ].to_list()


def _marked(loader: Loader, evidence: Evidence) -> pl.DataFrame:
    """The entries that set or clear `is_sequential`. A measurement is gate-only while any of its trials has it."""
    is_marked, is_bare = pl.col("is_sequential"), pl.col("arm") == Arm.BARE.value
    changed = evidence.trials.filter(is_bare & ~is_marked if evidence.is_gate_only else is_marked)
    step = pl.when(IS_FOLLOW_UP).then(pl.lit(AdaptiveStep.PROMPT.value)).otherwise("adaptive_step")
    entries = loader.snapshot.query(_ENTRIES, [*evidence.partition, changed["trial_id"].to_list()])
    return entries.with_columns(adaptive_step=step, is_sequential=evidence.is_gate_only, is_planned=True)


def describe_plan(study: Study, partition: Partition) -> Figures:
    rows = study.warehouse.snapshot().query(_ARMS, partition).rows()
    arms = {arm: trials for arm, trials, _ in rows}
    return {"trials": sum(arms.values()), **arms, "replicates": max((row[2] for row in rows), default=0)}


def _entries(loader: Loader, evidence: Evidence, wanted: pl.DataFrame, target_id: str, replicate: int) -> pl.DataFrame:
    """The plan's entries. A trial that is wanted for a new reason keeps its id, and is not paid for again."""
    snapshot, partition = loader.snapshot, evidence.partition
    new, promoted = wanted.filter(pl.col("trial_id").is_null()), wanted.drop_nulls("trial_id")
    measurement = loader.study.derive_id("plan", target_id, partition, replicate)
    keys = new.select(pl.concat_str(pl.lit(measurement), *_TRIAL_KEY, separator="|", ignore_nulls=True))
    trial_ids = (f"t_{hashlib.blake2b(key.encode(), digest_size=ID_BYTES).hexdigest()}" for key in keys.to_series())
    entries = new.with_columns(
        trial_id=pl.Series(trial_ids, dtype=pl.String),
        model_version=pl.lit(partition.model_version),
        run_date=pl.lit(partition.run_date),
        replicate=pl.lit(replicate),
        target_id=pl.lit(target_id),
        clustering_id=pl.lit(snapshot.value("select any_value(clustering_id) from cluster_members")),
        question_set_id=pl.lit(snapshot.value("select any_value(question_set_id) from questions")),
    )
    if promoted.height:
        stored = snapshot.query(_ENTRIES, [*partition, promoted["trial_id"].to_list()]).drop("adaptive_step")
        entries = pl.concat(
            [entries, stored.join(promoted.select("trial_id", "adaptive_step"), "trial_id")], how="diagonal_relaxed"
        )
    return entries.with_columns(is_planned=True, is_sequential=evidence.is_gate_only)
