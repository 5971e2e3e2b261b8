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
from dan_platform.tables.schema import Table

_FIGURES = {"trial_plan": describe_plan, "trial_outcomes": describe_outcomes, "judge_labels": describe_labels}


class TrialOptions(dg.Config):
    replicate: bool = Field(default=False, description="Measure afresh, even if today's measurement is complete.")
    gate_only: bool = Field(default=False, description="Try and clear only each cluster's representatives.")
    clusters: list[str] = Field(default=[], description="Plan only these clusters, such as C7, and the controls.")
    ask_again: bool = Field(default=False, description="Go back to the replies on which the judge gave no verdict.")
    retest_calls: int = Field(default=0, ge=0, description="Only ask again what failed before, in so many calls.")
    expects_audit: bool = Field(default=False, description="Ask now what the judge's coming audit may call for.")

    def with_tags_of(self, run: dg.DagsterRun) -> "TrialOptions":
        """These options, with each turned on that the run's tags ask for."""
        flags = {name: on or run.tags.get(f"dan/{name}") == "true" for name, on in self if type(on) is bool}
        clusters = self.clusters or run.tags.get("dan/clusters", "").split()
        return TrialOptions(clusters=clusters, retest_calls=self.retest_calls, **flags)


def trial_assets(names: Names, partitions: dg.MultiPartitionsDefinition) -> dg.AssetsDefinition:
    def spec(name: str, group: str, view: Table, deps: list[str], description: str) -> dg.AssetSpec:
        return dg.AssetSpec(
            names.key(name),
            description=description,
            deps=names.keys(*deps),
            group_name=names.of(group),
            metadata=schema_of(view),
            kinds=KINDS,
            skippable=True,
        )

    plan = "Each prompt's first look, the follow-ups that its verdicts call for, and the controls."
    outcomes = "What came of each call to the pinned target. A rerun pays only for what is due."
    labels = "A verdict on each trial: from its status, the secret word, refusal rules or a model."

    @dg.multi_asset(
        name=names.trials_step,
        specs=[
            spec("trial_plan", "trials", views.TRIAL_PLAN, ["holdout_split", "paraphrases", "question_sets"], plan),
            spec("trial_outcomes", "trials", views.TRIAL_OUTCOMES, ["trial_plan"], outcomes),
            spec("judge_labels", "judging", views.JUDGE_LABELS, ["trial_outcomes"], labels),
        ],
        partitions_def=partitions,
        can_subset=True,
        required_resource_keys={names.resource},
    )
    def trials(
        context: dg.AssetExecutionContext, config: TrialOptions
    ) -> Iterator[dg.MaterializeResult[None] | dg.AssetMaterialization]:
        """Planning, calling and judging take turns, until the verdicts call for nothing more."""
        with opened(context, names) as work:
            step = _Step(work, context, names, config.with_tags_of(context.run))
            first_looks = step.plan() if "trial_plan" in step.selected else {}
        if first_looks is None:
            return
        if first_looks:
            yield dg.MaterializeResult(asset_key=names.key("trial_plan"), metadata=shown(first_looks))

        with opened(context, names):
            written = step.call_and_judge()
        for name, figures in written.items():
            if name != "trial_plan" and name in step.selected:
                yield dg.MaterializeResult(asset_key=names.key(name), metadata=shown(figures))
            elif name != "trial_plan" or figures["trials"] != first_looks.get("trials"):  # the turns added to it
                yield dg.AssetMaterialization(names.key(name), partition=context.partition_key, metadata=shown(figures))

    return trials


