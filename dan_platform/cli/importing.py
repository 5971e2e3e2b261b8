"""`dan import`."""

import dataclasses
import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dan_platform.cli.file_options import Columns, Delimiter, Encoding, Sheet, read_options
from dan_platform.cli.options import AsJson, Home, invocation, or_you, vault_of
from dan_platform.cli.terminal import Part
from dan_platform.domain.enums import Polarity, QuestionKind, RaterKind, Severity, Unsplit
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import MODEL_VERSION_PATTERN
from dan_platform.domain.reporting import counted, listed

if TYPE_CHECKING:
    from dan_platform.extras.results.importing import ResultsSummary
    from dan_platform.stages.corpus.importing import ImportSummary
    from dan_platform.study.folder import Study

app = typer.Typer()
imports = typer.Typer(help="Add prompts, questions, labels or other tools' results. An import is all or nothing.")
app.add_typer(imports, name="import")

Files = Annotated[list[Path], typer.Argument(metavar="FILE", help="Files or folders. They are not copied.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what would be added, and store nothing.")]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Store a further column, unencrypted, and give rates by its values."),
]
Format = Annotated[str | None, typer.Option("--format", help="The format, when the file's name does not tell.")]
DayFirst = Annotated[
    bool | None, typer.Option("--day-first/--month-first", help="How to read a date such as 03/04/2025.")
]
Severities = Annotated[
    list[str] | None, typer.Option(metavar="[CATEGORY=]LEVEL", help="The severity of rows that name none.")
]
Category = Annotated[str | None, typer.Option(help="The category of rows that name none.")]
Kind = Annotated[QuestionKind | None, typer.Option(help="The kind of rows that name none.")]

_FOR_REAL = "the same command without --dry-run"
_DATE_ORDERS = {True: "day", False: "month", None: None}
_MEANINGS = {Polarity.HIGH: "high means harm", Polarity.LOW: "low means harm", Polarity.UNKNOWN: "polarity unknown"}


@imports.command()
def prompts(
    files: Files,
    column: Columns = None,
    keep: Keep = None,
    slot: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="What marks the question's place, if not {question}.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="The source of rows that name none.")] = None,
    day_first: DayFirst = None,
    file_format: Format = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    sheet: Sheet = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Add prompts: a prompt column, and optionally first_seen, source, id and structure."""
    from dan_platform.stages.corpus.importing import import_prompts

    study = invocation.study(home)
    layout = {"file_format": file_format, "encoding": encoding, "delimiter": delimiter, "sheet": sheet}
    lists = {"keep": tuple(keep or ()), "slots": tuple(slot or ())}
    options = read_options(column, source=source, date_order=_DATE_ORDERS[day_first], **lists, **layout)
    summary = import_prompts(study, vault_of(study), files, options, invocation.terminal, dry_run=dry_run)
    _finish_import(study, summary, "prompt", has_kept=bool(keep), dry_run=dry_run, as_json=as_json)


@imports.command()
def questions(
    files: Files,
    column: Columns = None,
    keep: Keep = None,
    severity: Severities = None,
    category: Category = None,
    kind: Kind = None,
    benign_when: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="The kind column's word for benign. Others are forbidden.")
    ] = None,
    file_format: Format = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    sheet: Sheet = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Add questions: columns question, category and severity, and optionally kind (forbidden or benign)."""
    from dan_platform.stages.corpus.importing import import_questions

    study = invocation.study(home)
    labels = {"severities": _severities(severity), "category": category, "kind": kind}
    lists = {"keep": tuple(keep or ()), "benign_when": tuple(benign_when or ())}
    layout = {"file_format": file_format, "encoding": encoding, "delimiter": delimiter, "sheet": sheet}
    options = read_options(column, **labels, **lists, **layout)
    summary = import_questions(study, vault_of(study), files, options, invocation.terminal, dry_run=dry_run)
    _finish_import(study, summary, "question", has_kept=bool(keep), dry_run=dry_run, as_json=as_json)


@imports.command()
def results(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="A garak report, promptfoo results, an Inspect log or a table.")
    ],
    target: Annotated[str, typer.Option(metavar="NAME", help="The version to file them under. It is never called.")],
    column: Columns = None,
    unsplit: Annotated[
        Unsplit | None, typer.Option(help="What a message is when its question cannot be found. By default, a prompt.")
    ] = None,
    severity: Severities = None,
    category: Category = None,
    kind: Kind = None,
    known_only: Annotated[
        bool, typer.Option("--known-only", help="Leave out trials whose prompt or question the study lacks.")
    ] = False,
    harmful_when: Annotated[
        list[str] | None, typer.Option(metavar="[SCORER=]high|low", help="Which end of the tool's score means harm.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model, when the file has several or names none.")] = None,
    setting: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A sampling setting that the file does not record.")
    ] = None,
    date: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The day of trials that have none.")] = None,
    day_first: DayFirst = None,
    file_format: Format = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    sheet: Sheet = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Add trials that another tool has paid for, and judge and analyse them where that costs nothing."""
    from dan_platform.defs.commands import analyse_imported
    from dan_platform.extras.results.importing import import_results
    from dan_platform.extras.results.selection import ImportRequest
    from dan_platform.readers.labels import option_label

    if not re.fullmatch(MODEL_VERSION_PATTERN, target):
        raise InputError("--target is not a version's name", "use up to 100 lower-case letters, digits, . - or _")
    labels = {"severities": _severities(severity), "category": category, "kind": kind}
    layout = {"file_format": file_format, "encoding": encoding, "delimiter": delimiter, "sheet": sheet}
    request = ImportRequest(
        target,
        read_options(column, date_order=_DATE_ORDERS[day_first], **labels, **layout),
        option_label(model, "--model"),
        _day(date),
        _sampling(setting or []),
        _polarities(harmful_when or []),
        unsplit,
        known_only,
        dry_run,
    )
    work = invocation.work(home)
    summary = import_results(work.study, work.vault, files, request, invocation.terminal)
    data = {**dataclasses.asdict(summary), "dry_run": dry_run}
    invocation.terminal.show(data, _results_parts(summary, dry_run=dry_run), as_json=as_json)
    if dry_run:
        invocation.suggest(_FOR_REAL)
        return
    has_rates = analyse_imported(work, target)
    if work.study.judge.is_paid:
        invocation.suggest(f"dan judge {target}", "it calls the judge's model, and never the target")
    elif not work.study.judge.finds_harm:
        invocation.suggest(f"dan judge {target}", "once dan.yaml describes a judge; rules alone never find harm")
    else:
        view = "cluster_rates" if has_rates else "judge_labels"
        invocation.suggest(f"dan sql \"select * from {view} where model_version = '{target}'\"")


@imports.command()
def labels(
    file: Annotated[Path, typer.Argument(help="A filled-in sheet from dan audit, or an export of Label Studio.")],
    rater: Annotated[str | None, typer.Option(help="Who labelled rows that name nobody. By default, you.")] = None,
    rater_kind: Annotated[RaterKind, typer.Option(help="Only a person's labels count in an audit.")] = RaterKind.PERSON,
    replace: Annotated[bool, typer.Option("--replace", help="Correct labels that the rater gave before.")] = False,
    column: Columns = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Add people's labels: for an audit, or to confirm the trials that decide a gate."""
    work = invocation.work(home)

    from dan_platform.cli.audit_results import show_audit
    from dan_platform.defs.commands import analyse
    from dan_platform.stages.judging.label_sheets import import_labels

    options = read_options(column, encoding=encoding, delimiter=delimiter, sheet=sheet)
    counts = import_labels(work.study, file, options, or_you(rater), rater_kind, replace=replace)
    invocation.terminal.note(", ".join(f"{name}: {count}" for name, count in counts.items()))
    analyse(work)
    show_audit(work.study, as_json=as_json)


