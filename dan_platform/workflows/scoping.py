"""What a measurement covers, and which day it belongs to."""

from collections.abc import Sequence
from datetime import date

from dan_platform.core.planner import Scope
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition, now
from dan_platform.domain.reporting import Reporter
from dan_platform.stages.corpus.membership import cluster_named
from dan_platform.stages.trials.planning import was_unfinished
from dan_platform.study.folder import Study
from dan_platform.study.partitions import latest_partition


def scope_for(study: Study, *, replicate: bool, gate_only: bool, clusters: Sequence[str]) -> Scope:
    """Refuses options that cannot work, whether a command or the Launchpad gave them."""
    if clusters and replicate:
        raise InputError("a replicate measures every cluster", "give either --replicate or --cluster")
    return Scope(gate_only, tuple(cluster_named(study.warehouse.snapshot(), name) for name in clusters))


def partition_to_measure(
    study: Study, model_version: str, day: date, reporter: Reporter, *, replicate: bool
) -> tuple[Partition, bool]:
    """With whether it is still a replicate. A measurement stays on the day that it began, and only those start anew."""
    study.settings.target(model_version)
    snapshot = study.warehouse.snapshot()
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
