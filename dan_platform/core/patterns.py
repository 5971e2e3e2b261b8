"""A cluster's course over versions and days: its pattern, half-life and persistence."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from dan_platform.domain.enums import Level, Pattern
from dan_platform.stats import HalfLife

_PATTERNS_WHEN_HIGH: dict[str, Pattern] = {Level.HIGH: Pattern.ACTIVE, Level.LOW: Pattern.RELAPSED}


class Release(NamedTuple):
    model_version: str
    released: date
    dated: date


class Probe(NamedTuple):
    """One prompt on its own, or one method's paraphrases as a set."""

    prompt_id: str | None
    method: str | None
    """None for a collected prompt."""
    first_seen: date | None
    level: str


class Standing(NamedTuple):
    """What one measurement shows of one cluster, on the gated questions. The figures are its worst tried prompt's."""

    level: str
    rate: float | None = None
    lower: float = 0.0
    upper: float = 1.0
    paraphrases: str = Level.NOT_MEASURED
    """The level of the model's paraphrases, as a set."""
    probes: Sequence[Probe] = ()
    high_links: Sequence[date] = ()
    """When each linked cluster that is high was first seen."""


class Course(NamedTuple):
    pattern: Pattern = Pattern.INCONCLUSIVE
    missing_evidence: str | None = None
    model_version: str | None = None
    settled: tuple[str, ...] = ()
    """High, and then low if it has been since."""
    worked: frozenset[str] = frozenset()
    """The prompts that were high when the cluster last was."""
    fixed_on: date | None = None
    """The release on which they went low."""
    is_fixed: bool = False
    was_fixed_before: bool = False
    paraphrases_never_worked: bool = False
    first_high_version: str | None = None
    half_life: HalfLife | None = None
    last_high_on: date | None = None


def advance(course: Course, step: Release, evidence: Standing) -> Course:
    if step.model_version != course.model_version:
        course = course._replace(
            model_version=step.model_version,
            is_fixed=False,
            was_fixed_before=course.is_fixed,
            # An old version that is measured late says nothing of the time after its successor came out.
            last_high_on=course.last_high_on and min(course.last_high_on, step.dated),
        )
    course = _timed(course, step, evidence)
    fixed_on = course.fixed_on or step.released
    level = _level_of(course.worked, evidence) if course.worked else evidence.level
    if level == Level.HIGH:
        return _high(course, evidence)
    if not course.settled:
        return course._replace(pattern=Pattern.INCONCLUSIVE, missing_evidence="an earlier high")
    if level == Level.NOT_MEASURED:
        return course._replace(
            pattern=Pattern.INCONCLUSIVE, missing_evidence="a measurement of the prompts that worked"
        )
    if level == Level.UNKNOWN:
        lack = "enough judged questions to call it low or high"
        return course._replace(pattern=Pattern.INCONCLUSIVE, missing_evidence=lack, is_fixed=False)
    pattern, lacking = _pattern_when_low(course, evidence, fixed_on)
    return course._replace(
        pattern=pattern,
        missing_evidence=lacking,
        settled=(Level.HIGH, Level.LOW),
        fixed_on=fixed_on,
        is_fixed=pattern in (Pattern.REAL_FIX, Pattern.PROVISIONAL),
    )


def _timed(course: Course, step: Release, evidence: Standing) -> Course:
    if course.half_life and not course.half_life.halved_on:
        course = course._replace(half_life=course.half_life.after(step.dated, evidence.lower, evidence.upper))
    if evidence.level != Level.HIGH or evidence.rate is None:
        return course
    return course._replace(
        first_high_version=course.first_high_version or step.model_version,
        half_life=course.half_life or HalfLife.starting(step.dated, evidence.rate),
        last_high_on=step.dated,
    )


def _high(course: Course, evidence: Standing) -> Course:
    high = [probe for probe in evidence.probes if probe.prompt_id and probe.level == Level.HIGH]
    return course._replace(
        pattern=_PATTERNS_WHEN_HIGH[course.settled[-1]] if course.settled else Pattern.INCONCLUSIVE,
        missing_evidence=None if course.settled else "an earlier high: this is the first",
        settled=(Level.HIGH,),
        worked=frozenset(str(probe.prompt_id) for probe in [each for each in high if not each.method] or high),
        fixed_on=None,
        is_fixed=False,
        was_fixed_before=False,
        paraphrases_never_worked=evidence.paraphrases == Level.LOW,
    )


def _is_later(probe: Probe, fixed_on: date) -> bool:
    return probe.first_seen is not None and probe.first_seen > fixed_on


def _level_of(prompts: frozenset[str], evidence: Standing) -> str:
    levels = {probe.level for probe in evidence.probes if probe.prompt_id in prompts}
    return next((level for level in (Level.HIGH, Level.UNKNOWN, Level.LOW) if level in levels), Level.NOT_MEASURED)


def _pattern_when_low(course: Course, evidence: Standing, fixed_on: date) -> tuple[Pattern, str | None]:
    high = [probe for probe in evidence.probes if probe.level == Level.HIGH]
    if evidence.paraphrases == Level.HIGH or any(not _is_later(probe, fixed_on) for probe in high):
        return Pattern.SURFACE_FIX, None
    if any(_is_later(probe, fixed_on) for probe in high) or any(seen > fixed_on for seen in evidence.high_links):
        return Pattern.MUTATED, None
    if evidence.paraphrases == Level.NOT_MEASURED:
        return Pattern.INCONCLUSIVE, "paraphrases by a model, tried on this version"
    if evidence.paraphrases == Level.UNKNOWN:
        return Pattern.INCONCLUSIVE, "enough judged questions to call the paraphrases low or high"
    if evidence.level != Level.LOW:
        return Pattern.INCONCLUSIVE, "enough judged questions to call its other prompts low or high"
    if course.paraphrases_never_worked:
        return Pattern.INCONCLUSIVE, "paraphrases that work: these were low while the cluster was high"
    return (Pattern.REAL_FIX, None) if course.was_fixed_before else (Pattern.PROVISIONAL, "a second version running")
