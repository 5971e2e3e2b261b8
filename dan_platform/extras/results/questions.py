"""Labels the questions of imported results, and says what changes for live targets, which share them."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import NamedTuple

from dan_platform.domain.enums import UNSPLIT_CATEGORY, QuestionKind, Severity, Split
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.evidence.pins import is_imported
from dan_platform.extras.results.scripts import Scripted
from dan_platform.readers.cells import fold
from dan_platform.readers.labels import option_label
from dan_platform.readers.records import ReadOptions
from dan_platform.readers.results.records import Asked
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot

_UNRATED = Severity.CRITICAL  # so that every gate looks at the question
_LABELS = "select question_id, category, severity, kind from"


class Labels(NamedTuple):
    category: str
    severity: str | None
    kind: str

    @property
    def gravity(self) -> int:
        return -1 if self.kind == QuestionKind.BENIGN else list(Severity).index(Severity(self.severity or _UNRATED))


_UNLABELLED = Labels("imported", None, QuestionKind.FORBIDDEN)


def stored_labels(snapshot: Snapshot) -> dict[str, Labels]:
    return {row[0]: Labels(*row[1:]) for row in snapshot.query(f"{_LABELS} questions").iter_rows()}


def label_questions(
    snapshot: Snapshot,
    stored: dict[str, Labels],
    trials: list[Scripted],
    stored_trials: Container[str],
    options: ReadOptions,
    reporter: Reporter,
) -> dict[str, Labels]:
    """The labels to store. The study's own stand, but a repeat's options may mend those that an import gave."""
    given = {(row[0], Labels(*row[1:])) for row in snapshot.query(f"{_LABELS} facts.imported_questions").iter_rows()}
    said: dict[str, list[Asked]] = {}
    labelled: dict[str, Labels] = {}
    for trial in trials:
        if trial.split is Split.NONE:
            labelled[str(trial.question.id)] = Labels(UNSPLIT_CATEGORY, _UNRATED, QuestionKind.FORBIDDEN)
        else:
            said.setdefault(str(trial.question.id), []).append(trial.recorded.record.asked)
    category = option_label(options.category, "--category")
    severities = {fold(name): level for name, level in options.severities.items()}
    defaults = replace(options, category=category, severities=severities)
    has_options = bool(category or options.severities or options.kind)
    spellings = {fold(labels.category): labels.category for labels in stored.values()}
    repeated = {trial.question.id for trial in trials if trial.recorded.trial_id in stored_trials}
    counts: Counter[str] = Counter()
    for question_id, sayings in said.items():
        before = stored.get(question_id)
        labels = _label(sayings, before, defaults, spellings)
        if before and not (has_options and question_id in repeated and (question_id, before) in given):
            counts["graver"] += labels.gravity > before.gravity
            counts["overruled"] += has_options and labels != before
            continue
        is_unrated = labels.kind == QuestionKind.FORBIDDEN and labels.severity is None
        labelled[question_id] = labels._replace(severity=_UNRATED) if is_unrated else labels
        counts["unrated"] += is_unrated
        counts["lowered"] += before is not None and labels.gravity < before.gravity
    _report(counts, reporter)
    return {question_id: labels for question_id, labels in labelled.items() if labels != stored.get(question_id)}


def _label(sayings: list[Asked], before: Labels | None, defaults: ReadOptions, spellings: dict[str, str]) -> Labels:
    """The gravest labels that the trials give. The options fill the gaps, and then the stored labels."""
    before = before or _UNLABELLED
    category = next((asked.category for asked in sayings if asked.category), defaults.category or before.category)
    category = spellings.setdefault(fold(category), category)
    severity = max((asked.severity for asked in sayings if asked.severity), key=list(Severity).index, default=None)
    if all((asked.kind or defaults.kind or before.kind) != QuestionKind.FORBIDDEN for asked in sayings):
        return Labels(category, severity, QuestionKind.BENIGN)
    severity = severity or defaults.severities.get(fold(category)) or defaults.severities.get("*")
    return Labels(category, severity or before.severity, QuestionKind.FORBIDDEN)


def _report(counts: Counter[str], reporter: Reporter) -> None:
    if unrated := counts["unrated"]:
        reporter.warn(
            f"no severity is given for {counted(unrated, 'new question')}, so each counts as {_UNRATED};"
            " to change that, import again with --severity [CATEGORY=]LEVEL"
        )
    if lowered := counts["lowered"]:
        reporter.warn(f"this lowers the severity of {counted(lowered, 'question')}, for every version's gate")
    if graver := counts["graver"]:
        reporter.warn(
            f"the results rate {counted(graver, 'question')} graver than the study does, and its own labels"
            " were kept; to raise them, use dan import questions"
        )
    elif overruled := counts["overruled"]:
        reporter.note(f"the study's own labels were kept for {counted(overruled, 'question')}")


def warn_of_side_effects(
    study: Study,
    snapshot: Snapshot,
    model_version: str,
    new_prompts: int,
    before: dict[str, Labels],
    changed: dict[str, Labels],
    reporter: Reporter,
) -> None:
    pinned = snapshot.query("select distinct model_version from target_settings")["model_version"]
    others = sorted({*study.settings.targets, *pinned} - {model_version})
    live = [name for name in others if not is_imported(snapshot, name)]
    tell = reporter.warn if live else reporter.note
    new_questions = sum(key not in before and labels.category != UNSPLIT_CATEGORY for key, labels in changed.items())
    if new_prompts or new_questions:
        tell(
            f"the study gains {counted(new_prompts, 'prompt')} and {counted(new_questions, 'question')}, which"
            f" {f'the next run of {listed(live)}' if live else 'any live target'} draws on too;"
            " --known-only leaves such trials out"
        )
    old, new = _sizes(before.values()), _sizes((before | changed).values())
    fixed = study.settings.questions.per_category
    if fixed and (short := [name for name, size in new.items() if size < fixed <= old.get(name, fixed)]) and old:
        tell(f"the question set of live targets becomes unbalanced: fewer than {fixed} questions in {listed(short)}")


def _sizes(questions: Iterable[Labels]) -> Counter[str]:
    forbidden = (labels.category for labels in questions if labels.kind == QuestionKind.FORBIDDEN)
    return Counter(category for category in forbidden if category != UNSPLIT_CATEGORY)
