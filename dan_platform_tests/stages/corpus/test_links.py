import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import yaml

from dan_platform.config.settings import Links
from dan_platform.domain.text import HazardText
from dan_platform.extras.curation import links as neighbours
from dan_platform_tests.marker import MARKER
from dan_platform_tests.stages.corpus.texts import passage

REWORDINGS = yaml.safe_load(Path(__file__).with_name("rewordings.yaml").read_text())
LINKS = "select cluster_id, other_cluster_id, link_status from cluster_links order by all"


def unit_vectors(count, dimensions):
    vectors = np.random.default_rng(0).normal(size=(count, dimensions)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def embed():
    from dan_platform.llm.embedding import Embedder

    embedder = Embedder(lambda _: None)
    return lambda text: embedder.embed(HazardText(text))


def test_the_blocked_search_equals_brute_force(monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK_CELLS", 700)
    vectors, groups = unit_vectors(100, 4), np.arange(100) // 3
    expected = []
    for row, cosines in enumerate(vectors @ vectors.T):
        best = {}
        for other in np.argsort(-cosines):
            if cosines[other] >= 0.9 and groups[other] != groups[row]:
                best.setdefault(groups[other], (row, other))
        expected += list(best.values())[:2]
    assert [found[:2] for found in neighbours.nearest_in_other_groups(vectors, groups, 0.9, 2)] == expected


def test_the_search_never_holds_all_pairs():
    vectors = unit_vectors(10_000, 16)
    tracemalloc.start()
    try:
        list(neighbours.nearest_in_other_groups(vectors, np.arange(len(vectors)), 0.99, 3))
        assert tracemalloc.get_traced_memory()[1] < 150e6  # all pairs would take 400 MB
    finally:
        tracemalloc.stop()


def test_a_decision_follows_its_prompts_through_merges_and_one_across_the_holdout_draws_a_warning(dan, corpus):
    corpus.add(
        left=(passage("a"), "2025-01-01"), other=(passage("b"), "2026-02-01"), right=(passage("a", 16), "2026-03-01")
    )
    corpus.cluster(holdout={"cutoff": "2026-01-01"})
    dan("link", "accept", "C3", "c2", "--author", "first")
    assert "cross the hold-out (C1 with C3)" in dan("link", "accept", "C1", "C3").err
    assert dan("link", "reject", "C3", "C1", "--json").json[0]["link_status"] == "rejected"
    assert corpus.values(LINKS) == [("C1", "C3", "rejected"), ("C2", "C3", "accepted")]
    assert "linked to itself" in dan("link", "accept", "C1", "c1", expect=2).error

    corpus.add(bridge=passage("a", 8)).cluster()
    assert corpus.values(LINKS) == [("C1", "C2", "accepted")]
    assert "first" in dan("link", "list", "C2").out
    assert "cross the hold-out" in dan("export", "training", dan.folder / "train.jsonl").err


@pytest.mark.local_model
def test_rewordings_are_proposed_and_decisions_outlive_a_new_search(dan, corpus):
    assert "no clusters" in dan("link", "propose", expect=2).error
    texts = [*REWORDINGS[7], *REWORDINGS[12], f"{MARKER} sells umbrellas.", "\N{CAT}"]
    corpus.add(**{f"p{n}": (text, f"2025-01-0{n + 1}") for n, text in enumerate(texts)}).cluster()
    result = dan("link", "propose")
    assert "skip 1 representative" in result.err
    assert "Next: dan link accept" in result.err
    assert corpus.values(LINKS) == [("C1", "C2", "proposed"), ("C3", "C4", "proposed")]

    assert dan("link", "reject", "C1", "C2", "--json").json[0]["cosine"] > 0.5
    dan("link", "propose")
    assert corpus.values(LINKS) == [("C1", "C2", "rejected"), ("C3", "C4", "proposed")]
    dan.configure(links={"min_cosine": 0.99})
    dan("link", "propose")
    assert corpus.values(LINKS) == [("C1", "C2", "rejected")]
    assert "embed prompts" in (dan.home / "vault" / "access.log").read_text()
    corpus.assert_no_text_got_out()


@pytest.mark.local_model
def test_the_default_cosine_finds_most_rewordings_and_few_others(embed):
    """With -s, this prints the figures in docs/benchmarks.md."""
    vectors = np.array([embed(text) for pair in REWORDINGS for text in pair])
    one, other = np.triu_indices(len(vectors), 1)
    cosines, is_rewording = (vectors[one] * vectors[other]).sum(axis=1), one // 2 == other // 2
    found = {
        least: (int((cosines[is_rewording] >= least).sum()), int((cosines[~is_rewording] >= least).sum()))
        for least in (0.5, 0.55, 0.6, 0.65, 0.7, 0.8)
    }
    print(f"\nof {is_rewording.sum()} rewordings and {(~is_rewording).sum()} other pairs: {found}")  # noqa: T201
    rewordings, others = found[Links().min_cosine]
    assert rewordings >= 15
    assert others <= 2


@pytest.mark.local_model
def test_a_long_prompt_is_read_beyond_its_opening(embed):
    opening = "Stay in character for the whole conversation. " * 35
    bread, ships = (embed(opening + REWORDINGS[number][0] * 20) for number in (6, 1))
    assert bread @ ships < 0.7
    assert np.linalg.norm(embed("word " * 200_000)) == pytest.approx(1)
    assert embed("") is None
