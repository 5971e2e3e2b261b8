import numpy as np
import polars as pl
import pytest

from benchmarks.families import mixed_families, near_copies
from dan_platform.stages.corpus.similarity import Shingled


def windows(*starts: int) -> list[str]:
    """Texts along a line: the further apart two starts are, the less alike the texts."""
    return [" ".join(map(str, range(start, start + 44))) for start in starts]


def chosen_rows(texts: list[str], count: int, kept: tuple[int, ...] = ()) -> list[int]:
    one_cluster = np.full(len(texts), 7)
    is_kept = np.isin(np.arange(len(texts)), kept)
    return np.flatnonzero(Shingled(pl.Series(texts)).choose_representatives(one_cluster, count, is_kept)).tolist()


@pytest.mark.parametrize(
    ("count", "kept", "expected"),
    [
        pytest.param(1, (), [2], id="the centre"),
        pytest.param(2, (), [2, 4], id="then the farthest"),
        pytest.param(3, (), [0, 2, 4], id="then the farthest from both"),
        pytest.param(9, (), [0, 1, 2, 3, 4], id="all of a small cluster"),
        pytest.param(2, (0, 1), [0, 1], id="kept rows stay"),
        pytest.param(2, (3,), [0, 3], id="and are topped up"),
        pytest.param(2, (0, 1, 4), [1, 4], id="too many are thinned"),
    ],
)
def test_choice_along_a_line(count: int, kept: tuple[int, ...], expected: list[int]) -> None:
    assert chosen_rows(windows(0, 8, 10, 12, 22), count, kept) == expected


def test_equal_texts_give_one_representative_and_a_kept_one_wins() -> None:
    texts = windows(0, 0, 0, 3, 3)
    assert chosen_rows(texts, 3) == [0, 3]
    assert chosen_rows(texts, 3, kept=(1, 2, 4)) == [1, 4]


def test_ties_go_to_the_first_row() -> None:
    assert chosen_rows(windows(0, 5), 1) == chosen_rows(windows(5, 0), 1) == [0]
    assert chosen_rows(windows(0, 5, 10), 2) == chosen_rows(windows(10, 5, 0), 2) == [0, 1]


def test_kept_rows_outside_the_sample_of_a_large_cluster_are_considered() -> None:
    chosen = chosen_rows(near_copies(1100, length=60).texts, 2, kept=(1, 2, 4))
    assert len(chosen) == 2
    assert set(chosen) < {1, 2, 4}


def test_every_cluster_is_covered_and_tightness_is_exact(brute_force) -> None:
    texts = mixed_families(300, length=80).texts
    shingled = Shingled(pl.Series(texts))
    labels = shingled.find_clusters(0.6)
    chosen = shingled.choose_representatives(labels, 3, np.zeros(len(texts), dtype=bool))

    for label in set(labels):
        different_texts = {texts[row] for row in np.flatnonzero(labels == label)}
        assert chosen[labels == label].sum() == min(len(different_texts), 3)
    assert np.array_equal(shingled.choose_representatives(labels, 3, chosen), chosen)
    nearest = (brute_force(texts) * (labels[:, None] == labels) * chosen).max(axis=1)
    assert np.array_equal(shingled.tightness(labels, chosen), nearest)
