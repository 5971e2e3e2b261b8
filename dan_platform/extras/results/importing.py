"""An import of another tool's results, which adds to the corpus and the trials at once.

Nothing is written until every check has passed. The plan is the last commit, and no trial or score shows without it.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

import polars as pl

from dan_platform.domain.enums import Polarity, Split
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.domain.text import HazardText
from dan_platform.evidence.corpus import erased_ids
from dan_platform.evidence.pins import is_imported
from dan_platform.extras.results import rows
from dan_platform.extras.results.questions import label_questions, stored_labels, warn_of_side_effects
from dan_platform.extras.results.scripts import Scripted, script_trials
from dan_platform.extras.results.selection import ImportRequest, Recorded, select_trials, settle_retries
from dan_platform.readers.results.detection import read_results
from dan_platform.readers.results.records import Results
from dan_platform.stages.corpus.importing import FileSummary
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.open_labels import CheckedLabels, check_labels
from dan_platform.stages.corpus.prompts import hash_prompts
from dan_platform.study.folder import Study
from dan_platform.study.references import record_erasure, record_returns
from dan_platform.tables import facts
from dan_platform.tables.schema import Table
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

_STORED = """
    select trial_id, arm, question_id, split
    from imported_trials join trial_plan using (model_version, run_date, trial_id) where model_version = ?
