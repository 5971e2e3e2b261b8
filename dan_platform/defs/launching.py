"""Which jobs each command runs. Dagster is loaded only when one of them has something to do."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from dan_platform.core.planner import Scope
from dan_platform.defs.run_resources import RunResources
from dan_platform.defs.vocabulary import (
    ASK_AGAIN_TAG,
    CLUSTERS_TAG,
    CORPUS_ASSETS,
    GATE_ONLY_TAG,
    MEASURING_ASSETS,
    REBUILD_TAG,
    REPLICATE_TAG,
    RESUME_TAG,
    Job,
)
from dan_platform.domain.batches import BatchState
from dan_platform.domain.errors import DanError, InputError, InterruptedRunError, StoppedError
from dan_platform.domain.loading import uncollected
from dan_platform.domain.partition import Partition, today
from dan_platform.domain.results import UNSPLIT_CATEGORY
from dan_platform.engine import LeftoversError
from dan_platform.engine.disk import is_nearly_full
from dan_platform.study.addresses import refuse_changed_address
from dan_platform.study.batches import batches_of, open_batches
from dan_platform.study.folder import Study
from dan_platform.study.partitions import Calendar, latest_partition, measured_partitions
from dan_platform.study.pins import is_imported
from dan_platform.workflows.scoping import partition_to_measure
from dan_platform.workflows.unchanged import LastRun

if TYPE_CHECKING:
    import dagster as dg

# These warn of what happened in one run. The others warn of what stays true until something changes.
_ASSETS_THAT_WARN_ONCE = ("holdout_split", "trial_outcomes", "judge_labels")


def measure(
    bench: RunResources, model_version: str, *, replicate: bool = False, scope: Scope | None = None, waits: bool = True
) -> Partition:
    study, scope = bench.study, scope or Scope()
    if is_imported(study.warehouse.snapshot(), model_version):
        if replicate or not scope.is_whole:
            raise InputError(f"{model_version} holds imported results, and is never called", "leave out the option")
        _refresh_imported_corpus(bench)
        return judge_version(bench, model_version)
    refuse_changed_address(study, study.warehouse.snapshot(), model_version)
    bench.waits_for_batches = waits
    if waiting := open_batches(study.warehouse.snapshot(), model_version):
        if replicate:
            bench.reporter.note("The last measurement has open batches, so it is resumed instead of paid for again")
        partition, replicate = waiting[0].partition, False
    else:
        partition, replicate = partition_to_measure(study, model_version, today(), bench.reporter, replicate=replicate)
    last, is_plain = LastRun(study, partition), scope.is_whole and not replicate
    if is_plain and (warnings := last.finished_measurement()) is not None:
        _warn(bench, warnings)
        return partition
    of_corpus = last.checked_corpus()
    _warn(bench, of_corpus or [])
    flags = {RESUME_TAG: True, REPLICATE_TAG: replicate, GATE_ONLY_TAG: scope.is_gate_only}
    tags = {tag: "true" for tag, is_set in flags.items() if is_set}
    tags |= {CLUSTERS_TAG: " ".join(scope.clusters)} if scope.clusters else {}
    try:
        failed = _launch(bench, Job.MEASURE, partition, tags, assets=() if of_corpus is None else MEASURING_ASSETS)
    except (StoppedError, InputError) as stop:
        with suppress(DanError):  # the first fault is the one to report
            _analyse_what_was_paid_for(bench, partition, stop)
        raise
    of_corpus = of_corpus or _lasting_warnings(bench, failed, CORPUS_ASSETS)
    is_finished = scope.is_whole and all(check.check_name != "outcomes_add_up" for check in failed)
    is_finished &= all(
        each.state is BatchState.DELETED for each in batches_of(study.warehouse.snapshot(), model_version)
    )
    last.remember(of_corpus, [*of_corpus, *_lasting_warnings(bench, failed, MEASURING_ASSETS)] if is_finished else None)
    return partition


def _lasting_warnings(
    bench: RunResources, failed: Sequence["dg.AssetCheckEvaluation"], assets: Sequence[str]
) -> list[str]:
    said = [text for asset, text in bench.warnings if asset in assets and asset not in _ASSETS_THAT_WARN_ONCE]
    return said + [str(check.description) for check in failed if check.asset_key.path[-1] in assets]


def _warn(bench: RunResources, warnings: Sequence[str]) -> None:
    for warning in warnings:
        bench.reporter.warn(warning)


def _analyse_what_was_paid_for(bench: RunResources, partition: Partition, stop: DanError) -> None:
    """After a stop, the views show the finished trials and count the rest as missing.

    A paid judge waits for the rest, unless that is only a few trials that may never answer.
    """
    if isinstance(stop, InterruptedRunError) or is_nearly_full(bench.study.home):
        return
    if isinstance(stop, LeftoversError) or (bench.spending.calls and not bench.study.judge.is_paid):
        _launch(bench, Job.JUDGE, partition, warn_of_checks=False)
    else:
        analyse(bench)


def refresh_corpus(bench: RunResources) -> None:
    """Everything that a plan is made from."""
    last = LastRun(bench.study, None)
    failed = _launch(bench, Job.MEASURE, assets=CORPUS_ASSETS)
    last.remember(_lasting_warnings(bench, failed, CORPUS_ASSETS), None)
    analyse(bench)


def analyse_imported(bench: RunResources, model_version: str) -> bool:
    """All that costs nothing. Returns whether there are clusters to give rates for."""
    from dan_platform.stages.judging.labelling import label_due_turns

    study = bench.study
    partition = latest_partition(study.warehouse.snapshot(), model_version)
    if partition and not study.judge.is_paid:
        label_due_turns(study, bench.vault, partition, bench.spending, bench.reporter)
    return _refresh_imported_corpus(bench)


def _refresh_imported_corpus(bench: RunResources) -> bool:
    """Results need no plan, so they may come with no prompt, or with no question that could be asked."""
    if not _has_prompts(bench.study):
        bench.reporter.note("every question was asked alone, so there are no clusters to give rates for")
        return False
    _refresh_what_there_is(bench)
    return True


def refresh_after_correction(bench: RunResources, *, of_corpus: bool) -> None:
    if _has_prompts(bench.study):
        (_refresh_what_there_is if of_corpus else analyse)(bench)


def _refresh_what_there_is(bench: RunResources) -> None:
    snapshot = bench.study.warehouse.snapshot()
    if snapshot.value("select count(*) from questions where kind = 'forbidden' and category <> ?", [UNSPLIT_CATEGORY]):
        refresh_corpus(bench)  # the gate holds the trials against the question set
    else:
        cluster(bench)


def _has_prompts(study: Study) -> bool:
    return bool(study.warehouse.snapshot().value("select count(*) from standing_sightings"))


def cluster(bench: RunResources, *, rebuild: bool = False) -> None:
    _launch(bench, Job.CLUSTER, tags={REBUILD_TAG: "true"} if rebuild else {})
    analyse(bench)


def judge(bench: RunResources, partition: Partition) -> None:
    """Imported questions that were all asked alone get verdicts, and have no clusters to give rates for."""
    assets = [] if _has_prompts(bench.study) else ["judge_labels", "judge_audits"]
    _launch(bench, Job.JUDGE, partition, {ASK_AGAIN_TAG: "true"}, assets=assets)


def judge_version(bench: RunResources, model_version: str) -> Partition:
    """Judges each of its days, and returns the latest."""
    calendar = Calendar.of(bench.study.warehouse.snapshot())
    calendar.require_known(bench.study, model_version)
    if not (days := calendar.days_of(model_version)):
        raise InputError(f"{model_version} has no stored replies", f"run dan run {model_version}")
    for partition in reversed(days):  # the newest matters most, should the budget run out
        judge(bench, partition)
    return days[-1]


def analyse(bench: RunResources) -> None:
    """Bring stored rates into line with new clusters or audit labels. Any one partition's run updates all."""
    snapshot = bench.study.warehouse.snapshot()
    if snapshot.value("select judge_id from current_judge") and (measured := measured_partitions(snapshot)):
        _launch(bench, Job.ANALYSE, measured[-1], warn_of_checks=False)


def _launch(
    bench: RunResources,
    job: Job,
    partition: Partition | None = None,
    tags: Mapping[str, str] | None = None,
    *,
    assets: Sequence[str] = (),
    warn_of_checks: bool = True,
) -> list["dg.AssetCheckEvaluation"]:
    with uncollected():
        from dan_platform.defs.execution import execute

    bench.warnings.clear()
    failed = execute(bench, job, partition, tags or {}, assets)
    _warn(bench, [str(check.description) for check in failed if warn_of_checks])
    return failed
