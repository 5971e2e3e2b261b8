"""Raters' names. They are stored in the open, and each person must have one vote however they spell theirs."""

import unicodedata
from collections.abc import Callable, Sequence

from dan_platform.domain.labels import is_label
from dan_platform.domain.text import is_blank
from dan_platform.readers.labels import repeats_text
from dan_platform.warehouse import Snapshot

_STORED = """
    select rater from (
        select rater, recorded_at from facts.rater_labels
        union all select rater, recorded_at from facts.pair_answers
        union all select author, recorded_at from facts.link_decisions
    )
    group by rater order by min(recorded_at), rater
"""
_LONGEST_USUAL_NAME = 15


def person_of(name: str) -> str:
    """A key that is the same for names that differ only in case, width, spacing or invisible characters."""
    return "".join(each for each in unicodedata.normalize("NFKC", name).casefold() if not is_blank(each))


class Raters:
    def __init__(self, snapshot: Snapshot) -> None:
        self._stored = snapshot.query(_STORED)["rater"].to_list()
        self._spellings = {person_of(name): name for name in reversed(self._stored)}

    def spelling(self, name: str) -> str:
        """The spelling that the person first used. A stored one is kept, so that its labels can still be changed."""
        return name if name in self._stored else self._spellings.setdefault(person_of(name), name)

    def spelt_in_two_ways(self) -> list[str]:
        """The later spellings of a name, which an earlier release could store."""
        return [name for name in self._stored if self._spellings[person_of(name)] != name]


def fault_in_name(name: str, texts: Callable[[], Sequence[str]], *, is_typed: bool) -> str | None:
    """What is wrong with a name, if anything. `texts` reads the vault, which a short typed name is not worth."""
    if not is_label(name) or not person_of(name):
        return "is not one short line"
    is_short = len(name.encode()) <= _LONGEST_USUAL_NAME and len(name.split()) <= 2
    if not (is_typed and is_short) and repeats_text(name, texts()):
        return "repeats a text under review, and names are stored unencrypted"
    return None
