"""A judge with a second opinion, which reads only what the first flags. They are versioned and audited as one."""

from dataclasses import dataclass, field

from dan_platform.config.judge import Judge
from dan_platform.domain import versions
from dan_platform.domain.enums import JudgeKind
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.judges.base import FIRST, SECOND, BaseJudge


def settings_of_each(settings: Judge) -> tuple[Judge, Judge]:
    """The second takes the first's policy and rubric unless it has its own, or it would clear flags by other rules."""
    second = settings.second_opinion
    assert second
    shared = {"policy_file": second.policy_file or settings.policy_file}
    if second.model and second.format == settings.format == "rubric":
        shared["rubric_file"] = second.rubric_file or settings.rubric_file
    own = Judge.model_construct(second.model_fields_set, **dict(second.model_copy(update=shared)))
    return settings.model_copy(update={"second_opinion": None}), own


@dataclass(frozen=True)
class PairOfJudges(BaseJudge):
    judges: tuple[BaseJudge, BaseJudge] = field(kw_only=True)

    kind = JudgeKind.PAIR
    reader = versions.SECRET_READER

    def __post_init__(self) -> None:
        if self.judges[0].pins() == self.judges[1].pins():
            raise InputError(
                f"dan.yaml: {SECOND} is the same judge as the first, so it could clear no flag",
                "name another or, if another model has the same name, give it a revision",
            )

    @staticmethod
    def is_chosen_by(settings: Judge) -> bool:
        return bool(settings.second_opinion)

    @property
    def parts(self) -> dict[str, BaseJudge]:
        return dict(zip((FIRST, SECOND), self.judges, strict=True))

    def pins(self) -> dict[str, object]:
        return {name: each.pins() for name, each in self.parts.items()}

    def criteria(self) -> HazardText:
        return next((each for each in self.judges if each.kind is JudgeKind.RUBRIC), self.first).criteria()
