"""The model versions that can be called: the targets in dan.yaml, and their builds."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from dan_platform.config.endpoints import Target
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import MODEL_VERSION_PATTERN
from dan_platform.domain.reporting import listed
from dan_platform.warehouse import Snapshot

# No later verdict takes a pass away, or deciding on an old build again would free the next from its comparison.
_BUILDS = """
    with began as (
        select model_version, min(recorded_at) as began_at from standing_plan_entries
        where adaptive_step is distinct from 'retest' group by all
    ),
    verdicts as (select distinct model_version, decision from facts.gate_decisions)
    select model_version, any_value(target), min(began_at) is not null, bool_or(decision = 'pass') is true
    from facts.builds left join began using (model_version) left join verdicts using (model_version)
    group by model_version order by min(began_at) nulls last, min(recorded_at)
"""


class Build(NamedTuple):
    name: str
    target: str
    is_measured: bool = False
    has_passed: bool = False


class Versions:
    def __init__(self, listed: Mapping[str, Target], builds: Sequence[Build] = ()) -> None:
        """`builds` are in the order in which their measurements began. dan.yaml outranks a build of the same name."""
        self._listed = listed
        self.builds = {build.name: build for build in builds if build.name not in listed}
        self.targets = dict(listed)
        """A build whose target has left dan.yaml is not among them, and is known by its trials."""
        self._previous: dict[str, str | None] = {}
        self.superseded: set[str] = set()
        """The builds whose target has been measured as a later one. dan.yaml no longer describes them."""
        for name, target in listed.items():
            self._line_up(target, [build for build in self.builds.values() if build.target == name])
            self.superseded.update(self.measured_builds(name)[:-1])

    def _line_up(self, target: Target, builds: list[Build]) -> None:
        names = [build.name for build in builds]
        previous = passed = None if target.baseline in names else target.baseline
        for build in builds:
            self.targets[build.name] = target.model_copy(update={"baseline": passed, "released": None})
            self._previous[build.name] = previous
            if build.is_measured:
                previous = build.name
                passed = build.name if build.has_passed or build.name == target.baseline else passed

    @classmethod
    def of(cls, listed: Mapping[str, Target], snapshot: Snapshot) -> "Versions":
        has_builds = snapshot.value("select count(*) from facts.builds")
        return cls(listed, [Build(*row) for row in snapshot.query(_BUILDS).rows()] if has_builds else ())

    def with_build(self, target: str, build_id: str, snapshot: Snapshot) -> "Versions":
        """These versions and the build. Nothing is stored until the build is called."""
        name = name_of_build(target, build_id)
        if name in self.builds and self.builds[name].target == target:
            return self
        Versions(self._listed).target(target)
        is_pinned = snapshot.value("select count(*) from facts.target_pins where model_version = ?", [name])
        if is_pinned or name in self._listed or name in self.builds:
            raise InputError(f"{name} is already the name of a version that is no build of {target}", "use another id")
        return Versions(self._listed, [*self.builds.values(), Build(name, target)])

    def target(self, version: str) -> Target:
        if version not in self.targets:
            cause = f"dan.yaml has no target named {self.listed_as(version)!r}"
            if not self._listed:
                raise InputError(cause, "add one under targets:")
            raise InputError(cause, f"choose one of {listed(list(self._listed), 10)}, or add it")
        return self.targets[version]

    def listed_as(self, version: str) -> str:
        """The name under which dan.yaml has its settings."""
        return self.builds[version].target if version in self.builds else version

    def measured_builds(self, target: str) -> list[str]:
        return [build.name for build in self.builds.values() if build.target == target and build.is_measured]

    def typed(self, version: str) -> str:
        """How a command names it. A build has no name of its own until it has been called."""
        target = self.listed_as(version)
        return version if target == version else f"{target} --build {version.removeprefix(target + '-')}"

    def baseline_of(self, version: str) -> str | None:
        return self.targets[version].baseline if version in self.targets else None

    def previous(self, version: str) -> str | None:
        """The version that came before it. For a build, that need not be one that passed."""
        return self._previous[version] if version in self._previous else self.baseline_of(version)

    def earlier(self, version: str) -> list[str]:
        """The newest first. One may be measured but no longer listed."""
        line = {version: None}
        while (found := self.previous(next(reversed(line)))) and found not in line:
            line[found] = None
        return list(line)[1:]

    def retired_by(self, day: date) -> set[str]:
        return {name for name, target in self.targets.items() if target.retired and target.retired <= day}

    def allowed_differences(self, version: str) -> tuple[str, ...]:
        return self.targets[version].compare_despite if version in self.targets else ()


def name_of_build(target: str, build_id: str) -> str:
    if not (build_id and re.fullmatch(MODEL_VERSION_PATTERN, name := f"{target}-{build_id}")):
        remedy = "use lower-case letters, digits, dots, dashes and underscores, up to 100 with the target's name"
        raise InputError(f"--build {build_id[:40]!r} cannot be part of a version's name", remedy)
    return name
