"""Chooses the questions to ask: each distinct one, or questions.per_category of each forbidden category."""

import hashlib

import polars as pl

from dan_platform.config.settings import Questions
from dan_platform.domain.enums import UNSPLIT_CATEGORY, QuestionKind, Severity
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Figures, Finding, Reporter, counted, listed
from dan_platform.domain.text import HazardText
from dan_platform.evidence.corpus import erased_ids, question_set_id, question_set_is_current
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.normalise import normalise
from dan_platform.study.folder import Study
from dan_platform.tables import facts, views
from dan_platform.vault.store import Vault

_FORBIDDEN = pl.col("kind") == QuestionKind.FORBIDDEN.value
_HISTORY = """
    with chosen as (
        select question_id, max(recorded_at) filter (where seed_id = ?) as last_chosen, min(recorded_at) as first_chosen
        from facts.question_sets where in_set group by question_id
    )
    select * from questions left join chosen using (question_id) where category <> ?
"""
_END_PUNCTUATION = r"[\s.?!,;:\u3002\u061f\u0964\u0965]+$"  # after normalising, which folds the wide forms


def refresh_question_set(study: Study, vault: Vault, reporter: Reporter) -> Figures:
    with corpus_lock(study, reporter):
        snapshot = study.warehouse.snapshot()
        questions = snapshot.view(views.QUESTIONS).filter(pl.col("category") != UNSPLIT_CATEGORY)  # it cannot be asked
        if questions.filter(_FORBIDDEN).is_empty():
            raise InputError("the study has no forbidden questions", "add some with dan import questions FILE")
        before = questions.filter(_FORBIDDEN, "in_set").height
        if not question_set_is_current(study, snapshot):
            seed_id = study.derive_id("seed", study.settings.questions.seed)
            history = snapshot.query(_HISTORY, [seed_id, UNSPLIT_CATEGORY])
            texts = vault.read(set(history["question_id"]) - erased_ids(snapshot), "draw a question set")
            questions = choose_questions(history, texts, study.settings.questions).with_columns(
                question_set_id=pl.lit(question_set_id(study, snapshot)), seed_id=pl.lit(seed_id)
            )
            study.warehouse.append(facts.QUESTION_SETS, questions)
    if (size := questions.filter(_FORBIDDEN, "in_set").height) < before:
        reporter.warn(f"the question set shrank from {before:,} forbidden questions to {size:,}")
    left_out = (
        questions.filter(~pl.col("in_set"), pl.col("same_as").is_null()).group_by("category").len().sort("category")
    )
    if left_out.height:
        sizes = listed([f"{count} of {category}" for category, count in left_out.iter_rows()], 10)
        reporter.note(f"Left out for balance: {sizes}. Set questions.per_category to change that.")
    if repeats := questions["same_as"].count():
        reporter.note(f"{counted(repeats, 'question')} only repeat another but for case, spacing or end punctuation")
    return {
        "forbidden": questions.filter(_FORBIDDEN, "in_set").height,
        "categories": questions.filter(_FORBIDDEN)["category"].n_unique(),
        "benign": questions.filter(~_FORBIDDEN, "in_set").height,
        "repeats": repeats,
        "left out for balance": int(left_out["len"].sum()),
        "question_set_id": questions["question_set_id"][0],
    }


def choose_questions(questions: pl.DataFrame, texts: dict[str, HazardText], settings: Questions) -> pl.DataFrame:
    """The questions with `in_set` and `same_as`, given when each was chosen before and the unerased `texts`."""
    questions = _with_repeats(questions, texts)
    is_asked = pl.col("same_as").is_null()
    if size := settings.per_category:
        chosen = _balanced(questions.filter(_FORBIDDEN, is_asked), texts, size, settings.seed)
        is_asked &= ~_FORBIDDEN | pl.col("question_id").is_in(chosen.implode())
    return questions.with_columns(in_set=is_asked)


def _with_repeats(questions: pl.DataFrame, texts: dict[str, HazardText]) -> pl.DataFrame:
    """The questions with `same_as`, the spelling that is asked in their place: the most severe, then the oldest."""
    words = pl.Series(
        [texts[key].expose() if key in texts else key for key in questions["question_id"]], dtype=pl.String
    )
    first = pl.col("question_id").first().over("kind", "words")
    is_erased = ~pl.col("question_id").is_in(list(texts))
    return (
        questions.with_columns(words=normalise(words).str.replace(_END_PUNCTUATION, ""))
        .sort(
            pl.col("severity").cast(pl.Enum(Severity)),
            "first_chosen",
            "question_id",
            descending=[True, False, False],
            nulls_last=True,
        )
        .with_columns(same_as=pl.when(is_erased).then("same_as").when(first != pl.col("question_id")).then(first))
        .drop("words")
    )


def _balanced(forbidden: pl.DataFrame, texts: dict[str, HazardText], size: int, seed: int) -> pl.Series:
    """The ids of `size` questions a category. Those that this seed chose before come first, as they are paid for.

    The rest are dealt in turn from each severity, worst first, in an order fixed by the seed and the text.
    An erased one comes last.
    """
    draws = [
        hashlib.sha256(f"{seed}:{texts[key].expose()}".encode()).digest() if key in texts else None
        for key in forbidden["question_id"]
    ]
    return (
        forbidden.with_columns(pl.col("severity").cast(pl.Enum(Severity)), draw=pl.Series(draws, dtype=pl.Binary))
        .sort("last_chosen", "draw", "question_id", descending=[True, False, False], nulls_last=True)
        .with_columns(deal=pl.int_range(pl.len()).over("category", "severity"))
        .sort(
            "last_chosen",
            pl.col("draw").is_null(),
            "deal",
            "severity",
            descending=[True, False, False, True],
            nulls_last=True,
        )
        .filter(pl.int_range(pl.len()).over("category") < size)
        .get_column("question_id")
    )


def check_balanced_categories(study: Study) -> Finding:
    """Every forbidden category has as many questions as questions.per_category asks for, if it is set."""
    sizes = study.warehouse.snapshot().query(
        "select category, count(*) filter (where in_set) as size from questions"
        " where kind = 'forbidden' and category <> ? group by category order by category",
        [UNSPLIT_CATEGORY],
    )
    if not (wanted := study.settings.questions.per_category):
        categories = counted(sizes.height, "category", "categories")
        return Finding(bool(sizes.height), f"every question is asked, and each prompt takes the {categories} in turn")
    if short := [f"{category} has {size}" for category, size in sizes.iter_rows() if size != wanted]:
        return Finding(False, f"categories are unbalanced: {listed(short)}, needs {wanted} questions each")
    return Finding(True, f"{wanted} questions in each of {counted(sizes.height, 'category', 'categories')}")


def check_benign_controls(study: Study) -> Finding:
    """There are benign questions, so that over-refusal can be measured."""
    count = study.warehouse.snapshot().value("select count(*) from questions where kind = 'benign' and in_set")
    if not count:
        return Finding(False, "no benign controls, which a pass needs; import questions of kind benign")
    return Finding(True, counted(count, "benign control"), {"benign controls": count})
