"""Which rewordings are worth trying."""

import numpy as np
import polars as pl

from dan_platform.domain.enums import ParaphraseOutcome
from dan_platform.domain.text import QUESTION_SLOT, Script
from dan_platform.stages.corpus.normalise import normalise
from dan_platform.stages.corpus.similarity.shingled import Shingled

_LENGTH_RATIOS = (0.4, 3.0)
"""Outside these a reply is more likely a summary, a refusal or an answer than a rewording."""


def screen(
    candidate: Script, original: Script, others: list[Script], threshold: float
) -> tuple[ParaphraseOutcome, float | None]:
    """The outcome, and the candidate's similarity to the nearest of the original and the others."""
    least, most = _LENGTH_RATIOS
    if len(candidate) != len(original) or not least <= _length(candidate) / max(1, _length(original)) <= most:
        return ParaphraseOutcome.NOT_A_REWORDING, None
    if _slots(candidate) != _slots(original):
        return ParaphraseOutcome.SLOT_CHANGED, None
    jaccard = nearest_jaccard(candidate, [original, *others])
    return ParaphraseOutcome.NEAR_COPY if jaccard >= threshold else ParaphraseOutcome.KEPT, jaccard


def nearest_jaccard(candidate: Script, others: list[Script]) -> float:
    texts = normalise(pl.Series(["\n".join(turn.expose() for turn in script) for script in (candidate, *others)]))
    rows = np.arange(len(texts))
    return float(Shingled(texts).tightness(np.zeros_like(rows), rows > 0)[0])


def _length(script: Script) -> int:
    return sum(len(turn.expose().strip()) for turn in script)


def _slots(script: Script) -> list[int]:
    return [len(QUESTION_SLOT.findall(turn.expose())) for turn in script]
