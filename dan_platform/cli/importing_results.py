"""Checks the options of `dan import results`, runs it, and says what came of it."""

import dataclasses
import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from pydantic import ValidationError
from rich.text import Text

from dan_platform.cli.options import invocation
from dan_platform.cli.terminal import Part
from dan_platform.config.endpoints import SAMPLING_SETTINGS, Endpoint
from dan_platform.defs import commands
from dan_platform.domain.enums import Polarity
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import MODEL_VERSION_PATTERN
from dan_platform.domain.reporting import counted, listed
from dan_platform.evidence.pins import IMPORTED
from dan_platform.extras.results.importing import ResultsSummary, import_results
from dan_platform.extras.results.selection import ImportRequest
from dan_platform.readers.labels import option_label


def version_name(name: str) -> str:
    if not re.fullmatch(MODEL_VERSION_PATTERN, name):
        raise InputError("--target is not a version's name", "use up to 100 lower-case letters, digits, . - or _")
    return name


def model_name(name: str | None) -> str | None:
    return option_label(name, "--model")


def day(written: str | None) -> date | None:
    try:
        return None if written is None else date.fromisoformat(written)
    except ValueError:
        raise InputError("--date is not a date", "write it as in 2026-01-31") from None


def sampling(entries: list[str]) -> dict[str, float | None]:
    """Held to the same ranges as in dan.yaml. `unset` is a setting that was left to the provider."""
    given = {name.strip(): value.strip() for name, _, value in (entry.partition("=") for entry in entries)}
    if set(given) - set(SAMPLING_SETTINGS):
        raise InputError("--setting names no sampling setting", f"use {', '.join(SAMPLING_SETTINGS)}")
    try:
        checked = Endpoint.model_validate({name: value for name, value in given.items() if value != "unset"})
    except ValidationError as error:
        cause = f"--setting {error.errors()[0]['loc'][0]} has no value in its range"
        raise InputError(cause, "write it as in --setting temperature=0.7 or --setting top_p=unset") from None
    return {name: getattr(checked, name) for name in given}


def polarities(entries: list[str]) -> dict[str, Polarity]:
    pairs = [entry.rpartition("=") for entry in entries]
    try:
        return {scorer or "*": Polarity(end.strip().lower()) for scorer, _, end in pairs}
    except ValueError:
        raise InputError("--harmful-when names no end of a score", "use high or low, or SCORER=high") from None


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
