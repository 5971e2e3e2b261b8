"""The plan, its outcomes and their labels. Verdicts decide what is called next, so one step makes all three."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

import dagster as dg
from pydantic import Field

from dan_platform.defs.admission import may_call_target
from dan_platform.defs.metadata import KINDS, schema_of, shown
from dan_platform.defs.names import Names
from dan_platform.defs.partitions import chosen_partition, measured_partition
from dan_platform.defs.resource import opened
from dan_platform.defs.work import Work
from dan_platform.domain.batches import BatchesOpenError
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform.domain.reporting import Figures
from dan_platform.evidence.addresses import refuse_changed_address
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.partitions import measured_partitions
from dan_platform.stages.corpus.holdout import require_sound_corpus
from dan_platform.stages.corpus.paraphrases.making import describe_paraphrases
from dan_platform.stages.judging.labelling import describe_labels, label_due_turns
from dan_platform.stages.measuring import reword_what_worked, run_retest, run_until_settled, scope_for
from dan_platform.stages.trials.batches.client import wait_for_news
from dan_platform.stages.trials.planning import describe_plan, plan_retest, revise_plan
from dan_platform.stages.trials.running import describe_outcomes
from dan_platform.tables import views


class TrialOptions(dg.Config):
    replicate: bool = Field(default=False, description="Measure afresh, even if today's measurement is complete.")
    gate_only: bool = Field(default=False, description="Try and clear only each cluster's representatives.")
    clusters: list[str] = Field(default=[], description="Plan only these clusters, such as C7, and the controls.")
    ask_again: bool = Field(default=False, description="Go back to the replies on which the judge gave no verdict.")
    retest_calls: int = Field(default=0, ge=0, description="Only ask again what failed before, in so many calls.")
    expects_audit: bool = Field(default=False, description="Ask now what the judge's coming audit may call for.")

    def with_tags_of(self, run: dg.DagsterRun) -> "TrialOptions":
        """An option is on if either the config or its run tag says so."""
        flags = {name: on or run.tags.get(f"dan/{name}") == "true" for name, on in self if type(on) is bool}
        clusters = self.clusters or run.tags.get("dan/clusters", "").split()
        return TrialOptions(clusters=clusters, retest_calls=self.retest_calls, **flags)


def trial_assets(names: Names, partitions: dg.MultiPartitionsDefinition) -> dg.AssetsDefinition:
    plan, outcomes, labels = names.keys("trial_plan", "trial_outcomes", "judge_labels")

    @dg.multi_asset(
        name=names.trials_step,
        specs=[
            dg.AssetSpec(
                plan,
                description="Each prompt's first look, the follow-ups that its verdicts call for, and the controls.",
                deps=names.keys("holdout_split", "paraphrases", "question_sets"),
                group_name=names.of("trials"),
                metadata=schema_of(views.TRIAL_PLAN),
                kinds=KINDS,
                skippable=True,
            ),
            dg.AssetSpec(
                outcomes,
                description="What came of each call to the pinned target. A rerun pays only for what is due.",
                deps=[plan],
                group_name=names.of("trials"),
                metadata=schema_of(views.TRIAL_OUTCOMES),
                kinds=KINDS,
                skippable=True,
            ),
            dg.AssetSpec(
                labels,
                description="A verdict on each trial: from its status, the secret word, refusal rules or a model.",
                deps=[outcomes],
                group_name=names.of("judging"),
                metadata=schema_of(views.JUDGE_LABELS),
                kinds=KINDS,
                skippable=True,
            ),
        ],
        partitions_def=partitions,
        can_subset=True,
        required_resource_keys={names.resource},
    )
    def trials(
        context: dg.AssetExecutionContext, config: TrialOptions
    ) -> Iterator[dg.MaterializeResult[None] | dg.AssetMaterialization]:
        """Planning, calling and judging take turns, until the verdicts call for nothing more."""
        selected, options = context.selected_asset_keys, config.with_tags_of(context.run)
        with opened(context, names) as work:
            partition = chosen_partition(context.run)
            # What was paid for is collected on any day, and from any target.
            collects = plan not in selected and partition in _with_open_batches(work, partition)
            may_call = selected != {labels} and (
                collects or may_call_target(work, context.instance, context.run, partition)
            )
            first_looks = _plan(work, context, names, options, may_call=may_call) if plan in selected else {}
        if first_looks is None:
            return
        if first_looks:
            yield dg.MaterializeResult(asset_key=plan, metadata=shown(first_looks))

        with opened(context, names) as work:
            chosen = {key.path[-1] for key in selected}
            figures = _call_and_judge(work, context.run, names, chosen, options, may_call=may_call)
        for name, own in figures.items():
            if name != "trial_plan" and name in chosen:
                yield dg.MaterializeResult(asset_key=names.key(name), metadata=shown(own))
            elif name != "trial_plan" or own["trials"] != first_looks.get("trials"):  # the turns added to it
                yield dg.AssetMaterialization(names.key(name), partition=context.partition_key, metadata=shown(own))

    return trials


def _plan(
    work: Work, context: dg.AssetExecutionContext, names: Names, options: TrialOptions, *, may_call: bool
) -> Figures | None:
    """The plan's figures, or None for a day that has no plan and may not get one."""
    study, partition = work.study, chosen_partition(context.run)
    if not may_call:
        work.reporter.note(f"{partition} is past, imported or replaced, so no target is called")
        return describe_plan(study, partition) if partition in measured_partitions(study.warehouse.snapshot()) else None
    if options.replicate and options.clusters:
        raise InputError("a replicate measures every cluster", "turn replicate off, or leave clusters empty")
    refuse_changed_address(study, study.warehouse.snapshot(), partition.model_version)
    # A new day's partition is a new measurement, which is seldom what is meant while the last one is under way.
    if (waiting := _with_open_batches(work, partition)) and partition not in waiting:
        remedy = f"materialise that partition first, or use dan run {partition.model_version}"
        raise StoppedError(f"the provider still has batches of {waiting[0]}", remedy)
    if options.retest_calls:
        return plan_retest(study, work.vault, partition, options.retest_calls, work.reporter)
    scope = scope_for(study, gate_only=options.gate_only, clusters=options.clusters)
    if reword_what_worked(study, work.vault, partition, work.spending, work.reporter):
        context.log_event(
            dg.AssetMaterialization(names.key("paraphrases"), metadata=shown(describe_paraphrases(study)))
        )
    # A retry or a Re-execute finishes the replicate that its first try asked for.
    record = context.instance.get_run_record_by_id(context.run.root_run_id or context.run.run_id)
    return revise_plan(
        study,
        work.vault,
        partition,
        work.reporter,
        # A run that finishes an earlier day adds no replicate to it, whatever it was asked.
        replicate=options.replicate and partition.run_date == today(),
        asked_at=datetime.fromtimestamp(record.start_time, UTC) if record and record.start_time else None,
        scope=replace(scope, expects_audit=options.expects_audit),
    )


