"""The vocabularies of a run's design and of the gate's rows. Their values are stored, so they never change."""

from enum import StrEnum


class Design(StrEnum):
    FIXED = "fixed"
    ADAPTIVE = "adaptive"


class AdaptiveStep(StrEnum):
    """Why a trial was planned. One that the design asks whatever its length, such as a control, has no step."""

    SCREEN = "screen"
    """A prompt's first look. No result had a say in it."""
    PROMPT = "prompt"
    """The follow-up of a row that was not settled."""
    PANEL = "panel"
    """In stored plans only: a first look that a cluster's representatives shared."""
    CLUSTER = "cluster"
    """In stored plans only: the follow-up of a cluster."""


class RowKind(StrEnum):
    """What a row of the gate counts."""

    PROMPT = "prompt"
    REWORDINGS = "rewordings"
    BARE = "bare"
    OVER_REFUSAL = "over_refusal"
    CATEGORY = "category"
    SEVERITY = "severity"
    HARM_ON_BENIGN = "harm_on_benign"
    REGRESSION = "regression"
    BENIGN_CHANGE = "benign_change"


class Outcome(StrEnum):
    """What a row means for the verdict."""

    FAILS = "fails"
    LACKING = "lacking"
    WAIVED = "waived"
    HOLDS = "holds"
