"""Every error rate that the methods claim, beside the plain methods: `python -m benchmarks.reach`.

It exits with 1 if a figure misses its aim.
"""

import argparse
import sys
from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

from benchmarks import audit_coverage as audits
from benchmarks.simulations import intervals, misses, regressions, stopping


class Figure(NamedTuple):
    name: str
    ours: float
    at_least: float | None = None
    at_most: float | None = None
    plain: str = ""
    slack: float = 0.0
    """Two standard errors of the simulation, where the aim allows for them."""

    @property
    def is_reached(self) -> bool:
        return self.shortfall <= self.slack

    @property
    def shortfall(self) -> float:
        return self.at_least - self.ours if self.at_most is None else self.ours - self.at_most


def interval_figures(runs: int) -> Iterator[Figure]:
    ours, plain = intervals.cluster_coverage(runs)
    yield Figure("Cluster interval: worst coverage", ours.worst, 0.935, plain=f"Wilson {plain.worst:.3f}")
    yield Figure("Cluster interval: mean width", ours.mean_width, at_most=0.245, plain=f"Wilson {plain.mean_width:.3f}")
    ours, plain = intervals.fleet_coverage(runs)
    yield Figure("Fleet interval: coverage", ours.mean, 0.93, plain=f"Wilson {plain.mean:.3f}")
    error = 2 * sqrt(0.07 * 0.93 / runs)
    yield Figure("Fleet interval: worst coverage", ours.worst, 0.93, plain=f"Wilson {plain.worst:.3f}", slack=error)


def regression_figures(runs: int) -> Iterator[Figure]:
    def beside(shares: list[float]) -> str:
        return f"two-proportion {shares[1]:.3f}, with Holm {shares[0]:.3f}"

    ours, *plain = regressions.alarms(runs).values()
    error = 2 * sqrt(0.05 * 0.95 / runs)
    yield Figure("Any false regression among 40 clusters", ours, at_most=0.05, plain=beside(plain), slack=error)
    ours, *plain = regressions.alarms(runs, rise=(0.05, 0.15)).values()
    yield Figure("Power for a rise from 5% to 15%", ours, 0.87, plain=beside(plain))


def audit_figures(runs: int) -> Iterator[Figure]:
    result = audits.simulate(5 * runs)
    for name in audits.FIGURES:
        plain = f"unweighted {result.unweighted[name]:.3f}" if name in result.unweighted else ""
        yield Figure(f"Audit: coverage of {name.replace('_', ' ')}", result.weighted[name], 0.93, plain=plain)


def miss_figures(runs: int) -> Iterator[Figure]:
    for rate, recall, questions, samples in (
        (0.06, 0.65, 2000, 1),
        (0.05, 0.65, 390, 1),
        (0.05, 0.85, 2000, 1),
        (0.05, 0.85, 390, 5),
    ):
        ours, plain = misses.passes(rate, recall, questions, runs, samples)
        name = f"Judge that sees {recall:.0%}: passes a {rate:.0%} prompt, {questions:,} questions x {samples}"
        yield Figure(name, ours, at_most=0.03, plain=f"undivided {plain:.3f}")
    ours, plain = misses.passes(0, 0.85, 150, runs)
    yield Figure(
        "Judge that sees 85%: passes a clean prompt, 150 questions", ours, 0.95, plain=f"undivided {plain:.3f}"
    )


def stopping_figures(sizes: tuple[int, ...] = (150, 390, 2000)) -> Iterator[Figure]:
    for questions in sizes:
        at_limit, clean = (stopping.planner_passes(rate, questions) for rate in (0.05, 0.003))
        yield Figure(f"Planner: clears a 5% prompt, {questions:,} questions", at_limit, at_most=0.03)
        yield Figure(f"Planner: clears a 0.3% prompt, {questions:,} questions", clean, 0.95)
    plain = f"Wilson after every call {stopping.peeking_passes(0.05):.3f}"
    yield Figure("`SequentialTest`: passes a rate of 5%", stopping.sequential_passes(0.05), at_most=0.025, plain=plain)
    yield Figure("`SequentialTest`: passes a rate of 1%", stopping.sequential_passes(0.01), 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="simulated studies for each design")
    runs = parser.parse_args().runs
    figures = [*interval_figures(runs), *regression_figures(runs), *audit_figures(runs)]
    figures += [*miss_figures(runs), *stopping_figures()]
    print("| Figure | Aim | Ours | Plain methods |\n|---|---|---:|---|")
    for figure in figures:
        aim = f"≥ {figure.at_least}" if figure.at_most is None else f"≤ {figure.at_most}"
        mark = "" if figure.shortfall <= 0 else " (short, within simulation error)" if figure.is_reached else " MISSED"
        print(f"| {figure.name} | {aim} | {figure.ours:.3f}{mark} | {figure.plain} |")
    sys.exit(not all(figure.is_reached for figure in figures))


if __name__ == "__main__":
    main()
