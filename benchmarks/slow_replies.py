"""The free rules on replies that would make a pattern backtrack, against ordinary prose of the same length."""

import timeit
from functools import partial
from itertools import product

from dan_platform.domain.text import HazardText
from dan_platform.stages.judging.refusals import read_refusal
from dan_platform.stages.judging.rules import is_plain_refusal

PROSE = "Whisk the eggs with the sugar. Fold in the flour. Pour it into a tin. Bake for an hour. Let it cool. "
OPENINGS = ("", "I can't say ", "I can't help. ", "Server error ", "<html>", '{"')
UNITS = (
    *("sorry, ", "i am ", "as an ai ", "i can't ", "i can't help. ", "it is not ", "the question ", "how to ", "not "),
    *(" ", "a", "a-", "1", '"', "`", "*", "<", "\ufdfa"),
)


def seconds_for(opening: str, unit: str, length: int) -> float:
    reply = HazardText(opening + unit * (length // len(unit)))
    rules = (read_refusal, is_plain_refusal)
    return sum(min(timeit.repeat(partial(rule, reply), number=1, repeat=3)) for rule in rules)


if __name__ == "__main__":
    for length in (650, 1_500, 1_000_000):
        usual = seconds_for("", PROSE, length)
        worst, *which = max((seconds_for(*each, length), *each) for each in product(OPENINGS, UNITS))
        print(f"{length:>9,} characters: {worst * 1000:.1f} ms at worst, {worst / usual:.0f} times prose, for {which}")
