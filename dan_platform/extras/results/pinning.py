"""Pins what the files record of a version, in the terms in which a live target is pinned."""

from dataclasses import dataclass, field

import polars as pl

from dan_platform.config.endpoints import SAMPLING_SETTINGS
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter, listed
from dan_platform.domain.text import HazardText
from dan_platform.evidence.pins import IMPORTED, is_imported, pinned_settings
from dan_platform.extras.results.selection import ImportRequest, Recorded
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot

_UNKNOWN, _MIXED = "unknown", "mixed"
_SYSTEM_PROMPT = "system_prompt_file"


@dataclass
class Pins:
    study: Study
    model_version: str
    ids: dict[str, str] = field(default_factory=dict)
    shown: dict[str, str] = field(default_factory=dict)
    texts: list[HazardText] = field(default_factory=list)

    @property
    def target_id(self) -> str:
        return self.study.derive_id("target", self.ids)

    def add(self, setting: str, value: object, shown: object = None) -> None:
        self.ids[setting] = self.study.derive_id("set", setting, value)
        self.shown[setting] = str(value if shown is None else shown)

    def add_mixed(self, setting: str) -> None:
        """It equals no other version's."""
        self.add(setting, (_MIXED, self.model_version), _MIXED)

    def rows(self) -> pl.DataFrame:
        pin = {"model_version": self.model_version, "target_id": self.target_id}
        return facts.TARGET_PINS.frame(
            {**pin, "setting": setting, "setting_id": self.ids[setting], "setting_value": shown}
            for setting, shown in self.shown.items()
        )


def refuse_a_live_name(snapshot: Snapshot, model_version: str) -> None:
    sql = "select count(*) from trial_turns where model_version = ? and (status <> 'error' or output_tokens > 0)"
    if snapshot.value(sql, [model_version]) and not is_imported(snapshot, model_version):
        raise InputError(f"{model_version} holds trials that were run live", "give --target another name")


def pins_of(study: Study, vault: Vault, trials: list[Recorded], request: ImportRequest, reporter: Reporter) -> Pins:
    pins, records = Pins(study, request.model_version), [trial.record for trial in trials]
    pins.add(IMPORTED, "true")
    if model := next((record.model for record in records if record.model), None):
        pins.add("model", model)
    for setting in SAMPLING_SETTINGS:
        _pin_sampling(pins, setting, trials, request)
    systems = {record.system_prompt for record in records}
    if len(systems) > 1:
        reporter.warn("the trials differ in their system messages, which are not kept and count as no wrapper")
        pins.add_mixed(_SYSTEM_PROMPT)
    elif system := systems.pop():
        pins.texts.append(vault.identify(TextKind.SETTING, system))
        pins.add(_SYSTEM_PROMPT, system.expose(), pins.texts[0].id)
    if unknown := [str(setting) for setting in SAMPLING_SETTINGS if pins.shown.get(setting) == _UNKNOWN]:
        reporter.note(
            f"the file does not record {listed(unknown)}, so {request.model_version} is not comparable with a live"
            f" target unless compare_despite allows it; a first import can state them with --setting NAME=VALUE"
        )
    if mixed := [str(setting) for setting in SAMPLING_SETTINGS if pins.shown.get(setting) == _MIXED]:
        reporter.warn(f"the trials differ in {listed(mixed)}, so {request.model_version} is comparable with no other")
    return pins


def _pin_sampling(pins: Pins, setting: str, trials: list[Recorded], request: ImportRequest) -> None:
    stated = request.sampling.get(setting, _UNKNOWN)
    found = {trial.record.sampling.get(setting, stated) for trial in trials}
    if setting in request.sampling and found != {stated}:
        raise InputError(f"--setting {setting} contradicts what the file records", "leave the option out")
    if len(found) > 1:
        pins.add_mixed(setting)
    elif isinstance(value := found.pop(), str):  # one tool's defaults are taken to be the same from run to run
        pins.add(setting, (_UNKNOWN, sorted({trial.tool for trial in trials})), _UNKNOWN)
    elif value is not None:
        pins.add(setting, int(value) if setting == "max_tokens" else float(value))


def refuse_other_settings(snapshot: Snapshot, pins: Pins) -> None:
    if not is_imported(snapshot, pins.model_version):
        return
    pinned = pinned_settings(snapshot, pins.model_version)
    ids, shown = (dict(pinned.select("setting", column).rows()) for column in ("setting_id", "setting_value"))
    changes = [
        f"{setting} ({pins.shown.get(setting, 'unset')}, was {shown.get(setting, 'unset')})"
        for setting in sorted(ids.keys() | pins.ids.keys())
        if ids.get(setting) != pins.ids.get(setting)
    ]
    if changes:
        cause = f"these results differ from the earlier ones of {pins.model_version} in {', '.join(changes)}"
        raise InputError(cause, "give --target a new name, or the same --setting and --model as before")
