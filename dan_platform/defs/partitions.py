"""Dagster's partitions: a model version by a UTC day."""

from collections.abc import Iterable
from datetime import date

import dagster as dg

from dan_platform.defs.names import Names
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.evidence.partitions import measured_partitions
from dan_platform.study.folder import Study

PARTITION_TAG = "dagster/partition"


def version_by_day(first_day: date, names: Names) -> dg.MultiPartitionsDefinition:
    # Without the offset, a day would exist only once it is over.
    days = dg.DailyPartitionsDefinition(start_date=first_day.isoformat(), timezone="UTC", end_offset=1)
    versions = dg.DynamicPartitionsDefinition(name=names.model_versions)
    return dg.MultiPartitionsDefinition({"model_version": versions, "run_date": days})


def register_targets(study: Study, instance: dg.DagsterInstance, names: Names, more: Iterable[str] = ()) -> None:
    known = instance.get_dynamic_partitions(names.model_versions)
    if new := [target for target in dict.fromkeys([*study.versions.targets, *more]) if target not in known]:
        with study.lock("dagster"):  # two processes must not both add one
            instance.add_dynamic_partitions(names.model_versions, new)


def key_of(partition: Partition) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"model_version": partition.model_version, "run_date": str(partition.run_date)})


def partition_run_by(run: dg.DagsterRun) -> Partition | None:
    model_version, _, day = run.tags.get(PARTITION_TAG, "").rpartition("|")
    return Partition(model_version, date.fromisoformat(day)) if model_version else None


def chosen_partition(run: dg.DagsterRun) -> Partition:
    if (partition := partition_run_by(run)) is None:
        raise InputError("this run has no partition", "choose one model_version and one run_date, and launch it again")
    return partition


def measured_partition(study: Study, run: dg.DagsterRun) -> Partition:
    if (partition := chosen_partition(run)) not in measured_partitions(study.warehouse.snapshot()):
        raise InputError(f"no trials were planned for {partition}", "materialise trial_plan for today")
    return partition
