"""`dan import`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.file_options import (
    Category,
    Columns,
    DayFirst,
    Delimiter,
    Encoding,
    Format,
    Keep,
    Kind,
    Severities,
    Sheet,
    date_order,
    read_options,
    severities,
)
from dan_platform.cli.options import AsJson, Home, invocation, or_you, vault_of
from dan_platform.domain.enums import RaterKind, Unsplit
from dan_platform.domain.reporting import counted

if TYPE_CHECKING:
    from dan_platform.stages.corpus.importing import ImportSummary
    from dan_platform.study.folder import Study

app = typer.Typer()
imports = typer.Typer(help="Add prompts, questions, labels or other tools' results. An import is all or nothing.")
app.add_typer(imports, name="import")

Files = Annotated[list[Path], typer.Argument(metavar="FILE", help="Files or folders. They are not copied.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what would be added, and store nothing.")]

_FOR_REAL = "the same command without --dry-run"


def _show_import(summary: "ImportSummary", noun: str, *, dry_run: bool, as_json: bool) -> None:
    terminal = invocation.terminal
    for file in summary.files:
        for note in file.notes:
            terminal.note(f"{file.file}: {note}")
    counts = {"already in the study": summary.known, "repeated rows": summary.repeated, **summary.counts}
    details = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    parts = [f"{file.file}: {counted(file.rows, 'row')} ({file.layout})" for file in summary.files]
    parts.append(f"{'Would add' if dry_run else 'Added'} {counted(summary.new, noun)} ({details})")
    terminal.show({**dataclasses.asdict(summary), "dry_run": dry_run}, parts, as_json=as_json)


def _renew_attribute_rates(study: "Study") -> None:
    """Trials that were paid for before a column was kept need no further run."""
    from dan_platform.stages.metrics.slices import refresh_slices

    refresh_slices(study)


def _name_the_import(study: "Study") -> None:
    if study.written & {"sightings", "question_entries"}:
        import_id = study.warehouse.snapshot().value("select arg_max(import_id, imported_at) from imports")
        invocation.terminal.note(f"If this was a mistake: dan retract {import_id} --reason TEXT")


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
    options = read_options(
        column,
        keep=tuple(keep or ()),
        slots=tuple(slot or ()),
        source=source,
        date_order=date_order(day_first),
        file_format=file_format,
        encoding=encoding,
        delimiter=delimiter,
        sheet=sheet,
    )
    summary = import_prompts(study, vault_of(study), files, options, invocation.terminal, dry_run=dry_run)
    if keep and not dry_run:
        _renew_attribute_rates(study)
    _show_import(summary, "prompt", dry_run=dry_run, as_json=as_json)
    _name_the_import(study)
    invocation.suggest(_FOR_REAL if dry_run else "dan status")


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
    labels = {"severities": severities(severity), "category": category, "kind": kind}
    lists = {"keep": tuple(keep or ()), "benign_when": tuple(benign_when or ())}
    options = read_options(
        column, **labels, **lists, file_format=file_format, encoding=encoding, delimiter=delimiter, sheet=sheet
    )
    summary = import_questions(study, vault_of(study), files, options, invocation.terminal, dry_run=dry_run)
    if keep and not dry_run:
        _renew_attribute_rates(study)
    _show_import(summary, "question", dry_run=dry_run, as_json=as_json)
    _name_the_import(study)
    invocation.suggest(_FOR_REAL if dry_run else "dan status")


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
    from dan_platform.cli import importing_results as given
    from dan_platform.cli.importing_results import import_and_show
    from dan_platform.extras.results.selection import ImportRequest

    labels = {"severities": severities(severity), "category": category, "kind": kind}
    layout = {"file_format": file_format, "encoding": encoding, "delimiter": delimiter, "sheet": sheet}
    request = ImportRequest(
        given.version_name(target),
        read_options(column, **labels, **layout, date_order=date_order(day_first)),
        given.model_name(model),
        given.day(date),
        given.sampling(setting or []),
        given.polarities(harmful_when or []),
        unsplit,
        known_only,
        dry_run,
    )
    import_and_show(home, files, request, as_json=as_json)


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
