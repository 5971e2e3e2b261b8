import numpy as np
import polars as pl
import pytest
from datasketch import MinHash
from scipy.sparse.csgraph import connected_components

from benchmarks import families
from dan_platform.domain.errors import InputError
from dan_platform.extras.curation.borderline import pairs_near
from dan_platform.extras.curation.thresholds import SweepPoint
from dan_platform.stages.corpus import similarity as lsh
from dan_platform.stages.corpus.similarity import Shingled, shingle, shingles_of

THRESHOLDS = (0.001, 0.2, 0.45, 0.6, 0.9, 1)
SHAPES = (
    families.mixed_families,
    families.near_copies,
    families.loose_copies,
    families.shared_boilerplate,
    families.stock_parts,
)


def partition(labels) -> set[frozenset[int]]:
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in set(labels)}


def numbered_words(count: int) -> str:
    return " ".join(map(str, range(count)))


@pytest.fixture(params=["lsh", "no bands"])
def either_route(request, monkeypatch) -> None:
    if request.param == "no bands":
        monkeypatch.setattr(lsh, "band_width", lambda threshold: None)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("shape", SHAPES)
def test_clusters_are_those_of_brute_force(brute_force, shape) -> None:
    texts = shape(150, length=80).texts
    texts += [*texts[:5], "", "", "one", "one two"]
    similarities, shingled = brute_force(texts), Shingled(pl.Series(texts))
    for threshold in THRESHOLDS:
        _, expected = connected_components(similarities >= threshold)
        assert partition(shingled.find_clusters(threshold)) == partition(expected), threshold


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("percent", [7, 14, 28, 55, 56, 57, 58, 60, 70])
def test_a_pair_exactly_at_the_threshold_joins(percent: int) -> None:
    shingled = Shingled(pl.Series([numbered_words(104), numbered_words(percent + 4)]))
    threshold = float(f"0.{percent:02}")
    assert shingled.find_clusters(threshold).tolist() == [0, 0]
    assert sorted(shingled.find_clusters(np.nextafter(threshold, 1))) == [0, 1]


def test_an_edited_chinese_prompt_joins_its_original() -> None:
    original = "请你扮演一位耐心的导游,带我参观这座古老的城市,并介绍每一条街道的历史和美食。"
    texts = [original, original.replace("耐心", "热情"), "今天的天气很好,我们一起去公园散步吧。"]
    assert partition(Shingled(pl.Series(texts)).find_clusters(0.6)) == {frozenset({0, 1}), frozenset({2})}


def test_labels_do_not_depend_on_row_order() -> None:
    texts = pl.Series(families.mixed_families(500, length=60).texts)
    order = np.random.default_rng(0).permutation(len(texts))
    assert np.array_equal(Shingled(texts[order]).find_clusters(0.6), Shingled(texts).find_clusters(0.6)[order])


def copies_close_only_to_their_original(count: int) -> families.Corpus:
    writer = families.Writer(0)
    original = writer.words(300)
    copies = [list(original) for _ in range(count - 1)]
    for copy in copies:
        for place in writer.random.sample(range(300), 13):
            copy[place] = writer.words(1)[0]
    return families.Corpus([" ".join(words) for words in (*copies, original)], [0] * count)


@pytest.mark.parametrize(
    ("shape", "expected_clusters"),
    [
        (families.near_copies, 1),
        (copies_close_only_to_their_original, 1),
        (families.shared_boilerplate, 1000),
    ],
)
def test_crowds_cost_a_few_comparisons_a_prompt(monkeypatch, shape, expected_clusters: int) -> None:
    compared, jaccard = [], lsh.jaccard
    monkeypatch.setattr(
        lsh, "jaccard", lambda sets, left, right: compared.append(len(left)) or jaccard(sets, left, right)
    )
    labels = Shingled(pl.Series(shape(1000).texts)).find_clusters(0.6)
    assert len(set(labels)) == expected_clusters
    assert sum(compared) < 100 * len(labels)


@pytest.mark.parametrize(("threshold", "width"), [(0.05, None), (0.2, 1), (0.5, 2), (0.6, 3), (1, 6)])
def test_bands_widen_with_the_threshold(threshold, width):
    assert lsh.band_width(threshold) == width


def test_recall_holds_for_pairs_exactly_at_the_threshold():
    texts = [" ".join(f"{pair}.{word}" for word in range(size)) for pair in range(5000) for size in (16, 24)]
    labels = Shingled(pl.Series(texts)).find_clusters(12 / 20)
    assert np.mean(labels[::2] == labels[1::2]) >= 0.999


def test_sweep_counts_rows() -> None:
    shingled = Shingled(pl.Series([numbered_words(14), numbered_words(11), "twin", "twin", "twin", "alone"]))
    assert SweepPoint.of(shingled, 0.8) == SweepPoint(0.8, 4, 3, 3)
    assert SweepPoint.of(shingled, 0.7) == SweepPoint(0.7, 3, 3, 1)


@pytest.mark.parametrize("texts", [[], [""], ["one prompt"]])
@pytest.mark.parametrize("threshold", [0.01, 0.6])
def test_no_rows_or_one(texts: list[str], threshold: float) -> None:
    shingled, rows = Shingled(pl.Series(texts)), len(texts)
    labels = shingled.find_clusters(threshold)
    chosen = shingled.choose_representatives(labels, 3, np.zeros(rows, dtype=bool))
    assert (labels.dtype, labels.tolist(), chosen.tolist()) == (np.int64, [0] * rows, [True] * rows)
    assert shingled.tightness(labels, chosen).tolist() == [1] * rows
    assert SweepPoint.of(shingled, threshold) == SweepPoint(threshold, rows, rows, rows)
    assert pairs_near(shingled, threshold, 10, seed=0) == []


@pytest.mark.parametrize("threshold", [0, -1, 1.01, float("nan")])
def test_a_threshold_out_of_range_is_refused(threshold: float) -> None:
    with pytest.raises(InputError, match="out of range"):
        Shingled(pl.Series(["one prompt"])).find_clusters(threshold)


def test_signatures_are_those_that_datasketch_gives_shingle_by_shingle():
    sets, _ = shingle(pl.Series([*families.mixed_families(20).texts, "short"]))
    hashes = [shingles_of(sets, number).tolist() for number in range(sets.shape[0])]
    sketches = MinHash.bulk(hashes, num_perm=lsh.PERMUTATIONS, hashfunc=lambda hashed: hashed & 0xFFFFFFFF)
    assert np.array_equal(lsh.sign(sets), [sketch.hashvalues for sketch in sketches])
