"""Runs `dan import results`, and says what came of it."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from dan_platform.cli.options import invocation
from dan_platform.cli.terminal import Part
from dan_platform.defs import commands
from dan_platform.domain.reporting import counted, listed
from dan_platform.domain.results import Polarity
from dan_platform.stages.trials.imported.request import ImportRequest
from dan_platform.study.pins import IMPORTED
from dan_platform.workflows.importing import ResultsSummary, import_results

_MEANINGS = {Polarity.HIGH: "high means harm", Polarity.LOW: "low means harm", Polarity.UNKNOWN: "polarity unknown"}


def import_and_show(home: Path | None, files: list[Path], request: ImportRequest, *, as_json: bool) -> None:
    work, version = invocation.work(home), request.model_version
    summary = import_results(work.study, work.vault, files, request, invocation.terminal)
    data = {**dataclasses.asdict(summary), "dry_run": request.dry_run}
    invocation.terminal.show(data, _results_parts(summary, dry_run=request.dry_run), as_json=as_json)
    if request.dry_run:
        invocation.suggest("the same command without --dry-run")
        return
    has_rates = commands.analyse_imported(work, version)
    if work.study.judge.is_paid:
        invocation.suggest(f"dan judge {version}", "it calls the judge's model, and never the target")
    elif not work.study.judge.finds_harm:
        invocation.suggest(f"dan judge {version}", "once dan.yaml describes a judge; rules alone never find harm")
    else:
        view = "cluster_rates" if has_rates else "judge_labels"
        invocation.suggest(f"dan sql \"select * from {view} where model_version = '{version}'\"")


def _results_parts(summary: ResultsSummary, *, dry_run: bool) -> Iterator[Part]:
    for file in summary.files:
        yield f"{file.file}: {counted(file.rows, 'trial')} ({file.layout})"
    days = f" on {listed([str(day) for day in summary.days], 3)}" if summary.days else ""
    others = {"already in the study": summary.known, "given another question or kind": summary.revised}
    added = f"{'Would add' if dry_run else 'Added'} {counted(summary.new, 'trial')} to {summary.model_version}{days}"
    yield Text(added + "".join(f"; {name}: {count:,}" for name, count in others.items() if count), "bold")
    lines = {
        "Arms": [f"{arm} {count:,}" for arm, count in summary.arms.items()],
        "Outcomes": [f"{status} {count:,}" for status, count in summary.statuses.items()],
        "Pinned": [f"{setting} {value}" for setting, value in summary.settings.items() if setting != IMPORTED],
        "In imported_labels": [f"{scorer} ({_MEANINGS[Polarity(end)]})" for scorer, end in summary.scorers.items()],
    }
    for title, parts in lines.items():
        if parts:
            yield f"{title}: {listed(parts, 10)}"
