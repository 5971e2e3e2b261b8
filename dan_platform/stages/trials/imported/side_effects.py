"""Says what an import changes for live targets, which share the study's prompts and questions."""

from collections import Counter
from collections.abc import Iterable

from dan_platform.domain.enums import QuestionKind
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.domain.results import UNSPLIT_CATEGORY
from dan_platform.stages.trials.imported.questions import Labels
from dan_platform.study.folder import Study
from dan_platform.study.pins import is_imported
from dan_platform.warehouse import Snapshot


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
