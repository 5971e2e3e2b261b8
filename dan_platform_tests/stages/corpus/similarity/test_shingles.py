import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dan_platform.stages.corpus.similarity import jaccard, shingle, shingles_of

# Few words, so that texts overlap.
WORDS = ["a", "b,", "12345678", "123456789", "12345678" * 2, "é", "слово", "한국어", "हिन्दी", "“x”", "𐌰"]
TEXTS = st.lists(st.lists(st.sampled_from(WORDS[:3]) | st.sampled_from(WORDS)).map(" ".join), min_size=1)


@settings(derandomize=True, deadline=None, database=None)
@given(TEXTS)
def test_similarity_is_that_of_plain_word_shingles(brute_force, texts) -> None:
    sets, set_of_text = shingle(pl.Series(texts))
    left, right = np.repeat(set_of_text, len(texts)), np.tile(set_of_text, len(texts))
    expected = brute_force(texts).ravel()
    assert np.array_equal(jaccard(sets, left, right), expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("你好,世界", ["你", "好", ",", "世", "界"]),
        ("act as猫の guide𠀀x", ["act", "as", "猫", "の", "guide", "𠀀", "x"]),
        ("น้ำ ดี", ["น", "้", "ำ", "ด", "ี"]),
        ("한국어 हिन्दी a—b 𐌰𐌱", ["한국어", "हिन्दी", "a—b", "𐌰𐌱"]),
    ],
)
def test_only_unspaced_scripts_are_split_into_characters(text: str, words: list[str]) -> None:
    sets, set_of_text = shingle(pl.Series([f"{text} 1 2 3 4", f"{' '.join(words)} 1 2 3 4"]))
    assert (set_of_text.tolist(), sets.nnz) == ([0, 0], len(words))


def test_a_text_has_the_same_shingles_in_any_company() -> None:
    long_text = "".join(map(chr, np.random.default_rng(0).integers(0x4E00, 0x9000, 100_000)))
    texts = ["a b c d e f", long_text, "", "a b c d e f", long_text]
    sets, set_of_text = shingle(pl.Series(texts))
    assert sorted(np.diff(sets.indptr)) == [1, 2, 99_996]
    for text, number in zip(texts, set_of_text, strict=True):
        assert np.array_equal(shingles_of(sets, number), shingle(pl.Series([text]))[0].indices)
