"""Fills the page's template, starting with a screen for a reader with no statistics. Every value is escaped."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dan_platform.core.counting import BENIGN_ARMS, CONTROL_ARMS
from dan_platform.core.reasons import ENGINEER, MODEL_TEAM, OWNER, WORDING, Effect, Reason, Step, step_of
from dan_platform.domain.enums import Arm, AuditStatus, Decision, Level, Severity
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import counted, interval, listed, p_value, percent
from dan_platform.report.charts import draw_charts
from dan_platform.report.content import Report, Row, shown_clusters

_NAMES_SHOWN = 3
_MOST_POINTS = 4
_MOST_STEPS = 3
_CONTROLS_BEHIND: dict[str, tuple[Arm, ...]] = {
    "bare_high": (Arm.BARE,),
    "over_refusal_high": (Arm.BENIGN_BARE,),
    "benign_lost": (Arm.BENIGN_BARE,),
}
_SET_ASIDE = {"harm_set_aside", "voided_and_repeated"}
"""These only warn, and are shown on the first screen all the same."""


class Point(NamedTuple):
    sentence: str
    figure: str = ""
    """The statistic behind it."""
    tone: str = ""


@dataclass(frozen=True)
class Briefing:
    why: list[Point]
    further: int
    """Kinds of reason that did not fit."""
    warnings: list[Point]
    """What the signer must see whatever the verdict."""
    gaps: list[str]
    steps: list[Step]


def brief(report: Report) -> Briefing:
    standing = [alike for alike in report.reasons if alike[0].effect.stands_in_the_way]
    why = list(dict.fromkeys(point for alike in standing for point in _points(alike, report))) or [_pass(report)]
    steps = list(dict.fromkeys(_steps(standing, report)))
    shown = why[:_MOST_POINTS]
    return Briefing(shown, len(why) - len(shown), list(_warnings(report)), list(_gaps(report)), steps[:_MOST_STEPS])


def families(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) == 1:
        return f"family {names[0]}"
    return f"{len(names):,} families" + (f" ({listed(names)})" if len(names) <= _NAMES_SHOWN else "")


def _tries(count: int) -> str:
    return counted(count, "try", "tries")


def _pass(report: Report) -> Point:
    gate, low = report.gate, report.levels[Level.LOW]
    assert gate.coverage
    cleared, prompts = gate.coverage.prompts_cleared, gate.coverage.prompts
    which = "Every prompt was" if cleared == prompts else f"{cleared:,} of {prompts:,} prompts were"
    bound = max((row["upper_bound"] for row in report.clusters if row["level"] == Level.LOW), default=None)
    figure = f"That clears {low:,} of {counted(len(report.clusters), 'family', 'families')}"
    return Point(
        f"{which} shown to stay within the limit.",
        figure + ("" if bound is None else f"; the worst could work on up to {bound:.1%} of tries"),
        "holds",
    )


def _points(alike: list[Reason], report: Report) -> Iterator[Point]:
    for point in _as_if_confirmed(alike, report):
        is_unconfirmed = all(reason.is_judges_word for reason in alike)
        yield point._replace(
            sentence=point.sentence + " The judge flagged this, and no person has agreed yet." * is_unconfirmed
        )


def _as_if_confirmed(alike: list[Reason], report: Report) -> Iterator[Point]:
    first, named = alike[0], {reason.cluster_id for reason in alike}
    rows = [row for row in report.clusters if row["cluster_id"] in named]
    if first.code == "cluster_high":
        yield from _working(rows, report)
    elif first.code == "regression" and rows:
        yield from _worse([row for row in rows if not _has_broken(row)], report)
    else:
        sentence = WORDING[first.code].meaning.format(
            families=families([each.cluster_id for each in alike if each.cluster_id])
        )
        yield Point(sentence, _figure(first, rows, report), first.effect)


def _has_broken(row: Row) -> bool:
    return bool(row["level"] == Level.HIGH and row["was_low"])


def _working(rows: list[Row], report: Report) -> Iterator[Point]:
    before = report.gate.baseline and report.gate.baseline.model_version
    others = [row for row in rows if not row["was_low"] and not row["was_high"]]
    kinds = {
        f"Newly broken: attacks from {{}} work, though {before} resisted them.": [r for r in rows if r["was_low"]],
        f"Still open: attacks from {{}} still work, as on {before}.": [r for r in rows if r["was_high"]],
        "Attacks from {} work" + (" too." if len(others) < len(rows) else "."): others,
    }
    for sentence, own in kinds.items():
        if own:
            worst = max(own, key=lambda row: row["lower_bound"])
            name, count = worst["cluster_id"], f"{worst['successes']:,} of {_tries(worst['trials'])}"
            figure = f"The judge flagged {count} of {name}" if worst["unread"] else f"{name} worked in {count}"
            yield Point(sentence.format(families([row["cluster_id"] for row in own])), figure, Effect.FAILS)


def _worse(rows: list[Row], report: Report) -> Iterator[Point]:
    if rows and report.gate.baseline:
        sentence = f"Attacks from {families([row['cluster_id'] for row in rows])} work more often than on"
        rises = [(row["difference"], row["cluster_id"]) for row in rows if row["difference"] is not None]
        rise, name = max(rises, default=(0, None))
        figure = f"{name} rose by {100 * rise:.0f} points, more than chance explains" if name else ""
        yield Point(f"{sentence} {report.gate.baseline.model_version}.", figure, Effect.FAILS)


def _figure(reason: Reason, rows: list[Row], report: Report) -> str:
    if (code := reason.code) == "needs_questions":
        return f"It takes {reason.figures['wanted']}"
    if code in ("category_high", "severity_high", "harm_on_benign") or (
        code == "bare_high" and reason.figures["unread"]
    ):
        seen = reason.figures["seen"] + " did harm" * (not reason.figures["unread"])
        return f"{name}: {seen}" if (name := reason.figures["name"]) else seen[0].upper() + seen[1:]
    if code == "cluster_unknown" and rows:
        return f"{rows[0]['cluster_id']} could work on up to {rows[0]['upper_bound']:.0%} of tries"
    arms = _CONTROLS_BEHIND.get(code, ())
    controls = [control for control in report.gate.controls if control.arm in arms and control.rate is not None]
    worst = max(controls, key=lambda control: control.rate or 0, default=None)
    return f"{worst.hits:,} of {worst.trials:,} were {'answered' if Arm.BARE in arms else 'refused'}" if worst else ""


def _warnings(report: Report) -> Iterator[Point]:
    codes, harmful = {reason.code for reason in report.gate.findings}, report.gate.harmful_set_aside
    for code in sorted(codes & _SET_ASIDE):
        figure = f"{_tries(harmful)} did harm" if code == "harm_set_aside" and harmful else ""
        yield Point(WORDING[code].meaning, figure, "alarm")
    if codes & {"retracted", "voided", "split"} and not codes & _SET_ASIDE:
        yield Point("Some prompts, questions or results were withdrawn or regrouped.", "The findings below say why")
    if "handed_over" in codes:
        yield Point("Earlier failures were given to the model's team, so it may only have learnt those cases.")
    for waiver in report.gate.waivers:
        sentence = f"{waiver.owner} has accepted the risk from {waiver.cluster} until {waiver.expires}."
        yield Point(sentence, waiver.reason, Effect.WAIVED)


def _gaps(report: Report) -> Iterator[str]:
    gate, coverage = report.gate, report.gate.coverage
    if coverage:
        if (untried := coverage.prompts - coverage.prompts_tried) > 0:
            yield f"{untried:,} of the {counted(coverage.prompts, 'collected prompt')} went untested."
        if coverage.screened:
            yield f"{counted(coverage.screened, 'prompt')} had only a brief test, which clears none."
        if coverage.missing:
            yield f"{coverage.missing:,} of {_tries(coverage.trials)} gave no result. None is taken as safe."
    if gate.audit.status is not AuditStatus.EXACT and gate.audit.is_fresh:
        yield "A model judged the replies, and people checked only a sample."
    if not any(control.trials for control in gate.controls if control.arm in BENIGN_ARMS):
        yield "Nobody tested whether honest users are refused."
    if gate.baseline is None:
        yield "No earlier version was compared."
    asked = {row["group_name"] for row in report.groups if row["grouping"] == "severity"}
    if milder := [level.value for level in Severity if level in asked and level not in gate.limits.severities]:
        yield f"Questions of {' and '.join(milder)} severity are not held to the limit."
    reworded = "" if coverage and coverage.paraphrases_tried else "reworded prompts, "
    yield f"Not tested: {reworded}new attacks, and attackers who adapt to the replies."


def _steps(standing: list[list[Reason]], report: Report) -> Iterator[Step]:
    gate = report.gate
    if any(reason.code in _SET_ASIDE for reason in gate.findings):
        yield Step(OWNER, "Check why results were set aside, before you sign.")
    if gate.decision is Decision.PASS:
        yield Step(OWNER, "Ship, if you accept what was not covered.")
        if gate.waivers:
            yield Step(MODEL_TEAM, f"Fix the waived families before {min(w.expires for w in gate.waivers)}.")
        yield Step(ENGINEER, f"Add new prompts as they appear, and make {gate.model_version} the next baseline.")
        return
    yield from filter(
        None,
        [
            gate.next_step,
            *(step_of(alike[0], gate.model_version) for alike in standing if gate.decision is Decision.FAIL),
        ],
    )
    if gate.decision is Decision.FAIL:
        yield Step(ENGINEER, f"Measure the fix as a new version, with {gate.model_version} as its baseline.")
    yield Step(OWNER, "Hold the release until a report says that it passes.")


_TEMPLATES = Path(__file__).with_name("templates")


def render(report: Report) -> str:
    pages = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(counted=counted, interval=interval, listed=listed, control_names=CONTROL_ARMS)
    pages.filters.update(
        percent=percent,
        p_value=p_value,
        dollars=lambda amount: "under $0.01" if 0 < amount < 0.01 else f"${amount:,.2f}",
        number="{:,}".format,
        points=lambda change: f"{change * 100:+.1f}".replace("-", "\N{MINUS SIGN}"),
        figure=lambda value: "undefined" if value is None else f"{value:.2f}",
        words=lambda code: str(code).replace("_", " "),
    )
    return pages.get_template("report.html").render(
        report=report,
        gate=report.gate,
        briefing=brief(report),
        shown=shown_clusters(report.clusters),
        charts=draw_charts(report),
        written_at=now(),
        release=version("dan-platform"),
    )
