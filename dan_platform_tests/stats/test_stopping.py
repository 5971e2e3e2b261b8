"""The adaptive design's arithmetic: the lengths of its tests, and the bound of a rate that stopped on its result."""

import numpy as np
import pytest
from dan_platform.stats.outlook import Layout, simulate_runs
from scipy.stats import binom

from dan_platform.stats import Moments, SequentialTest, cluster_bounds, trials_to_clear, wilson


def stopped_upper(successes, questions):
    rate = np.asarray(successes) / questions
    moments = Moments(rate, questions * rate * (1 - rate), questions, questions)
    return cluster_bounds(moments, moments, moments, is_stopped=True)[1]


def test_a_test_that_passes_has_its_bound_within_the_limit():
    assert SequentialTest(0.05).lengths(390) == [90, 130, 170, 210, 250]
    for limit in np.exp(np.random.default_rng(0).uniform(np.log(0.001), np.log(0.6), 100)):
        test = SequentialTest(limit)
        for hits, length in enumerate(test.lengths(10**6)):
            assert test.at(length, hits).outcome == "pass" != test.at(length - 1, hits).outcome
            assert wilson(hits, length).upper < stopped_upper(hits, length) <= limit
            assert trials_to_clear(hits, limit, is_stopped=True) <= length


@pytest.mark.parametrize("questions", [90, 130, 250, 390, 700, 2000])
def test_a_prompt_at_the_limit_is_rarely_cleared_by_its_test_and_the_full_set_together(questions):
    """Exactly, by following the chance of each count of successes."""
    chances, asked, cleared = np.ones(1), 0, 0
    for hits, length in enumerate(SequentialTest(0.05).lengths(questions)):
        chances, asked = np.convolve(chances, binom.pmf(range(length - asked + 1), length - asked, 0.05)), length
        cleared += chances[hits]
        chances[hits] = 0
    chances = np.convolve(chances, binom.pmf(range(questions - asked + 1), questions - asked, 0.05))
    cleared += chances[stopped_upper(np.arange(questions + 1), questions) <= 0.05].sum()
    assert 0.009 < cleared <= 0.03


def test_the_forecast_of_follow_ups_agrees_with_walds_identity():
    lengths = SequentialTest(0.05).lengths(390)
    draws = simulate_runs(Layout(390, 8, lengths, 390, panels=[1] * 400), 0.002)
    assert draws.extra_trials.mean() == pytest.approx(400 * (90 / (1 - 0.002 * 39) - 90), rel=0.1)
    assert draws.is_cleared.all()
    assert not simulate_runs(Layout(0, -1, fixed=3), 0.002).is_cleared.any()
