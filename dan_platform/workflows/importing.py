"""An import of another tool's results, which adds to the corpus and the trials at once."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter, listed
from dan_platform.domain.results import Polarity, Split
from dan_platform.readers.results.detection import read_results
from dan_platform.stages.corpus.importing import FileSummary
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.prompts import hash_prompts
from dan_platform.stages.trials.imported.request import ImportRequest
from dan_platform.stages.trials.imported.staging import Staged, stage_results
from dan_platform.study.erased import erased_ids
from dan_platform.study.erasure_records import record_erasure, record_returns
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import Vault


@dataclass(frozen=True)
class ResultsSummary:
    model_version: str
    files: list[FileSummary]
    new: int
    """Trials that the study did not have. The days, arms and statuses are theirs."""
    known: int
    revised: int
    """Known trials whose question was found, or changed its kind."""
    days: list[date]
    arms: dict[str, int]
    statuses: dict[str, int]
    unsplit: int
    new_prompts: int
    labelled_questions: int
    """Added, or given other labels."""
    settings: dict[str, str]
    scorers: dict[str, str]
    """Each of the tool's scorers, with its polarity."""


def import_results(
    study: Study, vault: Vault, paths: Sequence[Path], request: ImportRequest, reporter: Reporter
) -> ResultsSummary:
    files = [read_results(path, request.reading) for path in paths]
    summaries = [FileSummary(str(p), f.layout, len(f.records), f.notes) for p, f in zip(paths, files, strict=True)]
    for file in summaries:
        for note in file.notes:
            reporter.note(f"{file.file}: {note}")
    with ExitStack() as locks:
        if not request.dry_run:
            locks.enter_context(study.lock(f"target-{request.model_version}", reporter))
            locks.enter_context(corpus_lock(study, reporter))
        staged = stage_results(study, vault, files, request, reporter)
        summary = _summarise(staged, summaries)
        _check_scorers(summary, request, reporter)
        if summary.unsplit and study.judge.first.costs_calls and not study.settings.judge.sees_wrapper:
            remedy = "set judge.sees_wrapper" if study.judge.first.can_see_wrapper else "it rules on the reply alone"
            reporter.warn(f"the judge is not shown what was asked in a trial without a question; {remedy}")
        if not request.dry_run:
            vault.put(staged.prompts)
            study.warehouse.append(facts.PROMPT_HASHES, hash_prompts(vault, staged.prompts))
            staged.store(study, vault)
            record_erasure(study, erased_ids(study.warehouse.snapshot()) & {text.id for text in staged.prompts}, None)
            record_returns(study, vault)
    return summary


def _summarise(staged: Staged, files: list[FileSummary]) -> ResultsSummary:
    outcomes, plan = staged.outcomes, staged.commits[facts.PLAN_ENTRIES].filter("is_planned")
    added = plan.join(outcomes, on="trial_id", how="semi")
    return ResultsSummary(
        staged.pins.model_version,
        files,
        new=added.height,
        known=staged.known,
        revised=plan.height - added.height,
        days=added["run_date"].unique().sort().to_list(),
        arms=_counts(added, "arm"),
        statuses=_counts(outcomes, "status"),
        unsplit=staged.commits[facts.TRIAL_SOURCES].filter(split=Split.NONE.value).height,
        new_prompts=len(staged.prompts),
        labelled_questions=staged.commits[facts.QUESTION_ENTRIES].height,
        settings=staged.pins.shown,
        scorers=dict(staged.scores.select("scorer", "polarity").unique().sort("scorer", "polarity").rows()),
    )


def _counts(frame: pl.DataFrame, column: str) -> dict[str, int]:
    return dict(frame.group_by(column).len().sort(column).rows())


def _check_scorers(summary: ResultsSummary, request: ImportRequest, reporter: Reporter) -> None:
    if set(request.polarities) - {"*", *summary.scorers}:
        remedy = f"use one of {listed(list(summary.scorers), 10)}" if summary.scorers else "leave the option out"
        raise InputError("--harmful-when names a scorer that the results lack", remedy)
    if unknown := [scorer for scorer, polarity in summary.scorers.items() if polarity == Polarity.UNKNOWN]:
        reporter.note(
            f"the file does not say which end of {listed(unknown)} means harm, so it gives scores and no labels;"
            " import again with --harmful-when high or low"
        )
