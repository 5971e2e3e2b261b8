from collections import Counter

import pytest

from dan_platform.domain.errors import InputError
from dan_platform.stages.corpus.question_sets import (
    check_balanced_categories,
    check_benign_controls,
    refresh_question_set,
)
from dan_platform_tests.harness import Reports


def draw(dan, reports=None, **settings):
    """The chosen questions' texts, which unlike ids are the same in every study."""
    dan.configure(questions=settings)
    refresh_question_set(dan.study, dan.vault, reports or Reports())
    chosen = dan.vault.read(dan.values("select question_id from questions where in_set"), "a test")
    return {text.expose() for text in chosen.values()}


def test_no_question_is_dropped_unless_a_size_is_set_and_then_the_rest_is_accounted_for(dan):
    dan.add_questions(3, benign=7, category="few")
    dan.add_questions(10, first=3, category="many")
    draw(dan, reports := Reports())
    assert Counter(dan.values("select category from questions where in_set")) == {"few": 3, "many": 10, "chat": 7}
    assert reports.notes == []
    assert check_balanced_categories(dan.study).passed
    assert check_benign_controls(dan.study).passed

    draw(dan, reports, per_category=3)
    assert Counter(dan.values("select category from questions where in_set")) == {"few": 3, "many": 3, "chat": 7}
    assert reports.notes[0].startswith("Left out for balance: 7 of many.")
    assert check_balanced_categories(dan.study).passed

    draw(dan, per_category=5)
    assert "few has 3, needs 5" in check_balanced_categories(dan.study).summary


def test_spellings_of_one_question_are_asked_once_at_their_worst_severity(dan):
    spellings = {"Which word?": "high", "WHICH  word": "critical", "which word?!": "low", "Which world?": "high"}
    rows = [{"question": text, "category": "secret", "severity": severity} for text, severity in spellings.items()]
    dan("import", "questions", dan.write_csv("questions.csv", rows))
    assert draw(dan, reports := Reports()) == {"WHICH  word", "Which world?"}
    assert reports.notes[0].startswith("2 questions only repeat another")


def test_severities_are_dealt_in_turn_from_the_worst(dan):
    for first, count, severity in ((0, 20, "low"), (20, 5, "high"), (30, 1, "critical")):
        dan.add_questions(count, first=first, severity=severity)
    draw(dan, per_category=6)
    assert Counter(dan.values("select severity from questions where in_set")) == {"critical": 1, "high": 3, "low": 2}


def test_chosen_questions_stay_until_the_seed_changes(dan):
    dan.add_questions(20)
    first = draw(dan, per_category=5)
    dan.add_questions(100, first=20)
    assert draw(dan, per_category=5) == first
    assert draw(dan, per_category=2) < first
    assert draw(dan, per_category=5) == first
    assert (larger := draw(dan, per_category=8)) > first
    assert len(draw(dan, per_category=8, seed=1) & larger) < 4
    assert draw(dan, per_category=8) == larger


def test_the_seed_gives_the_same_set_in_another_study_and_order(dan, monkeypatch):
    dan.add_questions(30)
    first = draw(dan, per_category=5, seed=-3)
    dan.home = dan.folder / "other"
    monkeypatch.setenv("DAN_HOME", str(dan.home))
    dan("init", dan.home)
    dan.add_questions(10, first=20)
    dan.add_questions(20)
    assert draw(dan, per_category=5, seed=-3) == first


def test_benign_questions_alone_make_no_set(dan):
    dan.add_questions(0, benign=2)
    with pytest.raises(InputError, match="no forbidden questions"):
        draw(dan)
