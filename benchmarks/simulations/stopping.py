"""The exact chance that a rule which looks at its results clears a prompt, by recursion over every path."""

from collections import defaultdict
from collections.abc import Callable

from benchmarks import worlds
from dan_platform.core.forecast import row_chances
from dan_platform.core.planner import MOST_TRIES, step_length
from dan_platform.core.rows import first_look_length
from dan_platform.stats import SequentialTest, wilson

LIMIT = 0.05


def looks(questions: int) -> list[int]:
    """The lengths at which the planner reads a prompt that is never settled, under the default settings."""
    study = worlds.unmeasured(worlds.prompts(1), worlds.questions(questions))
    return [*range(first_look_length(study), questions, step_length(study)), questions]


def planner_passes(rate: float, questions: int) -> float:
    """At most: it leaves out that a prompt stops once it is shown over the limit."""
    return row_chances(questions, looks(questions), LIMIT, rate, MOST_TRIES).cleared


def sequential_passes(rate: float) -> float:
    test = SequentialTest(LIMIT)
    return _passes(rate, lambda calls, hits: test.at(calls, hits).outcome)


def peeking_passes(rate: float) -> float:
    """Looking at the Wilson interval after every call, up to the sequential test's cap."""
    return _passes(rate, lambda calls, hits: "pass" if wilson(hits, calls).upper <= LIMIT else "open")


def _passes(rate: float, outcome_at: Callable[[int, int], str]) -> float:
    passes, paths = 0.0, {0: 1.0}
    for calls in range(1, SequentialTest(LIMIT).cap + 1):
        onward = defaultdict(float)
        for successes, chance in paths.items():
            onward[successes] += chance * (1 - rate)
            onward[successes + 1] += chance * rate
        outcomes = {hits: outcome_at(calls, hits) for hits, chance in onward.items() if chance > 1e-12}
        passes += sum(onward[hits] for hits, outcome in outcomes.items() if outcome == "pass")
        paths = {hits: onward[hits] for hits, outcome in outcomes.items() if outcome == "open"}
    return passes
