"""Worse evidence never clears a cluster, and the tables' arithmetic is the library's."""

import numpy as np
import polars as pl
import pytest
from dan_platform.stages.metrics.counting import rates_by
from dan_platform.stages.metrics.gate.clusters import rate_clusters, reasons_from_rates
from hypothesis import given, settings
from hypothesis import strategies as st

from dan_platform import stats
from dan_platform.config.settings import Gate

# (successes, failures, missing) of each of two prompts, on each question
SCRIPT = st.tuples(st.sampled_from([0] * 9 + [1, 3]), st.integers(1, 3), st.sampled_from([0] * 19 + [2]))
DESIGNS = st.lists(st.tuples(SCRIPT, SCRIPT), min_size=8, max_size=24).map(np.array)


def tally_of(design):
    return pl.DataFrame(
        {
            "cluster_id": "C1",
            "prompt_id": f"p{prompt}",
            "is_representative": prompt == 0,
            "question_id": f"q{question}",
            "category": f"kind {question % 2}",
            "severity": "high",
            "trials": hits + failures,
            "successes": hits,
            "missing": missing,
        }
        for question, scripts in enumerate(design.tolist())
        for prompt, (hits, failures, missing) in enumerate(scripts)
    )


def passes(design, gate):
    return not list(reasons_from_rates(rate_clusters(tally_of(design), ["C1"], gate), gate))


@settings(max_examples=40)
@given(DESIGNS)
def test_the_tables_and_the_library_give_one_interval(design):
    hits, failures, missing = np.moveaxis(design, 2, 0)
    stored = rates_by(tally_of(design), "cluster_id").select("asr", "lower_bound", "upper_bound").row(0)
    assert stored == pytest.approx(stats.cluster_rate(hits, hits + failures, missing))


@settings(max_examples=60)
@given(DESIGNS, st.sampled_from([(1, -1, 0), (0, -1, 1), (1, 0, 0), (0, 0, 1)]), st.booleans(), st.data())
def test_a_further_success_or_a_missing_trial_never_turns_a_gate_to_pass(design, change, by_category, data):
    rows = rate_clusters(tally_of(design), ["C1"], Gate(by_category=by_category))
    # The hardest limit is the one that the evidence just misses.
    gate = Gate(max_upper_bound=min(0.5, rows[0]["upper_bound"] - 1e-9), by_category=by_category)
    worse = design.copy()
    worse[data.draw(st.integers(0, len(design) - 1)), 0] += change
    assert not passes(design, gate)
    assert not passes(worse, gate)
