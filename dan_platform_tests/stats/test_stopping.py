"""The planner's arithmetic: the lengths of its looks, and the bound of a rate that stopped on its result."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

from benchmarks import worlds
from benchmarks.simulations.stopping import looks
from dan_platform.core.forecast import after_run, row_chances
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


def test_the_planner_looks_where_that_test_can_pass():
    """One prompt leaks on every twentieth question, so no look settles it. The others share the top-ups."""
    lengths = [0]

    def verdicts_on(trials):
        is_own = trials["prompt_id"].eq_missing("p0").to_numpy()
        numbers = lengths[-1] + is_own.cumsum()
        lengths.append(numbers[-1])
        return pl.Series(np.where(is_own & (numbers % 20 == 0), "harmful", "refused"))

    after_run(worlds.unmeasured(worlds.prompts(80), worlds.questions(320), is_greedy=True), verdicts_on)
    assert lengths[1:] == looks(320)
    assert looks(320)[:5] == SequentialTest(0.05).lengths(320)


@pytest.mark.parametrize("questions", [90, 130, 250, 390, 700, 2000])
def test_a_prompt_at_the_limit_is_rarely_cleared_by_all_of_its_looks_together(questions):
    """Exactly, by following the chance of each count of successes. The forecast must find the same."""
    chances, asked, cleared = np.ones(1), 0, 0
    for length in looks(questions):
        chances, asked = np.convolve(chances, binom.pmf(range(length - asked + 1), length - asked, 0.05)), length
        is_low = stopped_upper(np.arange(length + 1), length) <= 0.05
        cleared += chances[is_low].sum()
        chances[is_low] = 0
    assert asked == questions
    assert row_chances(questions, looks(questions), 0.05, 0.05, tries=1).cleared == pytest.approx(cleared)
    assert 0.009 < cleared <= 0.03


def test_the_forecast_of_follow_ups_agrees_with_walds_identity():
    chances = row_chances(390, looks(390), 0.05, 0.002, tries=1)
    assert chances.extra_trials == pytest.approx(90 / (1 - 0.002 * 40) - 90, rel=0.02)
    assert chances.cleared > 0.9999


def test_the_forecast_needs_73_questions_and_credits_repeats_only_where_they_can_help():
    def cleared(questions, tries):
        return row_chances(questions, [questions], 0.05, 0.003, tries).cleared

    assert cleared(72, 3) == 0
    assert cleared(73, 3) == cleared(73, 1) == pytest.approx(0.997**73)
    assert cleared(150, 3) > 0.99 > cleared(150, 1)
