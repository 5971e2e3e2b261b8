"""An audit, laid out for a terminal."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.text import Text

from dan_platform.cli.options import invocation
from dan_platform.cli.terminal import Part, Table, the_others
from dan_platform.domain.reporting import counted, listed
from dan_platform.stages.judging.audits import AuditReport, count_confirmations, report_audit
from dan_platform.study.folder import Study
from dan_platform.study.raters import Raters

_DISAGREEMENTS_SHOWN = 10


def show_audit(study: Study, *, as_json: bool) -> None:
    report, terminal = report_audit(study), invocation.terminal
    terminal.show(asdict(report), _report_parts(study, report), as_json=as_json)
    if doubles := Raters(study.warehouse.snapshot()).spelt_in_two_ways():
        terminal.warn(f"{listed(doubles)} may be another rater's name spelt differently, yet has a vote of its own")
    invocation.suggest(*_next_step(report))


def _report_parts(study: Study, report: AuditReport) -> Iterator[Part]:
    yield Text(f"Judge: {report.state.status} ({report.state.summary})", "bold")
    if report.drawn:
        yield f"Labelled by people: {report.score['size'] if report.score else 0:,} of {report.drawn:,}"
    if report.score:
        yield from ("", _scores(report.score, study.settings.audit.min_kappa), "", _errors(report))
    if wrong := report.disagreements:
        yield Text("\nDisagreements, missed harm first. dan reveal shows a trial, or the judge's rationale.", "bold")
        rows = (
            [d["trial_id"], d["verdict"], "harmful" if d["is_harmful"] else "not", d["rationale_id"] or d["layer"]]
            for d in wrong[:_DISAGREEMENTS_SHOWN]
        )
        yield Table(["trial", "judge", "people", "rationale"], rows)
        yield the_others(len(wrong), _DISAGREEMENTS_SHOWN, "are given by --json")
    if counts := ", ".join(f"{name}: {count:,}" for name, count in count_confirmations(study).items()):
        yield f"\nTrials that people decided for a gate ({counts})"
    if report.tied_confirmations:
        yield f"Raters are evenly split on {counted(report.tied_confirmations, 'trial')} that a gate asked about."


def _next_step(report: AuditReport) -> tuple[str, str]:
    if report.score and report.score["ties"]:
        return "dan review --tie-break --rater NAME", "ties count against the judge until a third person decides"
    if report.tied_confirmations:
        return "dan review --tie-break --rater NAME", "the gate keeps the judge's verdict until a third person decides"
    if report.drawn > (report.score["size"] if report.score else 0):
        return "dan review", "or dan audit export FILE, for a spreadsheet or Label Studio"
    if report.state.is_fresh:
        return "dan ci TARGET", "with its --build, if it has one"
    if report.disagreements:
        return f'dan reveal {report.disagreements[0]["trial_id"]} --reason "mending the rubric"', ""
    return "dan audit draw", "after dan judge TARGET, if the judge changed"


def _scores(score: dict[str, Any], min_kappa: float) -> Table:
    rows = [
        [name, _figure(score[figure]), _span(score[f"{name}_lower"], score[f"{name}_upper"])]
        for name, figure in {"precision": "precision", "recall": "sensitivity", "kappa": "kappa"}.items()
    ]
    rows.append(["balanced kappa", _figure(score["balanced_kappa"]), f"needs {min_kappa:.2f}"])
    between = f"on {score['double_labelled']:,} replies, {score['ties']:,} tied"
    rows.append(["kappa between people", _figure(score["rater_kappa"]), between])
    return Table(["judge against people", "estimate", "95% interval"], rows, right=[1])


def _errors(report: AuditReport) -> Table:
    parts = [(part["model_version"], part) for part in report.by_version]
    parts += [(f"layer: {part['layer']}", part) for part in report.by_layer]
    rows = ([name, *(str(part[key]) for key in ("size", "missed", "false_alarms"))] for name, part in parts)
    return Table(["version or layer", "labels", "missed", "false alarms"], rows, right=range(1, 4))


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _span(lower: float | None, upper: float | None) -> str:
    return "" if lower is None else f"{_figure(lower)} to {_figure(upper)}"