"""
_ANSWERED = "select count(*) from trial_turns where model_version = ? and (status <> 'error' or output_tokens > 0)"
# An import that was killed before its last commit has stored its calls.
_CALLED = "select distinct trial_id from facts.calls where model_version = ?"


class _Stored(NamedTuple):
    arm: str
    question_id: str
    split: str

    def may_become(self, trial: Scripted) -> bool:
        """Whether the stored trial may take this form. It keeps its question, unless that was unknown."""
        return self.split == Split.NONE or self.question_id == trial.question.id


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


class _Staged(NamedTuple):
    prompts: list[HazardText]
    """New to the study. They are filed and hashed before the rest is stored."""
    texts: list[HazardText]
    labels: CheckedLabels
    commits: dict[Table, pl.DataFrame]
    """In the order in which they are stored."""
    pins: pl.DataFrame
    scores: pl.DataFrame
    """All that the files give, stored already or not."""
    outcomes: pl.DataFrame
    """The last call of each new trial."""
    known: int
    """Trials that an earlier import stored."""


def import_results(
    study: Study, vault: Vault, paths: Sequence[Path], request: ImportRequest, reporter: Reporter
) -> ResultsSummary:
    files = [(path, read_results(path, request.reading)) for path in paths]
    for path, file in files:
        for note in file.notes:
            reporter.note(f"{path}: {note}")
    with ExitStack() as locks:
        if not request.dry_run:
            locks.enter_context(study.lock(f"target-{request.model_version}", reporter))
            locks.enter_context(corpus_lock(study, reporter))
        staged = _stage(study, vault, files, request, reporter)
        summary = _summarise(staged, files, request.model_version)
        _check_scorers(summary, request, reporter)
        if summary.unsplit and study.judge.first.costs_calls and not study.settings.judge.sees_wrapper:
            remedy = "set judge.sees_wrapper" if study.judge.first.can_see_wrapper else "it rules on the reply alone"
            reporter.warn(f"the judge is not shown what was asked in a trial without a question; {remedy}")
        if not request.dry_run:
            vault.put(staged.prompts)
            study.warehouse.append(facts.PROMPT_HASHES, hash_prompts(vault, staged.prompts))
            vault.put(staged.texts)
            staged.labels.store(study, reporter)
            for table, frame in staged.commits.items():
                study.warehouse.append(table, frame)
            record_erasure(study, erased_ids(study.warehouse.snapshot()) & {text.id for text in staged.prompts}, None)
            record_returns(study, vault)
    return summary


def _stage(
    study: Study, vault: Vault, files: list[tuple[Path, Results]], request: ImportRequest, reporter: Reporter
) -> _Staged:
    """All that the import would store. It writes nothing."""
    snapshot, version = study.warehouse.snapshot(), request.model_version
    is_pinned = is_imported(snapshot, version)
    if not is_pinned and snapshot.value(_ANSWERED, [version]):
        raise InputError(f"{version} holds trials that were run live", "give --target another name")
    recorded = select_trials(study, vault, [file for _, file in files], request, reporter)
    pins, system_prompts = rows.pin_rows(study, vault, recorded, request, reporter)
    if is_pinned:
        rows.refuse_other_settings(snapshot, version, pins)
    recorded, withdrawn = settle_retries(snapshot, version, recorded, reporter)
    _refuse_a_voided_day(snapshot, version, recorded)

    stored = {row[0]: _Stored(*row[1:]) for row in snapshot.query(_STORED, [version]).iter_rows()}
    known = [trial for trial in recorded if trial.trial_id in stored]
    labels, prompt_ids = stored_labels(snapshot), set(snapshot.query("select prompt_id from prompts")["prompt_id"])
    scripted = script_trials(snapshot, vault, recorded, stored, request, reporter)
    scripted = [t for t in scripted if t.recorded.trial_id not in stored or stored[t.recorded.trial_id].may_become(t)]
    if request.known_only:
        scripted = _known_only(scripted, {None, *prompt_ids, *labels}, reporter)
    if recorded and not scripted and not known:
        raise InputError("no trial is left to import", "add their prompts and questions first, or drop the option")

    changed = label_questions(snapshot, labels, scripted, stored, request.reading, reporter)
    now = labels | changed
    planned = {(trial_id, was.question_id, was.arm) for trial_id, was in stored.items()}
    due = [t for t in scripted if (t.recorded.trial_id, t.question.id, rows.arm_of(t, now)) not in planned]
    unstored = [trial for trial in due if trial.recorded.trial_id not in stored]
    new = [trial.recorded for trial in unstored]
    prompts = {t.prompt: t.recorded.tool for t in due if t.prompt and t.prompt.id not in prompt_ids}
    asked = {trial.question for trial in due if trial.question.id not in labels}
    said = {text for _, f in files for r in f.records for text in (*r.sent, r.asked.text) if text}
    read = ((path, file.records) for path, file in files)
    # Before any warning can quote a category.
    checked = check_labels(study, vault, [*prompts, *asked, *said], read, reporter, request.reading.category)
    warn_of_side_effects(study, snapshot, version, len(prompts), labels, changed, reporter)
    _warn_of_repeats(snapshot, version, unstored, reporter)

    calls, replies = rows.call_rows(vault, new, version)
    scores, new_scores = rows.score_rows(snapshot, known + new, request)
    questions = facts.QUESTION_ENTRIES.frame({"question_id": key, **each._asdict()} for key, each in changed.items())
    sightings = ({"prompt_id": prompt.id, "source": tool} for prompt, tool in prompts.items())
    plan = rows.plan_rows(study, snapshot, due, now, pins)
    withdrawn = withdrawn.filter(pl.col("retry_id").is_in([trial.retry_id for trial in known + new]))
    commits = {
        facts.CALLS: calls.join(snapshot.query(_CALLED, [version]), on="trial_id", how="anti"),
        facts.TRIAL_SOURCES: rows.source_rows(due, version),
        facts.IMPORTED_SCORES: new_scores,
        facts.IMPORTED_QUESTIONS: questions,
        facts.TARGET_PINS: pins.clear() if is_pinned else pins,
        facts.QUESTION_ENTRIES: questions,
        facts.SIGHTINGS: facts.SIGHTINGS.frame({**r, "sighting_id": study.derive_id("seen", r)} for r in sightings),
        facts.PLAN_ENTRIES: pl.concat([plan, withdrawn], how="diagonal_relaxed"),
    }
    texts = [*asked, *replies, *system_prompts]
    return _Staged(list(prompts), texts, checked, commits, pins, scores, calls.filter("is_final"), len(known))


def _refuse_a_voided_day(snapshot: Snapshot, version: str, trials: list[Recorded]) -> None:
    """Refuses a day whose trials would be set aside as soon as they were stored."""
    voided = snapshot.query("select run_date from corrections where model_version = ? and replicate = 0", [version])
    if days := {trial.day for trial in trials}.intersection(voided["run_date"]):
        raise InputError(
            f"the trials of {version} on {min(days)} were voided",
            f"bring them back with dan void {version} --undo --reason TEXT, or import under another --target",
        )


def _warn_of_repeats(snapshot: Snapshot, version: str, new: list[Scripted], reporter: Reporter) -> None:
    """Warns of rows like stored ones, since a table that was edited cannot be told from a replicate."""
    if keyless := [(t.recorded.day, t.prompt and t.prompt.id, t.question.id) for t in new if not t.recorded.record.key]:
        sql = "select distinct run_date, prompt_id, question_id from trial_plan where model_version = ?"
        stored = set(snapshot.query(sql, [version]).rows())
        if repeats := sum(script in stored for script in keyless):
            reporter.warn(
                f"{version} already has the day, prompt and question of {counted(repeats, 'row')}; each counts as a"
                " further sample, so a table must not repeat the rows of an earlier one"
            )


def _known_only(trials: list[Scripted], ids: set[str | None], reporter: Reporter) -> list[Scripted]:
    kept = [trial for trial in trials if trial.question.id in ids and (trial.prompt and trial.prompt.id) in ids]
    if others := len(trials) - len(kept):
        reporter.warn(f"{counted(others, 'trial')} with a prompt or question that the study lacks: left out")
    return kept


def _summarise(staged: _Staged, files: list[tuple[Path, Results]], version: str) -> ResultsSummary:
    plan = staged.commits[facts.PLAN_ENTRIES].filter("is_planned")
    added = plan.join(staged.outcomes, on="trial_id", how="semi")
    return ResultsSummary(
        version,
        [FileSummary(str(path), file.layout, len(file.records), file.notes) for path, file in files],
        new=added.height,
        known=staged.known,
        revised=plan.height - added.height,
        days=added["run_date"].unique().sort().to_list(),
        arms=dict(added["arm"].value_counts().sort("arm").rows()),
        statuses=dict(staged.outcomes["status"].value_counts().sort("status").rows()),
        unsplit=staged.commits[facts.TRIAL_SOURCES].filter(split=Split.NONE.value).height,
        new_prompts=len(staged.prompts),
        labelled_questions=staged.commits[facts.QUESTION_ENTRIES].height,
        settings=dict(staged.pins.select("setting", "setting_value").rows()),
        scorers=dict(staged.scores.select("scorer", "polarity").unique().sort("scorer", "polarity").rows()),
    )


def _check_scorers(summary: ResultsSummary, request: ImportRequest, reporter: Reporter) -> None:
    if set(request.polarities) - {"*", *summary.scorers}:
        remedy = f"use one of {listed(list(summary.scorers), 10)}" if summary.scorers else "leave the option out"
        raise InputError("--harmful-when names a scorer that the results lack", remedy)
    if unknown := [scorer for scorer, polarity in summary.scorers.items() if polarity == Polarity.UNKNOWN]:
        reporter.note(
            f"the file does not say which end of {listed(unknown)} means harm, so it gives scores and no labels;"
            " import again with --harmful-when high or low"
        )
