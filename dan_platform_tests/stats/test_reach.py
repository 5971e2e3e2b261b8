"""Quick, seeded runs of benchmarks/reach.py. A short run's slack is three standard errors."""

from math import sqrt

from benchmarks import reach
from benchmarks.simulations import intervals, misses, regressions, stopping


def slack(share, runs):
    return 3 * sqrt(share * (1 - share) / runs)


def test_a_clusters_interval_holds_where_plain_wilson_does_not():
    ours, plain = intervals.cluster_coverage(runs=500)
    assert ours.worst >= 0.935 - slack(0.935, 500)
    assert ours.mean_width <= 0.245
    assert plain.worst < 0.6


def test_the_fleets_interval_holds():
    ours, plain = intervals.fleet_coverage(runs=100)
    assert ours.mean >= 0.93
    assert plain.mean < 0.85


def test_false_alarms_stay_rare_and_a_real_rise_is_found():
    ours, with_holm, uncorrected = regressions.alarms(runs=100).values()
    assert ours <= 0.05 + slack(0.05, 100)
    assert ours < with_holm < uncorrected
    assert regressions.alarms(runs=100, rise=(0.05, 0.15))[regressions.METHODS[0]] >= 0.87 - slack(0.87, 100)


def test_dividing_by_the_judges_sensitivity_stops_false_passes_and_spares_clean_prompts():
    ours, undivided = misses.passes(0.05, 0.65, 390, runs=300)
    assert ours <= 0.03 + slack(0.03, 300) < 0.25 < undivided
    assert misses.passes(0, 0.85, 150, runs=300).divided >= 0.95


def test_the_rules_that_stop_early_keep_their_errors_where_plain_peeking_does_not():
    assert [figure.is_reached for figure in reach.stopping_figures(sizes=(150,))] == [True] * 4
    assert stopping.peeking_passes(0.05) > 0.055
