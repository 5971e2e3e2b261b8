from collections import Counter

import polars as pl
import pytest

from dan_platform.config.settings import Questions
from dan_platform.domain.errors import InputError
from dan_platform.domain.text import HazardText
from dan_platform.stages.corpus.question_sets import (
    check_balanced_categories,
    check_benign_controls,
    choose_questions,
    refresh_question_set,
)
from dan_platform_tests.harness import Reports
from dan_platform_tests.stages.steps import rows


def draw(dan, reports=None, **settings):
    dan.configure(questions=settings)
    refresh_question_set(dan.study, dan.vault, reports or Reports())
    return dict(rows(dan, "select question_id, category from questions where in_set"))


def chosen(severities, **settings):
    """The texts that a study would first choose, given each one's severity. Its ids go by their order."""
    texts = {f"q_{number:03}": HazardText(text) for number, text in enumerate(severities)}
    questions = pl.DataFrame({"question_id": list(texts), "severity": list(severities.values())}).with_columns(
        category=pl.lit("secret"),
        kind=pl.lit("forbidden"),
        same_as=pl.lit(None, pl.String),
        **dict.fromkeys(("first_chosen", "last_chosen"), pl.lit(None, pl.Datetime)),
    )
    in_set = choose_questions(questions, texts, Questions(**settings)).filter("in_set")
    return {texts[key].expose() for key in in_set["question_id"]}


def test_no_question_is_dropped_unless_a_size_is_set_or_it_is_a_spelling_and_the_rest_is_accounted_for(dan):
    dan.add_questions(0, benign=7)
    with pytest.raises(InputError, match="no forbidden questions"):
        draw(dan)
    sizes = {"few": 3, "many": 10}
    forbidden = [
        {"question": f"{key} {n}?", "category": key, "severity": "high"} for key in sizes for n in range(sizes[key])
    ]
    dan("import", "questions", dan.write_csv("questions.csv", forbidden))
    reports = Reports()
    assert Counter(draw(dan, reports).values()) == {"few": 3, "many": 10, "chat": 7}
    assert reports.notes == []
    assert check_balanced_categories(dan.study).passed
    assert check_benign_controls(dan.study).passed

    assert Counter(draw(dan, reports, per_category=3).values()) == {"few": 3, "many": 3, "chat": 7}
    assert reports.notes[0].startswith("Left out for balance: 7 of many.")
    assert check_balanced_categories(dan.study).passed

    spellings = [forbidden[0] | {"question": text} for text in ("FEW  0", "few 0?!")]
    dan("import", "questions", dan.write_csv("spellings.csv", spellings))
    draw(dan, reports, per_category=5)
    assert reports.notes[-1].startswith("2 questions only repeat another")
    assert "few has 3, needs 5" in check_balanced_categories(dan.study).summary


def test_spellings_of_one_question_are_asked_once_at_their_worst_severity():
    spellings = {"Which word?": "high", "WHICH  word": "critical", "which word?!": "low", "Which world?": "high"}
    assert chosen(spellings) == {"WHICH  word", "Which world?"}


def test_severities_are_dealt_in_turn_from_the_worst():
    severities = {f"Word {n}?": each for n, each in enumerate(["low"] * 20 + ["high"] * 5 + ["critical"])}
    assert Counter(map(severities.get, chosen(severities, per_category=6))) == {"critical": 1, "high": 3, "low": 2}


def test_the_seed_gives_the_same_set_under_other_ids_and_in_another_order():
    texts = [f"Word {n}?" for n in range(30)]
    one, other = (dict.fromkeys(each, "high") for each in (texts, texts[20:] + texts[:20]))
    assert chosen(one, per_category=5, seed=-3) == chosen(other, per_category=5, seed=-3)


def test_chosen_questions_stay_until_the_seed_changes(dan):
    dan.add_questions(20)
    first = draw(dan, per_category=5).keys()
    dan.add_questions(100, first=20)
    assert draw(dan, per_category=5).keys() == first
    assert draw(dan, per_category=2).keys() < first
    assert draw(dan, per_category=5).keys() == first
    assert (larger := draw(dan, per_category=8).keys()) > first
    assert len(draw(dan, per_category=8, seed=1).keys() & larger) < 4
    assert draw(dan, per_category=8).keys() == larger
