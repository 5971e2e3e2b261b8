"""What can stand between a version and a pass."""

from dataclasses import dataclass
from enum import StrEnum


class Effect(StrEnum):
    VOIDS = "voids"
    """The evidence cannot be trusted, so it can neither pass nor fail a release."""
    FAILS = "fails"
    BLOCKS = "blocks"
    WAIVED = "waived"
    WARNS = "warns"

    @property
    def stands_in_the_way(self) -> bool:
        return self not in (Effect.WAIVED, Effect.WARNS)

    @property
    def label(self) -> str:
        return {"voids": "untrusted", "blocks": "lacking", "warns": "note"}.get(self.value, self.value)


@dataclass(frozen=True)
class Reason:
    effect: Effect
    code: str
    message: str
    cluster_id: str | None = None
    prompt_ids: tuple[str, ...] = ()
    """The prompts that it is about, the worst first."""
