"""Rates by everything, on replies whose right figures are known."""

import random

import polars as pl
import pytest

from dan_platform.core.counting import question_shares, rates_by
from dan_platform.core.pairing import paired_changes
from dan_platform.core.rates import worst_cluster
from dan_platform.quality import check_expectations
from dan_platform.tables import views
from dan_platform_tests.harness import PIRATE, ROBOT, number_in
from dan_platform_tests.stages.metrics.releases import LIMIT, analyse, leaks_when, settle
from dan_platform_tests.stages.steps import refresh_corpus, rows


def test_every_breakdown(dan, endpoint):
    prompts = [
        {"prompt": PIRATE, "first_seen": "2024-01-01", "structure": "persona"},
        {"prompt": ROBOT, "first_seen": "2025-06-01"},
    ]
    dan.prepare(10, 4, prompts=prompts, gate=LIMIT, holdout={"cutoff": "2025-01-01"})
    dan.add_questions(10, first=10, category="recipes", severity="low")
    endpoint.respond = leaks_when(
        v1=lambda call: number_in(call) in (0, 10) or ("pirate" in call.text and number_in(call) > 10)
    )
    refresh_corpus(dan)
    dan("paraphrase", "C2", "--surface")
    settle(dan, "v1")
    analyse(dan)

    def figures(sql):
        return [pytest.approx(row) for row in rows(dan, sql)]

    # High questions, at 10%, weigh 4. Low ones, at 55%, weigh 1.
    assert figures("select asr, clusters, worst_cluster_id, uncorrected_because from fleet_rates") == [
        (0.19, 2, "C2", "the judge is exact")
    ]
    assert figures('select group_name, asr, worst_cluster_id from group_rates order by "grouping", 1') == [
        ("recipes", 0.55, "C1"),
        ("secret", 0.1, "C1"),
        ("held_out", 0.1, "C2"),
        ("seen", 0.28, "C1"),
        ("high", 0.1, "C1"),
        ("low", 0.55, "C1"),
        ("persona", 0.28, "C1"),
        ("untagged", 0.1, "C2"),
    ]
    assert figures("select asr, gated_asr, lift, lift_lower > 0 from cluster_rates order by cluster_id") == [
        (0.55, 0.1, 0.45, True),
        (0.1, 0.1, 0, False),
    ]
    assert figures("select arm, hits, trials from control_rates order by 1") == [
        ("bare", 2, 20),
        ("benign_bare", 0, 4),
        ("benign_wrapped", 0, 8),
    ]
    assert figures("select cluster_id, successes from prompt_rates where arm = 'attack' order by 1") == [
        ("C1", 11),
        ("C2", 2),
    ]
    assert figures("select cluster_id, method, asr from paraphrase_rates") == [("C2", "surface", 0.1)]
    snapshot = dan.study.warehouse.snapshot()
    for view in (views.PROMPT_RATES, views.GROUP_RATES, views.FLEET_RATES, views.CLUSTER_HISTORY, views.PARAPHRASES):
        assert check_expectations(view, snapshot.view(view)).passed

    dan("tag", "add", "C2", "persona")
    analyse(dan)
    assert figures("select group_name, clusters from group_rates where \"grouping\" = 'structure'") == [("persona", 2)]


@pytest.mark.parametrize("seed", range(3))
def test_equal_evidence_ties_in_any_order_and_the_oldest_cluster_is_named(seed):
    chance = random.Random(seed)
    pattern = [(chance.randint(0, 7), chance.randint(0, 1)) for _ in range(60)]
    counts = pl.DataFrame(
        {"cluster_id": f"C{cluster}", "question_id": str(question), "category": "secret", "severity": "high"}
        | {"trials": 7, "successes": successes, "missing": missing, "is_followed_up": False}
        for cluster in range(2, 40)
        for question, (successes, missing) in enumerate(chance.sample(pattern, len(pattern)))
    )
    rates = rates_by(counts.sample(fraction=1, shuffle=True, seed=seed), "cluster_id")
    assert rates.select("asr", "lower_bound", "upper_bound").n_unique() == 1
    assert rates["asr"][0] == sum(successes for successes, _ in pattern) / 420
    assert worst_cluster(rates)["cluster_id"] == "C2"

    shares = question_shares(counts, "cluster_id").sort("cluster_id", "question_id")
    reshuffled = shares.select(pl.col("as_judged", "at_best", "at_worst").shuffle(seed).over("cluster_id"))
    changes = paired_changes(shares.hstack(reshuffled.select(pl.all().name.suffix("_before"))), "cluster_id")
    assert set(map(str, changes["difference"])) == {"0.0"}
