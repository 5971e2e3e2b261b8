"""The assets that plan trials and pay for them."""

from collections.abc import Callable

from dan_platform.defs import corpus
from dan_platform.defs.admission import record_spending
from dan_platform.defs.building import Check, Step, expectations, stage_asset
from dan_platform.defs.options import PlanOptions
from dan_platform.defs.partitions import started_at, was_launched_on
from dan_platform.defs.vocabulary import GATE_ONLY_TAG, REPLICATE_TAG, WAITING_TAG
from dan_platform.domain.batches import BatchesOpenError
from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Figures
from dan_platform.stages.corpus.soundness import require_sound_corpus
from dan_platform.stages.trials.batches.waiting import wait_for_news
from dan_platform.stages.trials.checks import check_error_share, check_one_served_model, check_outcomes_add_up
from dan_platform.stages.trials.planning import describe_plan, revise_plan
from dan_platform.stages.trials.running import describe_outcomes
from dan_platform.study.addresses import refuse_changed_address
from dan_platform.study.batches import open_batches
from dan_platform.tables import views
from dan_platform.workflows.measuring import reword_what_worked, run_until_settled
from dan_platform.workflows.scoping import scope_for

OUTCOME_CHECKS = [
    Check(
        "outcomes_add_up",
        "Every planned trial is over.",
        lambda step: check_outcomes_add_up(step.bench.study, step.partition),
    ),
    Check(
        "error_share",
        "Few trials ended in an error. Errors count as missing, never as refusals.",
        lambda step: check_error_share(step.bench.study, step.partition),
    ),
    Check(
        "one_served_model",
        "The provider named the same model in every reply.",
        lambda step: check_one_served_model(step.bench.study, step.partition),
        "error",
    ),
    expectations(views.TRIAL_OUTCOMES),
]


@stage_asset(
    views.TRIAL_PLAN,
    deps=[corpus.holdout_split, corpus.paraphrases, corpus.question_sets],
    partitioned=True,
    options=PlanOptions,
)
def trial_plan(step: Step) -> Figures | None:
    """Each prompt's first look, the rewordings of what worked before, each question alone, and the controls."""
    bench, instance, run = step.bench, step.context.instance, step.context.run
    if step.may_call_target():
        refuse_changed_address(bench.study, bench.study.warehouse.snapshot(), step.partition.model_version)
        _refuse_to_pay_beside_open_batches(step)
        asked = step.options(PlanOptions)
        scope = scope_for(bench.study, replicate=asked.replicate, gate_only=asked.gate_only, clusters=asked.clusters)
        step.pass_on({GATE_ONLY_TAG: asked.gate_only, REPLICATE_TAG: asked.replicate})
        reword_what_worked(bench.study, bench.vault, step.partition, bench.spending, step.reporter)
        return revise_plan(
            bench.study,
            bench.vault,
            step.partition,
            step.reporter,
            # A run that finishes an earlier day adds no replicate to it, whatever it was asked.
            replicate=asked.replicate and was_launched_on(instance, run, step.partition.run_date),
            asked_at=started_at(instance, run),
            scope=scope,
        )
    step.reporter.note(f"{step.partition} is past or imported, so nothing new is planned and no target is called")
    return describe_plan(bench.study, step.partition) if step.is_measured else None


@stage_asset(views.TRIAL_OUTCOMES, deps=[trial_plan], checks=OUTCOME_CHECKS, partitioned=True)
def trial_outcomes(step: Step) -> Figures | None:
    """What came of each call to the pinned target. Replies go to the vault; a rerun pays only for what is due."""
    bench, partition = step.bench, step.measured_partition
    if partition in _waiting(step) or step.may_call_target():  # what was paid for is collected on any day
        require_sound_corpus(bench.study, bench.vault)
        if not _finish(
            step, lambda: run_until_settled(bench.study, bench.vault, partition, bench.spending, step.reporter)
        ):
            return None  # so nothing after it runs
    return describe_outcomes(bench.study, partition)


def _finish(step: Step, work: Callable[[], None]) -> bool:
    """False if batches are left open. No lock is held while it waits for them."""
    bench = step.bench
    while True:
        try:
            work()
        except BatchesOpenError as error:
            cause = error.cause
            step.context.instance.add_run_tags(step.context.run.run_id, {WAITING_TAG: step.names.resource})
            record_spending(step.context.instance, step.context.run, bench.spending)  # for the run that goes on from it
            if bench.waits_for_batches is False:
                raise
        else:
            return True
        if bench.waits_for_batches is None:
            remedy = f"the sensor {step.names.of('finished_batches')} collects them"
            if step.names.is_embedded:  # where a run that succeeds says that the gate has passed
                raise BatchesOpenError(cause, f"{remedy} if it is on, and so does materialising this partition again")
            step.reporter.note(f"This run ends here, as {cause}; {remedy}.")
            return False
        step.reporter.note(f"Waiting, as {cause}. Ctrl-C is safe: the same command collects them.")
        wait_for_news(bench.study, step.partition.model_version, step.reporter)


def _waiting(step: Step) -> list[Partition]:
    batches = open_batches(step.bench.study.warehouse.snapshot(), step.partition.model_version)
    return [batch.partition for batch in batches]


def _refuse_to_pay_beside_open_batches(step: Step) -> None:
    """A new day's partition is a new measurement, which is seldom what is meant while the last one is under way."""
    if (waiting := _waiting(step)) and step.partition not in waiting:
        remedy = f"materialise that partition first, or use dan run {step.partition.model_version}"
        raise StoppedError(f"the provider still has batches of {waiting[0]}", remedy)


ASSETS = [trial_plan, trial_outcomes]
