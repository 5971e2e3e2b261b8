"""What a run may be asked to do. The Launchpad shows these, and each can also be given as a run tag."""

from typing import Any, TypeVar

import dagster as dg
from pydantic import Field

from dan_platform.defs.partitions import is_tagged
from dan_platform.defs.vocabulary import CLUSTERS_TAG

Options = TypeVar("Options", bound=dg.Config)


class CorpusOptions(dg.Config):
    rebuild: bool = Field(default=False, description="Derive it again, even if it is current.")


class PlanOptions(dg.Config):
    replicate: bool = Field(default=False, description="Measure afresh, even if today's measurement is complete.")
    gate_only: bool = Field(default=False, description="Try and clear only each cluster's representatives.")
    clusters: list[str] = Field(default=[], description="Plan only these clusters, such as C7, and the controls.")


class JudgeOptions(dg.Config):
    ask_again: bool = Field(default=False, description="Go back to the replies on which the judge gave no verdict.")


def options_of(kind: type[Options], config: dict[str, Any], run: dg.DagsterRun) -> Options:
    """An option is on if either the config or its tag says so."""
    tagged = {
        name: run.tags.get(CLUSTERS_TAG, "").split() if name == "clusters" else is_tagged(run, f"dan/{name}")
        for name in kind.model_fields
    }
    return kind(**{name: config.get(name) or tagged[name] for name in tagged})
