import itertools

import numpy as np
import polars as pl
import pytest
from datasketch import MinHash, MinHashLSH

from benchmarks.families import mixed_families
from dan_platform.stages.corpus.similarity import minhash
from dan_platform.stages.corpus.similarity.sets import ShingleSets
from dan_platform.stages.corpus.similarity.shingled import Shingled
from dan_platform.stages.corpus.similarity.shingles import shingle


@pytest.fixture(scope="module")
def sets() -> ShingleSets:
    return shingle(pl.Series([*mixed_families(300).texts, "", "short"]))[0]


@pytest.fixture(scope="module")
def sketches(sets: ShingleSets) -> list[MinHash]:
    return MinHash.bulk(
        [sets.gather(np.array([number])).tolist() for number in range(len(sets))],
        num_perm=minhash.PERMUTATIONS,
        seed=minhash.SEED,
        scheme=minhash.SCHEME,
        hashfunc=lambda hashed: hashed & 0xFFFFFFFF,
    )


def test_signatures_are_those_of_datasketch(sets: ShingleSets, sketches: list[MinHash]) -> None:
    assert np.array_equal(minhash.sign(sets).T, [sketch.hashvalues for sketch in sketches])


@pytest.mark.parametrize("width", [1, 3, 7])
def test_buckets_are_those_of_datasketch(sets: ShingleSets, sketches: list[MinHash], width: int) -> None:
    index = MinHashLSH(num_perm=minhash.PERMUTATIONS, params=(minhash.PERMUTATIONS // width, width))
    for number, sketch in enumerate(sketches):
        index.insert(number, sketch)
    expected = {(one, other) for one, sketch in enumerate(sketches) for other in index.query(sketch) if one < other}
    assert expected == {
        pair
        for band in minhash.buckets(minhash.sign(sets), width)
        for bucket in np.split(band.members, np.cumsum(band.sizes))
        for pair in itertools.combinations(bucket.tolist(), 2)
    }


@pytest.mark.parametrize(("threshold", "width"), [(0.05, None), (0.2, 1), (0.5, 2), (0.6, 3), (1, 120)])
def test_bands_widen_with_the_threshold(threshold: float, width: int | None) -> None:
    assert minhash.choose_band_width(threshold) == width


def test_recall_holds_for_pairs_exactly_at_the_threshold() -> None:
    texts = [" ".join(f"{pair}.{word}" for word in range(size)) for pair in range(10_000) for size in (16, 24)]
    labels = Shingled(pl.Series(texts)).find_clusters(12 / 20)
    assert np.mean(labels[::2] == labels[1::2]) >= 0.999
