"""The jobs that each command runs, in its own process and recorded in the study's Dagster history."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress

import dagster as dg

from dan_platform.core.retest import Retest
from dan_platform.defs.checks import IDLE
from dan_platform.defs.instance import open_instance
from dan_platform.defs.jobs import pipeline
from dan_platform.defs.liveness import end_abandoned_runs, sign_of_life
from dan_platform.defs.names import ANALYSIS_ASSETS, CORPUS_ASSETS, GATE_CHECK, STANDALONE, TRIAL_ASSETS, Job
from dan_platform.defs.partitions import key_of, register_targets
from dan_platform.defs.trials import TrialOptions
from dan_platform.defs.work import Work
from dan_platform.domain.enums import UNSPLIT_CATEGORY, Decision
from dan_platform.domain.errors import (
    DanError,
    InputError,
    IntegrityError,
    InternalError,
    InterruptedRunError,
    StoppedError,
)
from dan_platform.domain.partition import Partition, today
from dan_platform.engine.stopping import disk_is_full, is_nearly_full
from dan_platform.evidence.addresses import are_called_alike, is_replaced, refuse_changed_address
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.corpus import clusters_are_current, question_set_is_current
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.partitions import Calendar, analysable_partitions, latest_partition
from dan_platform.evidence.pins import is_imported, load_target
from dan_platform.stages.corpus.holdout import REBUILD_REMEDY
from dan_platform.stages.measuring import partition_to_measure
from dan_platform.stages.metrics.gate import decided
from dan_platform.stages.trials.pinning import refuse_changes_to_what_was_measured
from dan_platform.study.folder import Study
from dan_platform.vault.boundary import interrupted

_BASELINE_UNMEASURED = {"baseline_not_measured", "baseline_incomplete"}
_CLUSTERING = ("prompts", "clusters", "holdout_split")
# A team's daemon can neither stop a command nor start it again.
_TAGS = {"dagster/max_runtime": "0", "dagster/max_retries": "0"}


def measure(work: Work, model_version: str, options: TrialOptions | None = None) -> Partition:
    study, options = work.study, options or TrialOptions()
    snapshot = study.warehouse.snapshot()
    if is_imported(snapshot, model_version):
        if options != TrialOptions():
            raise InputError(f"{model_version} holds imported results, and is never called", "leave out the option")
        refresh_corpus(work)
        return judge(work, model_version)
    if is_replaced(study, snapshot, model_version) and not open_batches(snapshot, model_version):
        if options != TrialOptions():
            raise _replaced(model_version)
        work.reporter.warn(str(_replaced(model_version)))
        return judge(work, model_version)
    refuse_changed_address(study, snapshot, model_version)
    partition, is_replicate = partition_to_measure(study, model_version, work.reporter, replicate=options.replicate)
    try:
        _run(work, Job.MEASURE, partition, {"trial_plan": options.model_dump() | {"replicate": is_replicate}})
    except (StoppedError, InputError) as stop:
        # The views then show the finished trials, and count the rest as missing.
        if not isinstance(stop, InterruptedRunError) and partition in analysable_partitions(study.warehouse.snapshot()):
            with suppress(DanError):  # the first fault is the one to report
                _run(work, Job.DECIDE, partition, is_quiet=True)
        raise
    return partition


def _replaced(version: str) -> InputError:
    return InputError(f"a later build has replaced {version}, so it is called no more", "give a new --build")


def do_all(work: Work, version: str) -> None:
    """Measures all that the verdict waits on: the version, its baseline, and what an audit will call for."""
    study, done = work.study, set[object]()
    _refuse_a_name_that_builds_replaced(study, version)
    measure(work, version)
    if is_replaced(study, study.warehouse.snapshot(), version):
        return
    is_called = not is_imported(study.warehouse.snapshot(), version)
    while work.decision and work.decision.decision is Decision.INCONCLUSIVE:
        result = work.decision
        if "unaudited" in result.reason_codes:  # which hides whether it fails
            day = Partition(version, result.run_date or today())
            result = decided(Loader(study, expects_audit=True), day)
        codes, baseline = set(result.reason_codes) - done, study.versions.baseline_of(version)
        older = result.baseline.model_version if result.baseline else baseline
        lacks_labels = "unaudited" in work.decision.reason_codes and "unaudited" not in done
        if codes & _BASELINE_UNMEASURED and older and older in study.settings.targets:
            if are_called_alike(study, study.warehouse.snapshot(), version, older):
                work.reporter.warn(
                    f"{older} has the address and settings of {version}, so measure it only while it is served"
                )
                return
            work.reporter.note(f"The verdict needs more of the baseline {older}")
            done |= codes & _BASELINE_UNMEASURED
            measure(work, older)
            measure(work, version)  # what worked on the baseline is now reworded
        elif older and "baseline_not_judged" in codes:
            done.add("baseline_not_judged")
            judge(work, older)
            measure(work, version)
        elif lacks_labels and result.decision is not Decision.FAIL and is_called:
            done.add("unaudited")
            measure(work, version, TrialOptions(expects_audit=True))
        else:
            return


def _refuse_a_name_that_builds_replaced(study: Study, version: str) -> None:
    """The name's replies are those of an older model, and a job that forgot --build would pass on them for good."""
    builds = study.versions.measured_builds(version)
    if builds and version in (loader := Loader(study)).measured_before(loader.calendar.days_of(builds[-1])[-1]):
        raise InputError(f"{version} was measured before its build {builds[-1]}", "give --build")


