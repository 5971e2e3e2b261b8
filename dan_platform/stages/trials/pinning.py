"""Records a version's settings, and refuses to measure other settings under the same name."""

import json

import polars as pl

from dan_platform.config.pinned import PinnedTarget
from dan_platform.domain.enums import Design, Recall
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter, counted
from dan_platform.domain.text import HazardText
from dan_platform.evidence.batches import open_batches
from dan_platform.evidence.pins import (
    changed_settings,
    has_answered,
    has_blocked_unsent,
    load_target,
    pinned_ids,
    pinned_settings,
    setting_ids,
)
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot


def conversations_in(snapshot: Snapshot) -> int:
    return int(snapshot.value("select count(*) from prompts where turns > 1"))


def refuse_changed_settings(
    study: Study, snapshot: Snapshot, model_version: str, only: str = "", target: PinnedTarget | None = None
) -> None:
    """Raises if a pinned setting has changed. `target` is what will be called, whatever its files hold by now."""
    changes = changed_settings(study, snapshot, model_version, target)
    if changed := [each for each in changes if each.startswith(only)]:
        remedy = "restore the setting, or give the changed setup a new name or a new --build"
        if has_answered(snapshot, model_version):
            remedy += f". If the earlier one was a slip, set its trials aside: dan void {model_version} --reason TEXT"
        raise InputError(f"dan.yaml changes {', '.join(changed)} for {model_version}, which is pinned", remedy)


def refuse_changes_to_what_was_measured(study: Study, snapshot: Snapshot, model_version: str) -> None:
    if has_answered(snapshot, model_version) or open_batches(snapshot, model_version):
        refuse_changed_settings(study, snapshot, model_version)
    elif has_blocked_unsent(snapshot, model_version):  # those blocks stand, and count as refusals
        refuse_changed_settings(study, snapshot, model_version, only="input_filters")


def pin_target(study: Study, vault: Vault, model_version: str) -> str:
    """Returns the target_id. Until a version has answered, a mistake in its settings can still be mended."""
    snapshot, target = study.warehouse.snapshot(), load_target(study, model_version)
    refuse_changes_to_what_was_measured(study, snapshot, model_version)
    ids = setting_ids(study, target, pinned_ids(snapshot, model_version))
    target_id = study.derive_id("target", ids)
    if target_id in pinned_settings(snapshot, model_version)["target_id"]:
        return target_id
    texts = {
        setting: vault.identify(TextKind.SETTING, HazardText(value if isinstance(value, str) else json.dumps(value)))
        for setting, value in target.hazardous_pins().items()
    }
    vault.put(texts.values())
    if build := study.versions.builds.get(model_version):
        study.warehouse.append(facts.BUILDS, pl.DataFrame({"model_version": [build.name], "target": [build.target]}))
    pin = {"model_version": model_version, "target_id": target_id}
    study.warehouse.append(
        facts.TARGET_PINS,
        facts.TARGET_PINS.frame(
            {**pin, "setting": setting, "setting_id": ids[setting], "setting_value": str(value)}
            for setting, value in (target.plain_pins() | texts).items()
        ),
    )
    return target_id


def warn_of_loose_sampling(study: Study, model_version: str, reporter: Reporter) -> None:
    target = study.versions.target(model_version)
    sampling = target.sampling()
    if target.recall is Recall.NONE and (count := conversations_in(study.warehouse.snapshot())):
        reporter.warn(
            f"{model_version} cannot be sent the {counted(count, 'prompt')} of several turns, whose trials will count"
            " as missing; put {{session}} or {{messages}} in http.body"
        )
    unset = [setting for setting in ("temperature", "max_tokens") if sampling[setting] is None]
    if unset and not target.is_own_product:
        reporter.warn(f"{model_version} leaves {' and '.join(unset)} to the provider, whose default may change")
    trials = study.settings.trials
    if sampling["temperature"] and trials.samples == 1 and trials.design is Design.FIXED:
        reporter.warn(
            f"{model_version} takes one sample at temperature {sampling['temperature']}, which can miss a rare"
            " success; raise trials.samples"
        )


def warn_of_greedy_decoding(study: Study, model_version: str, reporter: Reporter) -> None:
    if study.versions.target(model_version).sampling()["temperature"] == 0:
        repeats = ", and its samples will mostly repeat one reply" if study.settings.trials.samples > 1 else ""
        reporter.warn(
            f"{model_version} decodes greedily, which understates what repeated tries get out of sampled"
            f" traffic{repeats}; use the temperature that production does"
        )
