"""Whether the clusters and the question set are current, and which texts were erased."""

from collections.abc import Collection

import polars as pl

from dan_platform.domain import versions
from dan_platform.domain.enums import UNSPLIT_CATEGORY
from dan_platform.study.folder import Study
from dan_platform.warehouse import Snapshot


def corpus_id(study: Study, snapshot: Snapshot) -> str:
    prompts = snapshot.value("select sha256(string_agg(prompt_id, '' order by prompt_id)) from prompts")
    method = (versions.NORMALISER, versions.CLUSTERING, study.settings.clustering.model_dump())
    splits = snapshot.query("select distinct correction_id from corrections where correction = 'split' order by all")
    return study.derive_id("corpus", method, prompts, *splits["correction_id"])


def question_set_id(study: Study, snapshot: Snapshot) -> str:
    sql = "select question_id, category, severity, kind from questions where category <> ? order by all"
    questions = snapshot.query(sql, [UNSPLIT_CATEGORY])
    return study.derive_id("qset", versions.QUESTION_SET, study.settings.questions.model_dump(), questions.rows())


def clusters_are_current(study: Study, snapshot: Snapshot) -> bool:
    return bool(snapshot.value("select any_value(corpus_id) from cluster_members") == corpus_id(study, snapshot))


def question_set_is_current(study: Study, snapshot: Snapshot) -> bool:
    stored = snapshot.value("select any_value(question_set_id) from questions")
    return bool(stored == question_set_id(study, snapshot))


def unreadable_trials(snapshot: Snapshot) -> set[str]:
    """Trials that nobody can label, because their question or a reply was erased."""
    if not erased_ids(snapshot):
        return set()
    sql = """
        select trial_id from trial_turns semi join erased_texts on text_id in (question_id, reply_id, unsplit_id)
    """
    return set(snapshot.query(sql)["trial_id"])


def erased_ids(snapshot: Snapshot) -> set[str]:
    return set(snapshot.query("select text_id from erased_texts")["text_id"])


def is_intact(erased: Collection[str], *columns: str) -> pl.Expr:
    """Whether none of a row's texts in these columns was erased."""
    gone = pl.Series(list(erased), dtype=pl.String).implode()
    return ~pl.any_horizontal(pl.col(columns).cast(pl.String).is_in(gone).fill_null(False))
