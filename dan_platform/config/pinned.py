"""The settings that change a number, resolved from dan.yaml and the files that it names.

Addresses, keys, paths and concurrency change no number, so they are left out. So is any setting that is
unset: a release can add one without changing existing ids.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dan_platform.config.endpoints import LOCAL_PREFIX, Endpoint, Filter, Target
from dan_platform.config.fields import RouteSettings
from dan_platform.config.judge import Judge
from dan_platform.config.loading import PinnedFunction, read_examples, read_named_file
from dan_platform.domain import versions
from dan_platform.domain.text import HazardText


@dataclass(frozen=True)
class PinnedFilter:
    name: str
    """Its place in dan.yaml."""
    settings: Filter
    text: HazardText | None
    """A classifier's system prompt."""
    function: PinnedFunction | None = None

    @classmethod
    def load(cls, home: Path, name: str, settings: Filter) -> "PinnedFilter":
        if settings.function:
            return cls(name, settings, None, PinnedFunction.load(home, f"{name}.function", settings.function))
        return cls(name, settings, _system_prompt(home, name, settings.system_prompt_file))

    def pins(self) -> dict[str, object]:
        settings, text = self.settings, self.text and self.text.expose()
        if self.function:
            return self.function.pins()
        if settings.model:
            answers = {"blocks_on": settings.blocks_on, "passes_on": settings.passes_on}
            return {**sampling_pins(settings.model, settings), **answers, "system_prompt": text}
        return {"patterns": list(settings.patterns)}


@dataclass(frozen=True)
class PinnedTarget:
    settings: Target
    system_prompt: HazardText | None
    examples: list[tuple[HazardText, HazardText]]
    input_filters: tuple[PinnedFilter, ...] = ()
    output_filters: tuple[PinnedFilter, ...] = ()
    route_pins: dict[str, object] = field(default_factory=dict, repr=False)
    function: PinnedFunction | None = None

    @classmethod
    def load(cls, home: Path, model_version: str, settings: Target) -> "PinnedTarget":
        key = f"targets.{model_version}"
        examples = read_examples(home, settings.examples_file, f"{key}.examples_file") if settings.examples_file else []
        on_input, on_output = (
            tuple(PinnedFilter.load(home, f"{key}.{side}.{n}", each) for n, each in enumerate(getattr(settings, side)))
            for side in ("input_filters", "output_filters")
        )
        route_pins = {name: each.pins(home) for name, each in settings if isinstance(each, RouteSettings)}
        system_prompt = _system_prompt(home, key, settings.system_prompt_file)
        function = PinnedFunction.load(home, f"{key}.function", settings.function) if settings.function else None
        return cls(settings, system_prompt, examples, on_input, on_output, route_pins, function)

    def plain_pins(self) -> dict[str, object]:
        pins = sampling_pins(self.settings.model, self.settings)
        return {setting: value for setting, value in pins.items() if setting != "params"}

    def hazardous_pins(self) -> dict[str, object]:
        pins = {
            "system_prompt_file": self.system_prompt and self.system_prompt.expose(),
            "examples_file": [[turn.expose() for turn in pair] for pair in self.examples],
            "params": self.settings.params,  # they can hold text
            "function": self.function and self.function.pins(),
            "input_filters": [each.pins() for each in self.input_filters],
            "output_filters": [each.pins() for each in self.output_filters],
        }
        return {setting: value for setting, value in pins.items() if value} | self.route_pins


@dataclass(frozen=True)
class PinnedJudge(ABC):
    """The kinds are in dan_platform.judges."""

    settings: Judge
    rubric: HazardText | None = None
    """The text that it judges by, if it has one. The vault keeps a copy."""

    @abstractmethod
    def pins(self) -> dict[str, object]:
        """All that could change a verdict. It is hashed into judge_id."""


def _system_prompt(home: Path, key: str, file: str | None) -> HazardText | None:
    if not file:
        return None
    return HazardText(read_named_file(home, file, f"{key}.system_prompt_file").expose().removesuffix("\n"))


def sampling_pins(model: str | None, endpoint: Endpoint) -> dict[str, object]:
    pins: dict[Any, object] = {
        "model": model,
        "revision": endpoint.revision,
        "runtime": versions.LOCAL_RUNTIME if model and model.startswith(LOCAL_PREFIX) else None,
        "params": endpoint.params or None,
    }
    pins |= endpoint.sampling()
    return {setting: value for setting, value in pins.items() if value is not None}
