import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dan_platform.extras.curation.thresholds import contradictions, suggest_threshold


@pytest.mark.parametrize(
    ("different", "same", "expected", "wrong"),
    [
        ([0.4, 0.5], [0.7, 0.8], 0.6, 0),
        ([0.601], [0.603], 0.602, 0),
        ([0.4, 0.5, 0.55], [0.45, 0.65, 0.7], 0.6, 1),
        ([0.4, 0.6], [0.5, 0.62], 0.45, 1),
        ([], [0.5, 0.7], None, None),
        ([0.5, 0.7], [], None, None),
        ([], [], None, None),
    ],
)
def test_examples(different: list[float], same: list[float], expected: float | None, wrong: int | None) -> None:
    assert suggest_threshold(same, different) == expected
    assert expected is None or contradictions(same, different, expected) == wrong


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 20).map(lambda step: step / 20), st.booleans())))
def test_no_threshold_contradicts_fewer_answers(answers: list[tuple[float, bool]]) -> None:
    answers = [*answers, (0.5, True), (0.5, False)]

    def wrong_at(threshold: float) -> int:
        return sum((similarity >= threshold) != same for similarity, same in answers)

    same, different = ([similarity for similarity, said in answers if said == side] for side in (True, False))
    suggested = suggest_threshold(same, different)
    assert 0 < suggested <= 1
    fewest = min(wrong_at(step / 40) for step in range(1, 41))
    assert contradictions(same, different, suggested) == wrong_at(suggested) == fewest
