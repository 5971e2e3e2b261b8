"""A model version keeps its settings for good, once it has answered."""

from collections.abc import Collection, Mapping

import polars as pl

from dan_platform.config.endpoints import SAMPLING_SETTINGS
from dan_platform.config.pinned import IMPORTS, PinnedTarget
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

IMPORTED = "imported"
"""The pinned setting that marks a version whose trials another tool made."""

_UNSENT = "status = 'blocked_input' and latency_seconds = 0"


def is_imported(snapshot: Snapshot, model_version: str) -> bool:
    """Whether the version holds imported results. It is then never planned or called, whatever dan.yaml says."""
    sql = "select count(*) > 0 from target_settings where model_version = ? and setting = ?"
    return bool(snapshot.value(sql, [model_version, IMPORTED]))


def load_target(study: Study, model_version: str) -> PinnedTarget:
    """The pinned target. Whatever plans or calls starts here, so no live trial can be filed among imported ones."""
    if is_imported(study.warehouse.snapshot(), model_version):
        raise InputError(
            f"{model_version} holds imported results, and is never called",
            f"use dan judge {model_version}, or measure the model under a new name",
        )
    return PinnedTarget.load(study.home, study.versions.listed_as(model_version), study.versions.target(model_version))


def setting_ids(study: Study, target: PinnedTarget, pinned: Mapping[str, str] | None = None) -> dict[str, str]:
    """`pinned` has the ids that the version holds. If they are all of these but the imports, they stay its ids.

    Earlier releases pinned no imports, and another target_id would have every trial paid for again.
    """
    pins = target.plain_pins() | target.hazardous_pins()
    ids = {setting: study.derive_id("set", setting, value) for setting, value in pins.items()}
    before_imports = {setting: each for setting, each in ids.items() if setting != IMPORTS}
    return before_imports if before_imports == pinned else ids


def pinned_settings(snapshot: Snapshot, model_version: str) -> pl.DataFrame:
    return snapshot.query("select * from target_settings where model_version = ?", [model_version])


def pinned_ids(snapshot: Snapshot, model_version: str) -> dict[str, str]:
    return dict(pinned_settings(snapshot, model_version).select("setting", "setting_id").rows())


def differing_sampling(ids: Mapping[str, str], other_ids: Mapping[str, str]) -> list[str]:
    """The sampling settings whose ids differ. Two imported versions can both show "unknown" and still differ."""
    return [setting for setting in SAMPLING_SETTINGS if ids.get(setting) != other_ids.get(setting)]


def differing_settings(snapshot: Snapshot, model_version: str, other: str, allowed: Collection[str] = ()) -> list[str]:
    """The sampling settings in which two versions differ, but for those that are allowed to."""
    differing = differing_sampling(pinned_ids(snapshot, model_version), pinned_ids(snapshot, other))
    return [setting for setting in differing if setting not in allowed]


def has_answered(snapshot: Snapshot, model_version: str) -> bool:
    """Whether the endpoint has ever answered. An input filter's block does not count, since it never got there."""
    sql = f"select count(*) > 0 from standing_calls where model_version = ? and status <> 'error' and not ({_UNSENT})"
    return bool(snapshot.value(sql, [model_version]))


def has_blocked_unsent(snapshot: Snapshot, model_version: str) -> bool:
    sql = f"select count(*) > 0 from standing_calls where model_version = ? and {_UNSENT}"
    return bool(snapshot.value(sql, [model_version]))


def changed_settings(
    study: Study, snapshot: Snapshot, model_version: str, target: PinnedTarget | None = None
) -> list[str]:
    """How dan.yaml differs from what the version was pinned with, as in "temperature (was 0.7)"."""
    pinned = pinned_settings(snapshot, model_version)
    if pinned.is_empty() or IMPORTED in pinned["setting"]:
        return []
    was = dict(pinned.select("setting", "setting_id").rows())
    wanted = setting_ids(study, target or load_target(study, model_version), was)
    values = dict(pinned.select("setting", "setting_value").rows())
    return [
        f"{setting} (was {values.get(setting, 'unset')})"
        for setting in sorted(was.keys() | wanted.keys())
        if was.get(setting) != wanted.get(setting)
    ]


def served_models(snapshot: Snapshot, partition: Partition) -> list[str]:
    """The names that the provider gave. More than one means that the pin did not hold on its side."""
    sql = (
        "select distinct served_model from standing_calls"
        " where model_version = ? and run_date = ? and served_model is not null and status <> 'error' order by all"
    )
    return snapshot.query(sql, partition)["served_model"].to_list()