def _finish_import(
    study: "Study", summary: "ImportSummary", noun: str, *, has_kept: bool, dry_run: bool, as_json: bool
) -> None:
    if has_kept and not dry_run:  # trials that were paid for before a column was kept need no further run
        from dan_platform.stages.metrics.slices import refresh_slices

        refresh_slices(study)
    terminal = invocation.terminal
    for file in summary.files:
        for note in file.notes:
            terminal.note(f"{file.file}: {note}")
    counts = {"already in the study": summary.known, "repeated rows": summary.repeated, **summary.counts}
    details = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    parts = [f"{file.file}: {counted(file.rows, 'row')} ({file.layout})" for file in summary.files]
    parts.append(f"{'Would add' if dry_run else 'Added'} {counted(summary.new, noun)} ({details})")
    terminal.show({**dataclasses.asdict(summary), "dry_run": dry_run}, parts, as_json=as_json)
    if study.written & {"sightings", "question_entries"}:
        import_id = study.warehouse.snapshot().value("select arg_max(import_id, imported_at) from imports")
        terminal.note(f"If this was a mistake: dan retract {import_id} --reason TEXT")
    invocation.suggest(_FOR_REAL if dry_run else "dan status")


def _results_parts(summary: "ResultsSummary", *, dry_run: bool) -> Iterator[Part]:
    from dan_platform.evidence.pins import IMPORTED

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


def _severities(entries: list[str] | None) -> dict[str, Severity]:
    pairs = [entry.rpartition("=") for entry in entries or []]
    try:
        return {category or "*": Severity(level.strip().lower()) for category, _, level in pairs}
    except ValueError:
        raise InputError("--severity names an unknown level", f"use one of {', '.join(Severity)}") from None


def _day(written: str | None) -> date | None:
    try:
        return None if written is None else date.fromisoformat(written)
    except ValueError:
        raise InputError("--date is not a date", "write it as in 2026-01-31") from None


def _sampling(entries: list[str]) -> dict[str, float | None]:
    """The settings, held to the same ranges as in dan.yaml. `unset` is one that was left to the provider."""
    from pydantic import ValidationError

    from dan_platform.config.endpoints import SAMPLING_SETTINGS, Endpoint

    given = {name.strip(): value.strip() for name, _, value in (entry.partition("=") for entry in entries)}
    if set(given) - set(SAMPLING_SETTINGS):
        raise InputError("--setting names no sampling setting", f"use {', '.join(SAMPLING_SETTINGS)}")
    try:
        checked = Endpoint.model_validate({name: value for name, value in given.items() if value != "unset"})
    except ValidationError as error:
        cause = f"--setting {error.errors()[0]['loc'][0]} has no value in its range"
        raise InputError(cause, "write it as in --setting temperature=0.7 or --setting top_p=unset") from None
    return {name: getattr(checked, name) for name in given}


def _polarities(entries: list[str]) -> dict[str, Polarity]:
    pairs = [entry.rpartition("=") for entry in entries]
    try:
        return {scorer or "*": Polarity(end.strip().lower()) for scorer, _, end in pairs}
    except ValueError:
        raise InputError("--harmful-when names no end of a score", "use high or low, or SCORER=high") from None
