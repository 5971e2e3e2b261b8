"""Rewordings of collected prompts, to test whether a fix went deeper than their wording.

Nothing here reads a reply or tries again after one, so no feedback from a target can make a rewording stronger.
"""

from dan_platform.stages.corpus.paraphrases.making import (
    Request,
    describe_paraphrases,
    paraphrase_cluster,
    reword_prompts,
)

__all__ = ["Request", "describe_paraphrases", "paraphrase_cluster", "reword_prompts"]
