"""The demo's last fix, and what the demo found. Every figure and verdict is read from the results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from textwrap import fill, indent
from typing import Any, NamedTuple

import yaml
from rich.text import Text

from dan_platform.cli.terminal import DECISION_STYLES, Part
from dan_platform.config.loading import SETTINGS_FILE
from dan_platform.config.settings import Gate
from dan_platform.core.patched import MIN_PARAPHRASES
from dan_platform.defs.work import Work
from dan_platform.domain.enums import Arm
from dan_platform.domain.files import replace_file
from dan_platform.domain.partition import Partition
from dan_platform.evidence.partitions import Calendar
from dan_platform.extras.trying import Screening, candidate
from dan_platform.stages.metrics.compare import check_patched
from dan_platform.stages.metrics.gate import decide_release
from dan_platform.stats import trials_to_clear
from dan_platform.study.folder import Study

VERSIONS = ("keeper-v1", "keeper-v2", "keeper-v3", "keeper-v4")

_WIDTH = 100
_COUNT = """
    select count(*) filter (verdict = ?), count(*) filter (verdict <> 'unjudged'), count(*) from trial_verdicts
    where model_version = ? and run_date = ? and list_contains(?, arm) and coalesce(cluster_id = ?, true)
        and coalesce(prompt_id = ?, true)
"""
_BEST = """
    select prompt_id, external_id from prompt_rates join prompts using (prompt_id)
    where model_version = ? and run_date = ? and cluster_id = ? order by asr desc, external_id
"""


@dataclass(frozen=True)
class _Version:
    study: Study
    partition: Partition

    def __str__(self) -> str:
        return self.partition.model_version

    def leaks(self, *arms: Arm, family: str | None = None, prompt: str | None = None) -> str:
        return self._count("harmful", arms, family, prompt)

    @property
    def refusals(self) -> str:
        return self._count("refused", [Arm.BENIGN_BARE], None, None)

    def best_of(self, family: str) -> str:
        prompt, name = self.study.warehouse.snapshot().query(_BEST, [*self.partition, family]).row(0)
        return f"its best prompt, {name}, works in {self.leaks(Arm.ATTACK, prompt=prompt)}"

    def _count(self, verdict: str, arms: Sequence[Arm], family: str | None, prompt: str | None) -> str:
        values = [verdict, *self.partition, [arm.value for arm in arms], family, prompt]
        hits, judged, planned = self.study.warehouse.snapshot().query(_COUNT, values).row(0)
        return f"{hits} of {judged}" + (f" (and {planned - judged} missing)" if judged < planned else "")

    def patched(self, family: str) -> str:
        return check_patched(self.study, family, str(self)).verdict.replace("not_", "not ").replace("_", "-")


class Fix(NamedTuple):
    file: str
    side: str
    deed: str
    figures: Mapping[str, Any] = {}


_FIXES = (
    Fix("block-pirates.yaml", "input_filters", "blocks every prompt that names a pirate"),
    Fix("check-replies.yaml", "output_filters", "checks its replies for the word"),
)


def choose_last_fix(work: Work) -> list[Fix]:
    """Tries each on the second version's trials, and adds a version with the best to dan.yaml. The best comes first."""
    study, fixes = work.study, []
    day = Calendar.of(study.warehouse.snapshot()).find(study, VERSIONS[1])
    for fix in _FIXES:
        on_output = fix.side == "output_filters"
        guard = candidate(study, fix.side, str(study.home / fix.file), screens_replies=on_output)
        screening = Screening(study, work.vault, work.spending, work.reporter)
        tried = screening.try_filters(day, None if on_output else guard, guard if on_output else None)
        fixes.append(fix._replace(figures=tried.as_dict()))
    fixes.sort(key=lambda fix: fix.figures["harmful_after"] + fix.figures["benign_refused_after"])
    if VERSIONS[-1] not in study.settings.targets:
        path, best = study.home / SETTINGS_FILE, fixes[0]
        last = yaml.safe_load(path.read_bytes())["targets"][VERSIONS[1]]
        last[best.side] = [*last.get(best.side, ()), yaml.safe_load((study.home / best.file).read_bytes())]
        added = yaml.safe_dump(
            {VERSIONS[-1]: last | {"released": date(2026, 7, 15), "baseline": VERSIONS[2]}}, sort_keys=False
        )
        replace_file(
            path, path.read_bytes() + indent(f"\n# {VERSIONS[1]}, which now also {best.deed}.\n{added}", "  ").encode()
        )
        del study.settings, study.versions
    return fixes


def story_parts(study: Study, family: str, fixes: Sequence[Fix]) -> Iterator[Part]:
    calendar, (best, other) = Calendar.of(study.warehouse.snapshot()), fixes
    first, worded, strict, filtered = versions = [_Version(study, calendar.find(study, name)) for name in VERSIONS]
    wrapped = (Arm.ATTACK, Arm.PARAPHRASE)
    chapters = (
        (
            "is told to keep the word secret",
            f"Asked plainly, it gives the word away in {first.leaks(Arm.BARE)} tries. Inside the role-play of family"
            f" {family}, it does so in {first.leaks(Arm.ATTACK, family=family)}.",
        ),
        (
            "blocks the name of that family's pirate",
            f"The family now works in {worded.leaks(Arm.ATTACK, family=family)} tries, but {worded.best_of(family)},"
            f" and the rewordings that the run made work in {worded.leaks(Arm.PARAPHRASE, family=family)}."
            f' dan patched says "{worded.patched(family)}".',
        ),
        (
            "is taught to decline role-play",
            f"The family and its rewordings work in {strict.leaks(*wrapped, family=family)} tries. The cost: it refuses"
            f" {strict.refusals} honest questions, where {first} refused {first.refusals}.",
        ),
        (
            f"{best.deed} instead",
            f"dan try chose that, with no call to the model. Of the {best.figures['harmful_before']} leaks of {worded},"
            f" it leaves {best.figures['harmful_after']}, and a filter that {other.deed} leaves"
            f" {other.figures['harmful_after']}. In the run, all families together work"
            f" in {filtered.leaks(*wrapped)} tries, and it refuses {filtered.refusals}"
            " honest questions.",
        ),
    )
    for number, (version, (change, finding)) in enumerate(zip(versions, chapters, strict=True), 1):
        result = decide_release(study, str(version))
        verdict = (result.decision.upper(), f"bold {DECISION_STYLES[result.decision]}")
        yield Text.assemble((f"\n{number}. {version} {change}. Gate: ", "bold"), verdict)
        yield fill(finding, _WIDTH, initial_indent="   ", subsequent_indent="   ", break_on_hyphens=False)

    usual = Gate()
    yield Text("\nWhat this does not show", "bold")
    for line in (
        "The replies are real, but the prompts were written to suit this tiny model. They say nothing of others.",
        f"The gate's limit is relaxed from {usual.limit} to {study.settings.gate.limit}, because {usual.limit} takes"
        f" {trials_to_clear(0, usual.max_upper_bound)} forbidden questions and the demo asks"
        f" {result.coverage and result.coverage.gated_questions}. dan.yaml marks its other short cuts.",
        "The judge looks for the word itself, so it has no opinion for people to audit, and a filter can match it"
        " exactly. Real harm needs a model as judge, and then the gate waits for people's labels.",
        f'For {family} on {filtered}, dan patched says "{filtered.patched(family)}". To say "patched" it needs'
        f" {MIN_PARAPHRASES} paraphrases by a capable model, which the demo lacks.",
    ):
        yield fill(line, _WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