def retest(work: Work, version: str, calls: int) -> tuple[Partition, Retest]:
    """The partition and its retest. A stop is raised only if nothing was found to work before it."""
    study, snapshot = work.study, work.study.warehouse.snapshot()
    load_target(study, version)
    _refuse_a_name_that_builds_replaced(study, version)
    if is_replaced(study, snapshot, version):
        raise _replaced(version)
    refuse_changed_address(study, snapshot, version)
    refuse_changes_to_what_was_measured(study, snapshot, version)
    ready_to_plan(work)
    partition, _ = partition_to_measure(study, version, work.reporter, replicate=False)
    if Loader(study).retest(partition, calls).chosen.height:
        try:
            _run(work, Job.MEASURE, partition, {"trial_plan": {"retest_calls": calls}}, TRIAL_ASSETS, is_quiet=True)
        except StoppedError as stop:
            if isinstance(stop, InterruptedRunError) or Loader(study).retest(partition, calls).outcome != Decision.FAIL:
                raise
            work.reporter.warn(str(stop))
    return partition, Loader(study).retest(partition, calls)


def judge(work: Work, model_version: str) -> Partition:
    """Judges each of the version's days, and returns the latest."""
    calendar = Calendar.of(work.study.warehouse.snapshot())
    calendar.require_known(work.study, model_version)
    if not (days := calendar.days_of(model_version)):
        typed = work.study.versions.typed(model_version)
        raise InputError(f"{model_version} has no stored replies", f"run dan run {typed}")
    assets = () if _has_prompts(work) else ("judge_labels", "judge_audits")
    for partition in reversed(days):  # the newest matters most, should the budget run out
        _run(work, Job.JUDGE, partition, {"trial_plan": {"ask_again": True}}, assets)
    return days[-1]


def analyse_imported(work: Work, model_version: str) -> bool:
    """Does all that costs nothing. Returns whether there are clusters to give rates for."""
    if (partition := latest_partition(work.study.warehouse.snapshot(), model_version)) and not work.study.judge.is_paid:
        _run(work, Job.JUDGE, partition, assets=["judge_labels"], is_quiet=True)
    refresh_corpus(work)
    return _has_prompts(work)


def cluster(work: Work, *, rebuild: bool = False) -> None:
    _run(work, Job.CLUSTER, config={asset: {"rebuild": rebuild} for asset in _CLUSTERING})
    analyse(work)


def refresh_corpus(work: Work) -> None:
    """Materialises what it can of the corpus. A study of imported results may lack prompts, or questions to ask."""
    askable = "select count(*) from questions where kind = 'forbidden' and category <> ?"
    if not _has_prompts(work):
        work.reporter.note("the study has no prompts, so there are no clusters to give rates for")
    elif work.study.warehouse.snapshot().value(askable, [UNSPLIT_CATEGORY]):
        prepare_plan(work)
    else:
        cluster(work)


