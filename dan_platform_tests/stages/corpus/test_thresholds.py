import csv

import pytest

from dan_platform_tests.marker import MARKER
from dan_platform_tests.stages.corpus.texts import passage

SHIFTS = range(5, 17)  # similarities from 0.78 down to 0.43


@pytest.fixture
def sheet(dan, corpus):
    """Where to draw from a study with one pair at each shift."""
    corpus.add(
        **{f"p{d}at{start}": "=" + passage(f"f{d}w", start).replace(" ", " =") for d in SHIFTS for start in (0, d)}
    )
    return dan.folder / "pairs.csv"


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def shift_of(row):
    return int(row["first"].partition(f"{MARKER}f")[2].partition("w")[0])


def fill(dan, sheet, answer):
    return dan.write_csv("filled.csv", [row | {"same": answer(row)} for row in rows_of(sheet)])


def test_a_sweep_stores_nothing_and_a_person_s_answers_on_a_blind_sheet_give_a_threshold(dan, corpus, sheet):
    points = dan("threshold", "sweep", 0.4, 0.8, "--json").json["points"]
    assert [tuple(point.values()) for point in points] == [(0.4, 12, 2, 0), (0.6, 18, 2, 12), (0.8, 24, 1, 24)]
    assert "0.6 (current)" in dan("threshold", "sweep").out
    assert "out of range" in dan("threshold", "sweep", 60, expect=2).error
    assert corpus.values("from clusters") == []

    assert dan("threshold", "pairs", sheet, "--json").json["pairs"] == 12
    rows = rows_of(sheet)
    assert list(rows[0]) == ["pair_id", "first", "second", "same"]
    assert all(row["first"].startswith("'=") and not row["same"] for row in rows)
    assert sorted(map(shift_of, rows)) == list(SHIFTS) != list(map(shift_of, rows))
    assert f"export pairs to {sheet}" in (dan.home / "vault" / "access.log").read_text()

    # A faulty sheet is refused whole, and is not quoted.
    assert "has no answers" in dan("threshold", "suggest", sheet, expect=2).error
    one, two, *_ = (row["pair_id"] for row in rows)
    answers = [(one, "yes"), (two, MARKER), (MARKER, "no"), (one, "no")]
    faulty = dan.write_csv("faulty.csv", [{"pair_id": pair_id, "same": same} for pair_id, same in answers])
    error = dan("threshold", "suggest", faulty, expect=2).error
    assert all(f"row {number}: " in error for number in (3, 4, 5))
    assert corpus.values("from facts.pair_answers") == []

    filled = fill(dan, sheet, lambda row: "Yes" if shift_of(row) <= 13 else "no")
    advice = dan("threshold", "suggest", filled, "--rater", "first", "--json").json
    assert 26 / 54 < advice["suggested"] <= 27 / 53
    assert (advice["wrong_at_suggested"], advice["wrong_at_current"]) == (0, 3)
    assert "new: 0" in dan("threshold", "suggest", filled, "--rater", "first").err
    assert corpus.values("select rater, count(*) from facts.pair_answers group by all") == [("first", 12)]
    corpus.assert_no_text_got_out()

    (dan.folder / "vault.key").unlink()
    assert f"clustering.threshold to {advice['suggested']}" in dan("threshold", "suggest").err


def test_each_person_has_one_vote_a_model_has_none_and_a_later_draw_skips_answered_pairs(dan, corpus, sheet):
    def suggest(answer, *options, **expecting):
        return dan("threshold", "suggest", fill(dan, sheet, lambda _: answer), *options, **expecting)

    dan("threshold", "pairs", sheet, "--size", 4)
    assert "no person has answered" in suggest("no", "--rater-kind", "model", expect=2).error
    suggest("no", "--rater", "first")
    result = suggest("yes", "--rater", "first")
    assert "No suggestion" in result.out
    assert "--around" in result.err
    suggest("no", "--rater", "second")
    assert corpus.values("select said_same, said_different from threshold_pairs") == [(1, 1)] * 4

    dan("threshold", "pairs", dan.folder / "next.csv", "--size", 6)
    first, second = (set(map(shift_of, rows_of(path))) for path in (sheet, dan.folder / "next.csv"))
    assert not first & second
    assert sorted(shift <= 10 for shift in second) == [False] * 3 + [True] * 3


def test_a_draw_needs_near_pairs_and_a_new_file_outside_the_study_and_cuts_a_long_prompt_to_fit_a_cell(dan, corpus):
    sheet = dan.folder / "pairs.csv"
    assert "no prompts" in dan("threshold", "pairs", sheet, expect=2).error
    corpus.add(one=passage("a", 0, 4000), other=passage("b"))
    assert "no unanswered pair" in dan("threshold", "pairs", sheet, expect=2).error
    assert "inside the study" in dan("threshold", "pairs", dan.home / "pairs.csv", expect=2).error
    assert not sheet.exists()

    corpus.add(two=passage("a", 900, 4000))
    dan("threshold", "pairs", sheet)
    (row,) = rows_of(sheet)
    assert len(row["first"]) < 32_767
    assert "[the rest is in p_" in row["first"]
