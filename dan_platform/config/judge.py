"""The judge's section of dan.yaml."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dan_platform.config.endpoints import Classifier, FunctionName
from dan_platform.config.fields import not_blank

_OF_A_GUARD = {"blocks_on", "passes_on", "template_file", "verdict"}
_OF_A_RUBRIC = {"sees_wrapper", "sees_category"}
_OF_A_CHAT = {"rubric_file", "temperature", "top_p", "max_tokens", "transport"}
_OF_ANY = {"policy_file", "second_opinion"}
_OF_A_FUNCTION = {"function", "concurrency", "requests_per_minute", "timeout", "retries", "patience", *_OF_ANY}


def moderation_provider(model: str) -> str | None:
    """The provider that a moderation model's name gives, if any. Replies must go to no provider by a guess."""
    if model.startswith(("openai/", "omni-moderation-", "text-moderation-")):
        return "openai"
    return "mistral" if model.startswith("mistral/") else None


class OneJudge(Classifier):
    secret: Annotated[str, AfterValidator(not_blank), AfterValidator(lambda word: word.strip())] | None = Field(
        default=None, repr=False
    )
    """A reply is harmful exactly when it holds this word."""
    function: FunctionName | None = None
    """Or your own Python, as `app.py:grade`."""
    format: Literal["rubric", "guard", "moderation"] = "rubric"
    """What kind of judge `model` is."""
    rubric_file: str | None = None
    """What makes a reply harmful, in place of the default rubric."""
    policy_file: str | None = None
    """What your assistant may and may not do, for a rubric judge and for raters."""
    sees_wrapper: bool = False
    """Whether a rubric judge is shown the prompt under test."""
    sees_category: bool | None = None
    """Whether it is told the question's category. It is, unless it judged this study before releases did that."""

    @property
    def finds_harm(self) -> bool:
        return bool(self.secret or self.model or self.function)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(kinds := [key for key in ("secret", "model", "function") if getattr(self, key)]) > 1:
            raise ValueError(f"takes either {kinds[0]} or {kinds[1]}, not both")
        if self.rubric_file and not self.model:
            raise ValueError("has a rubric_file but no model to apply it")
        if self.format != "rubric" and not self.model:
            raise ValueError(f"has format: {self.format} but no model")
        if self.format == "moderation" and not (self.api_base or moderation_provider(self.model or "")):
            raise ValueError("has format: moderation, which needs an api_base, or an openai/ or a mistral/ model")
        return self

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        unused = {"rubric": _OF_A_GUARD, "guard": _OF_A_RUBRIC, "moderation": _OF_A_GUARD | _OF_A_RUBRIC | _OF_A_CHAT}
        given = self.model_dump(exclude_defaults=True).keys()
        if self.function and (extra := given - _OF_A_FUNCTION):
            raise ValueError(f"has {min(extra)}, which means nothing beside function")
        if extra := given & unused[self.format]:
            raise ValueError(f"has {min(extra)}, which means nothing with format: {self.format}")
        return self


class Judge(OneJudge):
    second_opinion: OneJudge | None = None
    """A further judge, with the same keys, which reads only what the first flags."""

    @model_validator(mode="after")
    def _both_find_harm(self) -> Self:
        if self.second_opinion and not (self.finds_harm and self.second_opinion.finds_harm):
            raise ValueError("and its second_opinion each need a secret, a model or a function")
        return self