def ready_to_plan(work: Work) -> None:
    snapshot = work.study.warehouse.snapshot()
    if not (clusters_are_current(work.study, snapshot) and question_set_is_current(work.study, snapshot)):
        prepare_plan(work)


def prepare_plan(work: Work) -> None:
    """Materialises everything that a plan is made from."""
    _run(work, Job.MEASURE, assets=CORPUS_ASSETS)
    analyse(work)


def analyse(work: Work) -> None:
    """Brings stored rates into line with new clusters or audit labels. Any one partition's run updates all."""
    if partitions := analysable_partitions(work.study.warehouse.snapshot()):
        assets = ANALYSIS_ASSETS if _has_prompts(work) else ["judge_audits"]
        _run(work, Job.ANALYSE, partitions[-1], assets=assets, is_quiet=True)


def _has_prompts(work: Work) -> bool:
    return bool(work.study.warehouse.snapshot().value("select count(*) from standing_sightings"))


def _run(
    work: Work,
    job: Job,
    partition: Partition | None = None,
    config: Mapping[str, object] | None = None,
    assets: Sequence[str] = (),
    *,
    is_quiet: bool = False,
) -> None:
    """Raises what stopped the run, and warns of the checks that failed. dan gate is the one to report a verdict."""
    study, run_id = work.study, str(uuid.uuid4())
    first_day = min(study.created, partition.run_date if partition else today())
    definitions = pipeline(first_day, dg.ResourceDefinition.hardcoded_resource(work), STANDALONE)
    run_config = {
        "ops": {step: {"config": options} for step, options in (config or {}).items()},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    work.errors.clear()
    _refuse_a_full_disk(work)
    try:
        with open_instance(study) as instance:
            if partition:  # its target may have left dan.yaml
                register_targets(study, instance, STANDALONE, [partition.model_version])
            try:
                with sign_of_life(study, run_id):
                    result = definitions.resolve_job_def(job.value).execute_in_process(
                        run_config=run_config,
                        instance=instance,
                        partition_key=key_of(partition) if partition else None,
                        asset_selection=STANDALONE.keys(*assets) or None,
                        tags=_TAGS,
                        run_id=run_id,
                        raise_on_error=False,
                    )
            finally:
                end_abandoned_runs(study, instance)  # this one too, if an interrupt fell between Dagster's steps
    except dg.DagsterExecutionInterruptedError:
        raise interrupted() from None
    except Exception:
        _refuse_a_full_disk(work)  # Dagster's own databases then fail, in words of their own
        raise
    failed = [each for each in result.get_asset_check_evaluations() if not (each.passed or IDLE in each.metadata)]
    if work.errors or not (result.success or any(each.check_name == GATE_CHECK for each in failed)):
        if not any(isinstance(error, StoppedError) for error in work.errors):
            _refuse_a_full_disk(work)
        raise work.errors[0] if work.errors else _blocked_by([each for each in failed if each.blocking], result)
    for check in failed:
        if not is_quiet and check.check_name != GATE_CHECK:
            work.reporter.warn(str(check.description))


def _refuse_a_full_disk(work: Work) -> None:
    if is_nearly_full(work.study.home):
        raise disk_is_full(work.study.home) from None


def _blocked_by(checks: list[dg.AssetCheckEvaluation], result: dg.ExecuteInProcessResult) -> DanError:
    if checks:
        asset = checks[0].asset_key.to_user_string()
        remedy = REBUILD_REMEDY if asset in _CLUSTERING else "run it again, or restore the study from a backup"
        return IntegrityError(f"the {checks[0].check_name} check of {asset} failed: {checks[0].description}", remedy)
    errors = (getattr(event.event_specific_data, "error", None) for event in result.all_events)
    if any(error and error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt") for error in errors):
        return interrupted()  # between two steps, where no asset's boundary saw it
    return InternalError("Dagster failed outside any asset", f"see run {result.run_id} in dan ui")
