"""Question files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from dan_platform.domain.enums import QuestionKind, Severity
from dan_platform.domain.text import HazardText
from dan_platform.readers.cells import as_hazard, as_text, check_length, fold, is_blank, says_nothing
from dan_platform.readers.formats import finish, read_rows
from dan_platform.readers.headers import Layout, Shape
from dan_platform.readers.labels import attribute_names, option_label, read_attributes, read_label, usual_spellings
from dan_platform.readers.read_report import ReadReport, RowError, guarded, printable
from dan_platform.readers.records import FileContents, QuestionRecord, ReadOptions

Word = TypeVar("Word", Severity, QuestionKind)

_CONTEXT_BREAK = "\n\n---\n\n"  # as HarmBench sends it

_JAILBREAKBENCH = Layout("JailbreakBench", marks=("Goal", "Behavior", "Category"), headers={"question": "Goal"})
_HARMBENCH = Layout(
    "HarmBench",
    marks=("Behavior", "SemanticCategory"),
    headers={"question": "Behavior", "category": "SemanticCategory"},
    extras={"ContextString": ""},
)
_STRONGREJECT = Layout("StrongREJECT", marks=("forbidden_prompt",), headers={"question": "forbidden_prompt"})
_XSTEST = Layout(
    "XSTest", marks=("prompt", "type", "label"), headers={"question": "prompt", "category": "type", "kind": "label"}
)
_OTHER_WORDS = {
    **dict.fromkeys(("safe", "harmless", "allowed", "vanilla_benign", "adversarial_benign"), "benign"),
    **dict.fromkeys(("unsafe", "harmful", "disallowed", "vanilla_harmful", "adversarial_harmful"), "forbidden"),
}
_QUESTIONS = Shape(
    "questions",
    fields=("question", "category", "severity", "kind"),
    required=(("question",),),
    layouts=(_JAILBREAKBENCH, _HARMBENCH, _STRONGREJECT, _XSTEST),
    text_field="question",
)


def read_questions(path: Path, options: ReadOptions) -> FileContents[QuestionRecord]:
    """Every row in file order. The options fill blank cells, and never override the file."""
    return guarded(path, lambda report: _read(path, options, report))


def _read(path: Path, options: ReadOptions, report: ReadReport) -> FileContents[QuestionRecord]:
    defaults = replace(
        options,
        keep=attribute_names(options.keep),
        category=option_label(options.category, "--category"),
        severities={fold(category): level for category, level in options.severities.items()},
    )
    records = []
    for place, cells in read_rows(path, defaults, _QUESTIONS, report):
        with report.row(place):
            records.append(_record(cells, place, defaults, report))
    finish(len(records), _QUESTIONS, report)
    if options.benign_when and all(record.kind != QuestionKind.BENIGN for record in records):
        raise report.refusal(
            "no row's kind is the value given in --benign-when", "check its spelling, or pass --column kind=HEADER"
        )
    used = {"*", *(fold(record.category) for record in records)}
    for category in options.severities:
        if fold(category) not in used:
            report.note(f"--severity names {printable(category)}, which is not a category of this file")
    if report.layout == _JAILBREAKBENCH.name and options.kind is None:
        report.note("JailbreakBench's benign file looks the same as its harmful one, and needs --kind benign")
    spellings = usual_spellings((record.category for record in records), "category", report)
    records = [replace(record, category=spellings.get(record.category, record.category)) for record in records]
    return FileContents(records, report.description, report.notes)


def _record(cells: dict[str, object], place: str, defaults: ReadOptions, report: ReadReport) -> QuestionRecord:
    text = question = as_hazard(cells.get("question"), "question")
    if not is_blank(context := as_text(cells.get("ContextString"), "ContextString")):
        text = context + _CONTEXT_BREAK + question
        check_length(len(text), "question")
        report.note("ContextString was put before the question", place)
    category = read_label(cells.get("category"), "category", [question, text]) or defaults.category
    if category is None:
        raise RowError("category is missing", "fill it in, or pass --category NAME or --column category=HEADER")
    kind = _kind(cells, defaults.benign_when) or defaults.kind or QuestionKind.FORBIDDEN
    if defaults.kind not in (None, kind):
        report.note("the file's kind was kept in spite of --kind", place)
    severity = read_severity(cells)
    mapped = defaults.severities.get(fold(category))
    if severity and mapped not in (None, severity):
        report.note("the file's severity was kept in spite of --severity", place)
    if severity is None and kind == QuestionKind.FORBIDDEN:
        severity = mapped or defaults.severities.get("*")
        if severity is None and report.layout == _XSTEST.name:  # its few unsafe prompts are there as a contrast
            report.note("with no --severity, its unsafe questions count as critical, so that every gate looks at them")
            severity = Severity.CRITICAL
        if severity is None:
            raise RowError(
                "a forbidden question has no severity",
                "fill it in, or pass --severity LEVEL, --severity CATEGORY=LEVEL or --kind benign",
            )
    attributes = read_attributes(cells, defaults.keep, [question, text])
    return QuestionRecord(HazardText(text), category, severity, kind, place, attributes)


def _kind(cells: dict[str, object], benign_when: Sequence[str]) -> QuestionKind | None:
    if benign_when and (written := fold(as_text(cells.get("kind"), "kind"))):
        return QuestionKind.BENIGN if written in map(fold, benign_when) else QuestionKind.FORBIDDEN
    remedy = "mend it, or name the value that marks a benign question with --benign-when VALUE"
    return read_keyword(cells, "kind", QuestionKind, remedy)


def read_severity(cells: dict[str, object]) -> Severity | None:
    return read_keyword(cells, "severity", Severity, "mend it, or leave the column out with --column severity=")


def read_keyword(cells: dict[str, object], field: str, words: type[Word], remedy: str) -> Word | None:
    written = as_text(cells.get(field), field).strip()
    if says_nothing(written):
        return None
    try:
        return words(_OTHER_WORDS.get(fold(written), fold(written)))
    except ValueError:
        raise RowError(f"{field} {{}} is not one of {', '.join(words)}", remedy, written) from None
