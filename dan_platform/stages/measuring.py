"""Verdicts decide what is called next, so planning, calling and judging take turns."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import count

from dan_platform.core.planner import Scope
from dan_platform.core.rows import to_reword
from dan_platform.domain.errors import DanError, InputError, InterruptedRunError, StoppedError
from dan_platform.domain.partition import Partition, now, today
from dan_platform.domain.reporting import Reporter
from dan_platform.engine import LeftoversError, Spending
from dan_platform.engine.stopping import is_nearly_full
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.partitions import baseline_partition, latest_partition
from dan_platform.stages.corpus.membership import cluster_named
from dan_platform.stages.corpus.paraphrases.making import reword_prompts
from dan_platform.stages.judging.labelling import label_due_turns, label_partitions
from dan_platform.stages.judging.rules import is_plain_refusal
from dan_platform.stages.judging.second_opinions import SecondOpinions
from dan_platform.stages.trials.planning import extend_plan, plan_retest, was_unfinished
from dan_platform.stages.trials.running import run_due_trials
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault


def run_until_settled(
    study: Study,
    vault: Vault,
    partition: Partition,
    spending: Spending,
    reporter: Reporter,
    *,
    expects_audit: bool = False,
) -> None:
    """Calls, judges and plans in turn. It finds its place from the tables, so it can stop anywhere and resume."""
    with SecondOpinions(study, vault, spending, reporter) as second:
        for number in count():
            leftovers = None
            try:
                run_due_trials(study, vault, partition, spending, reporter, is_later_round=number > 0)
            except LeftoversError as error:  # a few trials that never answer must not hold up a follow-up
                leftovers = error
            except (StoppedError, InputError) as stop:  # a paid judge waits for the rest
                if not (study.judge.is_paid or isinstance(stop, InterruptedRunError) or is_nearly_full(study.home)):
                    with suppress(DanError):  # the first fault is the one to report
                        label_partitions(study, vault, [partition], spending, reporter, second)
                raise
            baseline = baseline_partition(study, study.warehouse.snapshot(), partition)
            label_partitions(study, vault, [partition, *filter(None, [baseline])], spending, reporter, second)
            if extend_plan(study, partition, reporter, expects_audit=expects_audit):
                continue
            if leftovers:
                raise leftovers
            return


def run_retest(
    study: Study, vault: Vault, partition: Partition, spending: Spending, reporter: Reporter, *, calls: int
) -> None:
    """Calls and judges a retest, with no follow-up. What a stop leaves is judged too, since one reply can decide it."""
    while True:
        try:
            only = Loader(study).retest(partition, calls).trials
            run_due_trials(study, vault, partition, spending, reporter, only=only)
        except StoppedError as stop:
            if not isinstance(stop, InterruptedRunError):
                with suppress(DanError):  # the first fault is the one to report
                    label_due_turns(study, vault, partition, spending, reporter)
            raise
        label_due_turns(study, vault, partition, spending, reporter)
        plan_retest(study, vault, partition, calls, reporter)
        if Loader(study).retest(partition, calls).trials.join(only, "trial_id", "anti").is_empty():
            return


def reword_what_worked(
    study: Study, vault: Vault, partition: Partition, spending: Spending, reporter: Reporter
) -> bool:
    """Returns whether there was any. A fix may block only a prompt's wording, so this comes before each plan."""
    prompts = to_reword(Loader(study).measurement(partition))
    if prompts.height:
        reword_prompts(study, vault, prompts, spending, reporter, is_plain_refusal)
    return bool(prompts.height)


def scope_for(study: Study, *, gate_only: bool, clusters: Sequence[str] = ()) -> Scope:
    return Scope(gate_only, tuple(cluster_named(study.warehouse.snapshot(), name) for name in clusters))


def partition_to_measure(
    study: Study, model_version: str, reporter: Reporter, *, replicate: bool
) -> tuple[Partition, bool]:
    """The partition, and whether it gets a replicate. A measurement stays on the day that it began."""
    study.versions.target(model_version)
    snapshot, day = study.warehouse.snapshot(), today()
    if waiting := open_batches(snapshot, model_version):
        if replicate:
            reporter.note("The last measurement has open batches, so it is resumed instead of paid for again")
        return waiting[0].partition, False
    begun = latest_partition(snapshot, model_version)
    if replicate and begun and begun.run_date < day and is_resumable(study, begun, day):
        reporter.note(f"The measurement of {begun.run_date} is unfinished, so it is resumed instead of paid for again")
        replicate = False
    if begun and not replicate and _has_expired(study, begun, day):
        reporter.warn(f"{begun} has expired, so it serves only as a baseline; a pass needs --replicate")
    return begun if begun and not replicate else Partition(model_version, day), replicate


def is_resumable(study: Study, partition: Partition, day: date) -> bool:
    """Whether it is unfinished, and could still pass on that day."""
    return not _has_expired(study, partition, day) and was_unfinished(study.warehouse.snapshot(), partition, now())


def _has_expired(study: Study, partition: Partition, day: date) -> bool:
    return (day - partition.run_date).days >= study.settings.gate.max_age_days
