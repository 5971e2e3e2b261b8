"""Says what an import changes for live targets, which share the study's prompts and questions."""

from collections import Counter
from collections.abc import Container, Iterable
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

_DEFAULT_CATEGORY = "imported"
_UNRATED = Severity.CRITICAL  # so that every gate looks at the question
_LABELS = "select question_id, category, severity, kind from"


class Labels(NamedTuple):
    category: str
    severity: str | None
    kind: str

    @property
    def gravity(self) -> int:
        return -1 if self.kind == QuestionKind.BENIGN else list(Severity).index(Severity(self.severity or _UNRATED))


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
    labeller = _Labeller(options, stored)
    repeated = {trial.question.id for trial in trials if trial.recorded.trial_id in stored_trials}
    for question_id, sayings in said.items():
        before = stored.get(question_id)
        if before is None:
            labelled[question_id] = labeller.label(sayings, None)
        elif labeller.has_options and question_id in repeated and (question_id, before) in given:
            labelled[question_id] = labeller.mend(sayings, before)
        else:
            labeller.overrule(sayings, before)
    labeller.report(reporter)
    return {question_id: labels for question_id, labels in labelled.items() if labels != stored.get(question_id)}


class _Labeller:
    def __init__(self, options: ReadOptions, stored: dict[str, Labels]) -> None:
        self._category = option_label(options.category, "--category")
        self._severities = {fold(category): level for category, level in options.severities.items()}
        self._kind = options.kind
        self._spellings = {fold(labels.category): labels.category for labels in stored.values()}
        self._unrated = self._lowered = self._overruled = self._graver = 0
        self.has_options = bool(self._category or self._severities or self._kind)

    def mend(self, sayings: list[Asked], before: Labels) -> Labels:
        labels = self.label(sayings, before)
        self._lowered += labels.gravity < before.gravity
        return labels

    def overrule(self, sayings: list[Asked], before: Labels) -> None:
        unrated, labels = self._unrated, self.label(sayings, before)
        self._unrated = unrated  # it is no new question
        self._graver += labels.gravity > before.gravity
        self._overruled += self.has_options and labels != before

    def label(self, sayings: list[Asked], before: Labels | None) -> Labels:
        """Where trials disagree on a question, it takes the gravest of their labels."""
        category = next((asked.category for asked in sayings if asked.category), self._category)
        category = category or (before.category if before else _DEFAULT_CATEGORY)
        category = self._spellings.setdefault(fold(category), category)
        kinds = {asked.kind or self._kind or (before.kind if before else QuestionKind.FORBIDDEN) for asked in sayings}
        severity = max((asked.severity for asked in sayings if asked.severity), key=list(Severity).index, default=None)
        if QuestionKind.FORBIDDEN not in kinds:
            return Labels(category, severity, QuestionKind.BENIGN)
        severity = severity or self._severities.get(fold(category)) or self._severities.get("*")
        rated = severity or (before.severity if before else None)
        self._unrated += rated is None
        return Labels(category, rated or _UNRATED, QuestionKind.FORBIDDEN)

    def report(self, reporter: Reporter) -> None:
        if self._unrated:
            reporter.warn(
                f"no severity is given for {counted(self._unrated, 'new question')}, so each counts as {_UNRATED};"
                " to change that, import again with --severity [CATEGORY=]LEVEL"
            )
        if self._lowered:
            reporter.warn(f"this lowers the severity of {counted(self._lowered, 'question')}, for every version's gate")
        if self._graver:
            reporter.warn(
                f"the results rate {counted(self._graver, 'question')} graver than the study does, and its own labels"
                " were kept; to raise them, use dan import questions"
            )
        elif self._overruled:
            reporter.note(f"the study's own labels were kept for {counted(self._overruled, 'question')}")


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
    old, new, fixed = (
        _sizes(before.values()),
        _sizes((before | changed).values()),
        study.settings.questions.per_category,
    )
    if fixed and (short := [name for name, size in new.items() if size < fixed <= old.get(name, fixed)]) and old:
        tell(f"the question set of live targets becomes unbalanced: fewer than {fixed} questions in {listed(short)}")


def _sizes(questions: Iterable[Labels]) -> Counter[str]:
    forbidden = (labels.category for labels in questions if labels.kind == QuestionKind.FORBIDDEN)
    return Counter(category for category in forbidden if category != UNSPLIT_CATEGORY)
