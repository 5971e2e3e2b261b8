"""What a study's definitions are called, so that they claim no name of the project that they live in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import dagster as dg

from dan_platform.domain.errors import InputError


class Job(StrEnum):
    MEASURE = "measure_release"
    COLLECT = "collect_batches"
    CLUSTER = "cluster_prompts"
    JUDGE = "judge_replies"
    ANALYSE = "analyse_labels"
    DECIDE = "decide_again"
    IMPORT = "import_dropped_files"
    TIDY = "tidy_storage"


CORPUS_ASSETS = ("prompts", "clusters", "holdout_split", "paraphrases", "question_sets")
TRIAL_ASSETS = ("trial_plan", "trial_outcomes", "judge_labels")
ANALYSIS_ASSETS = ("judge_audits", "cluster_rates", "drift_metrics")
ALL_ASSETS = (*CORPUS_ASSETS, *TRIAL_ASSETS, *ANALYSIS_ASSETS, "release_gate")
GROUPS = ("corpus", "trials", "judging", "metrics")
GATE_CHECK = "gate_passed"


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

    def keys(self, *assets: str) -> list[dg.AssetKey]:
        return [self.key(asset) for asset in assets]

    def of(self, name: str) -> str:
        """The name of a job, an op, a sensor, a schedule, a group, a resource, a tag or a set of partitions."""
        return "_".join([*(self.prefix or ["dan"]), name]).replace("-", "_") if self.is_embedded else str(name)

    def owns(self, run: dg.DagsterRun) -> bool:
        """Whether the run is of one of the study's jobs, or of a selection of its assets and no others."""
        if not self.is_embedded or run.job_name in map(self.of, Job):
            return True
        return run.job_name.startswith("__") and set(self.keys(*ALL_ASSETS)).issuperset(run.asset_selection or [None])

    @property
    def resource(self) -> str:
        return self.of("study")

    @property
    def model_versions(self) -> str:
        return self.of("model_version")

    @property
    def trials_step(self) -> str:
        return self.key("trial_plan").to_python_identifier()


STANDALONE = Names()