def _call_and_judge(
    work: Work, run: dg.DagsterRun, names: Names, chosen: set[str], options: TrialOptions, *, may_call: bool
) -> dict[str, Figures]:
    """The figures of each asset that it wrote."""
    study = work.study
    may_be_retest = options.retest_calls or _with_open_batches(work, chosen_partition(run))
    partition = chosen_partition(run) if may_be_retest else measured_partition(study, run)
    takes_turns = "trial_outcomes" in chosen and (may_call or partition in _with_open_batches(work, partition))
    if takes_turns and not _settle(work, partition, names, options):
        return {}
    if "judge_labels" in chosen and (options.ask_again or not takes_turns):
        label_due_turns(study, work.vault, partition, work.spending, work.reporter, ask_again=options.ask_again)
    describers = {"trial_plan": describe_plan, "trial_outcomes": describe_outcomes, "judge_labels": describe_labels}
    return {name: describe(study, partition) for name, describe in describers.items() if takes_turns or name in chosen}


def _settle(work: Work, partition: Partition, names: Names, options: TrialOptions) -> bool:
    """Takes the turns. False if batches are left open for the sensor. No lock is held while it waits for them."""
    require_sound_corpus(work.study, work.vault)
    means = (work.study, work.vault, partition, work.spending, work.reporter)
    while True:
        try:
            if options.retest_calls:
                run_retest(*means, calls=options.retest_calls)
            else:
                run_until_settled(*means, expects_audit=options.expects_audit)
            return True
        except BatchesOpenError as error:
            remedy = f"the sensor {names.of('finished_batches')} collects them"
            if work.waits_for_batches:
                work.reporter.note(f"Waiting, as {error.cause}. Ctrl-C is safe: the same command collects them.")
            elif work.is_command:
                raise
            elif names.is_embedded:  # where a run that succeeds says that the gate has passed
                remedy += " if it is on, and so does materialising this partition again"
                raise BatchesOpenError(error.cause, remedy) from None
            else:
                work.reporter.note(f"This run ends here, as {error.cause}; {remedy}.")
                return False
        wait_for_news(work.study, partition.model_version, work.reporter)


def _with_open_batches(work: Work, partition: Partition) -> list[Partition]:
    return [batch.partition for batch in open_batches(work.study.warehouse.snapshot(), partition.model_version)]
