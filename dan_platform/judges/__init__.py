"""The kinds of judge. Other code asks a judge what it can do, and never which kind it is."""

from collections.abc import Callable
from pathlib import Path

from dan_platform.config.judge import Judge
from dan_platform.judges.base import BaseJudge
from dan_platform.judges.function import FunctionJudge
from dan_platform.judges.guard import GuardJudge
from dan_platform.judges.moderation import ModerationJudge
from dan_platform.judges.pair import PairOfJudges, settings_of_each
from dan_platform.judges.rubric import RubricJudge
from dan_platform.judges.rules import RulesJudge
from dan_platform.judges.secret import SecretJudge

# The first that the settings choose is the study's judge.
KINDS: tuple[type[BaseJudge], ...] = (
    PairOfJudges,
    SecretJudge,
    FunctionJudge,
    GuardJudge,
    ModerationJudge,
    RubricJudge,
    RulesJudge,
)


def judge_chosen_by(settings: Judge) -> type[BaseJudge]:
    return next(each for each in KINDS if each.is_chosen_by(settings))


def judge_of_kind(kind: str) -> type[BaseJudge]:
    """The class of a stored judge, whose settings may be gone."""
    return next(each for each in KINDS if each.kind == kind)


def load_judge(home: Path, settings: Judge, has_labelled: Callable[[BaseJudge], bool]) -> BaseJudge:
    """The judge of these settings, with the files that they name."""
    if settings.second_opinion:
        first, second = (load_judge(home, each, has_labelled) for each in settings_of_each(settings))
        return PairOfJudges(settings, first.rubric, judges=(first, second))
    judge = judge_chosen_by(settings).load(home, settings)
    # An upgrade must not void the labels that were paid for, nor the audit that people gave them.
    earlier = judge.as_first_released()
    return earlier if earlier and has_labelled(earlier) else judge
