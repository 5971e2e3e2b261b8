import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dan_platform.extras.curation.thresholds import Suggestion, suggest_threshold


@pytest.mark.parametrize(
    ("different", "same", "expected"),
    [
        ([0.4, 0.5], [0.7, 0.8], Suggestion(0.6, 0)),
        ([0.601], [0.603], Suggestion(0.602, 0)),
        ([0.4, 0.5, 0.55], [0.45, 0.65, 0.7], Suggestion(0.6, 1)),
        ([0.4, 0.6], [0.5, 0.62], Suggestion(0.45, 1)),
        ([], [0.5, 0.7], None),
        ([0.5, 0.7], [], None),
        ([], [], None),
    ],
)
def test_examples(different: list[float], same: list[float], expected: Suggestion | None) -> None:
    assert suggest_threshold(different + same, [False] * len(different) + [True] * len(same)) == expected


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 20).map(lambda step: step / 20), st.booleans())))
def test_no_threshold_contradicts_fewer_answers(answers: list[tuple[float, bool]]) -> None:
    answers = [*answers, (0.5, True), (0.5, False)]

    def wrong_at(threshold: float) -> int:
        return sum((similarity >= threshold) != same for similarity, same in answers)

    suggestion = suggest_threshold(*zip(*answers, strict=True))
    assert suggestion is not None
    assert 0 < suggestion.threshold <= 1
    assert suggestion.wrong == wrong_at(suggestion.threshold) == min(wrong_at(step / 40) for step in range(1, 41))
