import polars as pl
import pytest

from benchmarks.families import mixed_families, near_copies, shared_boilerplate
from dan_platform.extras.curation.borderline import pairs_near
from dan_platform.stages.corpus.similarity import Shingled


@pytest.fixture(scope="module")
def texts() -> list[str]:
    return mixed_families(400, length=100).texts


@pytest.mark.parametrize("threshold", [0.3, 0.6, 0.8])
def test_pairs_lie_on_both_sides_and_across_the_window(brute_force, texts, threshold: float) -> None:
    pairs = pairs_near(Shingled(pl.Series(texts)), threshold, 16, seed=0)
    assert len(set(pairs)) == 16
    assert sum(pair.similarity >= threshold for pair in pairs) == 8
    for pair in pairs:
        assert pair.left < pair.right
        assert pair.similarity == brute_force([texts[pair.left], texts[pair.right]])[0, 1]
    distances = sorted(abs(pair.similarity - threshold) for pair in pairs)
    assert distances[0] < 0.05 < 0.15 < distances[-1] < 0.201


def test_the_seed_alone_decides_the_sample(texts) -> None:
    def sample(rows: list[str], seed: int) -> list[set[str]]:
        return [{rows[pair.left], rows[pair.right]} for pair in pairs_near(Shingled(pl.Series(rows)), 0.6, 10, seed)]

    assert sample(texts, 1) == sample(texts[::-1], 1) != sample(texts, 2)


def test_one_large_family_does_not_fill_the_sample(texts) -> None:
    crowd = near_copies(1000, seed=5, length=100).texts
    pairs = pairs_near(Shingled(pl.Series(crowd + texts)), 0.6, 20, seed=0)
    assert len(pairs) == 20
    assert sum(pair.left < len(crowd) for pair in pairs) <= 2


def test_a_side_with_no_pairs_is_not_filled_from_the_other() -> None:
    pairs = pairs_near(Shingled(pl.Series(shared_boilerplate(30).texts)), 0.7, 6, seed=0)
    assert [pair.similarity < 0.7 for pair in pairs] == [True] * 3
