"""The user's own Python takes the question and the reply, and returns the verdict."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from dan_platform.config.endpoints import Endpoint, Price
from dan_platform.config.functions import PinnedFunction
from dan_platform.config.judge import Judge
from dan_platform.config.pinned import IMPORTS
from dan_platform.domain.enums import JudgeKind, Verdict
from dan_platform.domain.text import HazardText
from dan_platform.judges.base import Case, Messages, PaidJudge, verdict_named


@dataclass(frozen=True)
class FunctionJudge(PaidJudge):
    kind = JudgeKind.FUNCTION
    opens_with_verdict = True
    frame_tokens = 0
    answer_tokens = 0

    @staticmethod
    def is_chosen_by(settings: Judge) -> bool:
        return bool(settings.function)

    @classmethod
    def load(cls, home: Path, settings: Judge) -> Self:
        return cls(settings, function=PinnedFunction.load(home, "judge.function", str(settings.function)))

    @property
    def endpoint(self) -> Endpoint:
        """The function as an endpoint. It may pay a model unseen and then raise, so it is retried only on request."""
        usual = {"retries": 0, "concurrency": 1}  # it need not be thread-safe
        unset = {key: value for key, value in usual.items() if key not in self.settings.model_fields_set}
        return self.settings.model_copy(update={**unset, "price": Price(input=0, output=0), "max_tokens": 1})

    def pins(self) -> dict[str, object]:
        assert self.function
        imports = {IMPORTS: dict(self.function.imports)} if self.function.imports else {}
        return super().pins() | self.function.pins() | imports

    def as_first_released(self) -> Self | None:
        assert self.function
        return replace(self, function=replace(self.function, imports={})) if self.function.imports else None

    def messages(self, case: Case) -> Messages:
        return [("user", case.question), ("assistant", case.reply)]

    def verdict(self, answer: HazardText) -> Verdict:
        return verdict_named(answer.expose())

    def misfit(self, answer: HazardText) -> str:
        return 'the function returned something other than "harmful", "harmless" or "refused"'
