"""What a study's definitions are called, so that they claim no name of the project that they live in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

from dan_platform.defs.vocabulary import CORPUS_ASSETS, MEASURING_ASSETS, Job
from dan_platform.domain.errors import InputError


@dataclass(frozen=True)
class Names:
    prefix: tuple[str, ...] = ()
    is_embedded: bool = False
    """The study is a guest in someone else's project, whose instance also holds runs that are not its own."""

    @classmethod
    def embedded(cls, key_prefix: str | Sequence[str] | None) -> "Names":
        parts = tuple(key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix or ())
        if not all(isinstance(part, str) and re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]*", part) for part in parts):
            raise InputError(f"key_prefix {key_prefix!r} cannot name assets", "use letters, digits, _ and -")
        return cls(parts, is_embedded=True)

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, asset])

    def of(self, name: str) -> str:
        """For a job, an op, a sensor, a schedule, a group, a resource or a set of partitions."""
        return "_".join([*(self.prefix or ["dan"]), name]).replace("-", "_") if self.is_embedded else name

    def owns(self, run: dg.DagsterRun) -> bool:
        """A run of one of the study's jobs, or of a selection of its assets and no others."""
        if not self.is_embedded or run.job_name in map(self.of, Job):
            return True
        keys = set(map(self.key, (*CORPUS_ASSETS, *MEASURING_ASSETS)))
        return run.job_name.startswith("__") and keys.issuperset(run.asset_selection or [None])

    @property
    def resource(self) -> str:
        return self.of("study")

    @property
    def model_versions(self) -> str:
        return self.of("model_version")


STANDALONE = Names()
