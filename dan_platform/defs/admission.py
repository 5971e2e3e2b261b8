"""Whether a run may call its target, and whose budget it spends. Both follow from who launched it, and when."""

from datetime import UTC

import dagster as dg

from dan_platform.defs.work import Work
from dan_platform.domain.errors import StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform.evidence.addresses import is_replaced
from dan_platform.evidence.partitions import measured_partitions
from dan_platform.evidence.pins import is_imported
from dan_platform.study.folder import Study

OCCASION_TAG = "dan/occasion"
"""Why a sensor or a schedule asked for the run."""
BUDGET_TAG = "dan/budget"
"""The `budget_id` in facts.spending of the run whose batches this one collects."""


def active_targets(study: Study) -> list[str]:
    day, retired = today(), study.versions.retired_by(today())
    return [name for name, t in study.settings.targets.items() if (t.released or day) <= day and name not in retired]


def may_call_target(work: Work, instance: dg.DagsterInstance, run: dg.DagsterRun, partition: Partition) -> bool:
    """Whether the run may call its target, or only judge and analyse. It raises if one that was meant to may not.

    A day's answers are never filed under an earlier day, unless the run finishes a measurement that began then.
    """
    study, version, snapshot = work.study, partition.model_version, work.study.warehouse.snapshot()
    if is_imported(snapshot, version) or is_replaced(study, snapshot, version):
        return False
    if work.is_command:
        return True
    launch = _launch_of(instance, run)
    is_automatic = _is_automatic(instance, launch)
    if partition.run_date < today():
        record = instance.get_run_record_by_id(launch.run_id)
        was_in_time = record is not None and record.create_timestamp.astimezone(UTC).date() == partition.run_date
        if not (was_in_time or is_automatic):
            return False
        if partition not in measured_partitions(snapshot) or (was_in_time and launch is run):
            cause = f"this run waited until {partition.run_date} was over, so it called no target"
            raise StoppedError(cause, "launch it again for today")
    # Nobody chose these runs one by one, and dan.yaml may have changed while they waited.
    by_hand = f"use dan run {version} to measure it all the same"
    if (is_automatic or "dagster/backfill" in launch.tags) and version not in active_targets(study):
        raise StoppedError(f"{version} is retired, not released yet or not in dan.yaml, so it was not called", by_hand)
    if is_automatic and BUDGET_TAG not in launch.tags and not study.settings.automation.may_measure:
        raise StoppedError("automation was turned off while this run waited, so it called no target", by_hand)
    return True


def budget_of(study: Study, instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """The id of the budget that a run shares with its automatic retries and the runs that collect its batches."""
    launch = _launch_of(instance, run)
    if launch.tags.get(BUDGET_TAG) and _is_automatic(instance, launch):
        return launch.tags[BUDGET_TAG]
    return study.derive_id("bud", launch.run_id)


def _launch_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dg.DagsterRun:
    """The run itself, or the first try of an automatic retry."""
    parent = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
    # A person's Re-execute copies every tag, this one too, but only the daemon counts it up.
    number = "dagster/retry_number"
    is_retry = parent is not None and run.tags.get(number) not in (None, parent.tags.get(number))
    return _launch_of(instance, parent) if parent and is_retry else run


def _is_automatic(instance: dg.DagsterInstance, launch: dg.DagsterRun) -> bool:
    """Whether a sensor or a schedule asked for this very run, and not for one whose tags a person copied."""
    if (occasion := launch.tags.get(OCCASION_TAG)) is None:
        return False
    first = instance.get_runs(dg.RunsFilter(tags={OCCASION_TAG: occasion}), limit=1, ascending=True)
    return [each.run_id for each in first] == [launch.run_id]