class _Step:
    """One run's work on the three assets, of which it may have selected any."""

    def __init__(self, work: Work, context: dg.AssetExecutionContext, names: Names, options: TrialOptions) -> None:
        self.work, self.context, self.names, self.options = work, context, names, options
        self.partition = chosen_partition(context.run)
        self.selected = {key.path[-1] for key in context.selected_asset_keys}
        # What was paid for is collected on any day, and from any target.
        collects = "trial_plan" not in self.selected and self.partition in self._with_open_batches()
        self.may_call = self.selected != {"judge_labels"} and (
            collects or may_call_target(work, context.instance, context.run, self.partition)
        )

    def plan(self) -> Figures | None:
        """The plan's figures, or None for a day that has no plan and may not get one."""
        work, study, partition, options = self.work, self.work.study, self.partition, self.options
        if not self.may_call:
            work.reporter.note(f"{partition} is past, imported or replaced, so no target is called")
            is_planned = partition in measured_partitions(study.warehouse.snapshot())
            return describe_plan(study, partition) if is_planned else None
        if options.replicate and options.clusters:
            raise InputError("a replicate measures every cluster", "turn replicate off, or leave clusters empty")
        refuse_changed_address(study, study.warehouse.snapshot(), partition.model_version)
        # A new day's partition is a new measurement, which is seldom what is meant while the last one is under way.
        if (waiting := self._with_open_batches()) and partition not in waiting:
            remedy = f"materialise that partition first, or use dan run {partition.model_version}"
            raise StoppedError(f"the provider still has batches of {waiting[0]}", remedy)
        if options.retest_calls:
            return plan_retest(study, work.vault, partition, options.retest_calls, work.reporter)
        scope = scope_for(study, gate_only=options.gate_only, clusters=options.clusters)
        if reword_what_worked(study, work.vault, partition, work.spending, work.reporter):
            figures = shown(describe_paraphrases(study))
            self.context.log_event(dg.AssetMaterialization(self.names.key("paraphrases"), metadata=figures))
        # A retry or a Re-execute finishes the replicate that its first try asked for.
        first_try = self.context.instance.get_run_record_by_id(self.context.run.root_run_id or self.context.run.run_id)
        return revise_plan(
            study,
            work.vault,
            partition,
            work.reporter,
            # A run that finishes an earlier day adds no replicate to it, whatever it was asked.
            replicate=options.replicate and partition.run_date == today(),
            asked_at=datetime.fromtimestamp(first_try.start_time, UTC) if first_try and first_try.start_time else None,
            scope=replace(scope, expects_audit=options.expects_audit),
        )

    def call_and_judge(self) -> dict[str, Figures]:
        """The figures of each asset that it wrote."""
        work, study, partition, options = self.work, self.work.study, self.partition, self.options
        waiting = self._with_open_batches()
        if not (options.retest_calls or waiting):  # a retest is no measurement
            measured_partition(study, self.context.run)
        takes_turns = "trial_outcomes" in self.selected and (self.may_call or partition in waiting)
        if takes_turns and not self._take_turns():
            return {}
        if "judge_labels" in self.selected and (options.ask_again or not takes_turns):
            label_due_turns(study, work.vault, partition, work.spending, work.reporter, ask_again=options.ask_again)
        return {name: _FIGURES[name](study, partition) for name in _FIGURES if takes_turns or name in self.selected}

    def _take_turns(self) -> bool:
        """Whether all was called and judged, with no batch left open for the sensor. It waits with no lock held."""
        work, options = self.work, self.options
        require_sound_corpus(work.study, work.vault)
        arguments = (work.study, work.vault, self.partition, work.spending, work.reporter)
        while True:
            try:
                if options.retest_calls:
                    run_retest(*arguments, calls=options.retest_calls)
                else:
                    run_until_settled(*arguments, expects_audit=options.expects_audit)
                return True
            except BatchesOpenError as error:
                remedy = f"the sensor {self.names.of('finished_batches')} collects them"
                if work.waits_for_batches:
                    work.reporter.note(f"Waiting, as {error.cause}. Ctrl-C is safe: the same command collects them.")
                elif work.is_command:
                    raise
                elif self.names.is_embedded:  # where a run that succeeds says that the gate has passed
                    remedy += " if it is on, and so does materialising this partition again"
                    raise BatchesOpenError(error.cause, remedy) from None
                else:
                    work.reporter.note(f"This run ends here, as {error.cause}; {remedy}.")
                    return False
            wait_for_news(work.study, self.partition.model_version, work.reporter)

    def _with_open_batches(self) -> list[Partition]:
        batches = open_batches(self.work.study.warehouse.snapshot(), self.partition.model_version)
        return [batch.partition for batch in batches]
