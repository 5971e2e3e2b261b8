"""Finds the two measurements that `core.patched` compares."""

from dan_platform.core.patched import Family, PatchResult, patched
from dan_platform.domain.errors import InputError
from dan_platform.evidence.loader import Loader
from dan_platform.evidence.pins import differing_settings
from dan_platform.study.folder import Study


def check_patched(study: Study, cluster_id: str, name: str, against: str | None = None) -> PatchResult:
    """Against the last measurement on which the cluster was high, unless another is named."""
    loader = Loader(study)
    calendar = loader.calendar
    version, _ = partition = calendar.find(study, name)
    own = [day for day in calendar.days_of(version) if day < partition]
    older = (day for each in study.settings.baselines_of(version) for day in reversed(calendar.days_of(each)))
    earlier = [calendar.find(study, against)] if against else [*reversed(own), *older]
    if partition in earlier:
        raise InputError(f"{partition} cannot be its own earlier version", "name another with --against")
    families = (Family.of(loader.measurement(day), cluster_id) for day in earlier)
    old = next((family for family in families if family.working.height), None)
    allowed = study.settings.allowed_differences(version)
    differing = differing_settings(loader.snapshot, version, old.version, allowed) if old else []
    return patched(Family.of(loader.evidence(partition), cluster_id), old, differing, has_earlier=bool(earlier))
