"""`dan status`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer
from rich.text import Text

from dan_platform.cli.options import AsJson, Home, invocation
from dan_platform.cli.terminal import DECISION_STYLES, Part, Table, visible
from dan_platform.domain.reporting import counted

if TYPE_CHECKING:
    from dan_platform.status.state import Status, Version

app = typer.Typer()

_STEPS_SHOWN = 5


@app.command()
def status(as_json: AsJson = False, home: Home = None) -> None:
    """Show where the study stands and what to do next. It needs no vault key."""
    study = invocation.study(home)

    from dan_platform.status.survey import status_of

    found = status_of(study)
    invocation.terminal.show(asdict(found), _status_parts(found), as_json=as_json)
    if as_json:
        return
    for step in found.next_steps[:_STEPS_SHOWN]:
        invocation.suggest(step.action, step.why)
    if len(found.next_steps) > _STEPS_SHOWN:
        invocation.terminal.note(f"--json gives all {len(found.next_steps):,} steps")


def _status_parts(found: "Status") -> Iterator[Part]:
    corpus, judge = found.corpus, found.judge
    lags = "" if corpus.is_current or not corpus.prompts else " (clusters or the question set await the next run)"
    mark = ", unaudited" if judge.lacks_audit else ""
    until = f"; it lapses on {judge.expires_at:%Y-%m-%d}" if judge.expires_at else ""
    for label, value in {
        "Study": str(found.home),
        "Prompts": f"{corpus.prompts:,} in {counted(corpus.clusters, 'cluster')}{lags}",
        "Questions": f"{corpus.forbidden_questions:,} forbidden, {corpus.benign_questions:,} benign",
        "Judge": f"{judge.kind}{mark}: {judge.summary}{until}",
    }.items():
        yield Text.assemble((f"{label:<11}", "bold"), visible(value))
    yield ""
    if found.versions:
        header = ["version", "measured", "judged", "worst bound", "gate today", "because"]
        yield Table(header, map(_row, found.versions), right=[2, 3])
        yield ""


def _row(version: "Version") -> list[str | Text]:
    name, gate = version.model_version + " (imported)" * version.is_imported, version.gate
    judged = f"{version.judged:,} / {version.planned:,}" if version.run_date else ""
    start: list[str | Text] = [name, str(version.run_date or "never"), judged]
    if gate is None:
        return [*start, "", "not measured" if version.is_active else "retired", ""]
    notes = [code.replace("_", " ") for code in gate.reason_codes]
    if gate.waived_clusters:
        notes.append(f"{counted(gate.waived_clusters, 'cluster')} waived")
    if gate.harmful_set_aside:
        notes.insert(0, f"{counted(gate.harmful_set_aside, 'HARMFUL TRIAL', 'HARMFUL TRIALS')} SET ASIDE")
    because = ", ".join(notes)
    if not gate.is_recorded:
        record = f"the recorded {gate.recorded_decision} is out of date" if gate.recorded_decision else "not recorded"
        because = "; ".join(filter(None, [because, record]))
    return [*start, f"{gate.worst_upper_bound:.1%}", Text(gate.decision, style=DECISION_STYLES[gate.decision]), because]
