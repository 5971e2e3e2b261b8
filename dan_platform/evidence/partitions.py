"""Which days a model version was measured on."""

from dataclasses import dataclass
from datetime import date

from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import listed
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

_DAYS = """
    select distinct model_version, run_date from standing_plan_entries
    semi join target_settings using (model_version, target_id) where adaptive_step is distinct from 'retest'
    order by run_date, model_version
"""


@dataclass(frozen=True)
class Calendar:
    measured: list[Partition]
    """Every partition that has a plan that is more than a retest, oldest first."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Calendar":
        return cls([Partition(*day) for day in snapshot.query(_DAYS).rows()])

    def days_of(self, model_version: str | None) -> list[Partition]:
        return [day for day in self.measured if day.model_version == model_version]

    def baseline_for(self, partition: Partition, baseline: str | None) -> Partition | None:
        """The baseline's last measurement up to this day, or its first after it."""
        days = self.days_of(baseline)
        earlier = [other for other in days if other.run_date <= partition.run_date]
        return earlier[-1] if earlier else days[0] if days else None

    def require_known(self, study: Study, model_version: str) -> None:
        """A version that was imported, or has left dan.yaml, is known by its trials."""
        if not self.days_of(model_version):
            study.versions.target(model_version)

    def find(self, study: Study, name: str) -> Partition:
        """The day that NAME@DATE names, or the version's latest."""
        version, _, wanted = name.partition("@")
        self.require_known(study, version)
        if not (days := self.days_of(version)):
            raise InputError(f"{version} is not measured", f"run dan run {study.versions.typed(version)}")
        if not wanted:
            return days[-1]
        dates = [str(day.run_date) for day in days]
        if wanted not in dates:
            raise InputError(f"{version} was not measured on {wanted!r}", f"choose one of {listed(dates[::-1])}")
        return days[dates.index(wanted)]


def measured_partitions(snapshot: Snapshot) -> list[Partition]:
    return Calendar.of(snapshot).measured


def latest_partition(snapshot: Snapshot, model_version: str) -> Partition | None:
    day: date | None = snapshot.value("select max(run_date) from trial_plan where model_version = ?", [model_version])
    return Partition(model_version, day) if day else None


def baseline_partition(study: Study, snapshot: Snapshot, partition: Partition) -> Partition | None:
    baseline = study.versions.baseline_of(partition.model_version)
    return Calendar.of(snapshot).baseline_for(partition, baseline) if baseline else None


def analysable_partitions(snapshot: Snapshot) -> list[Partition]:
    """The measured partitions, once any judge has read the study."""
    return measured_partitions(snapshot) if snapshot.value("select judge_id from current_judge") else []
