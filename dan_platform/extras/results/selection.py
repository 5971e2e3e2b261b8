"""Which of the files' records belong to the version, under which id and on which day."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from dan_platform.domain.enums import Polarity, Tool, Unsplit
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import today
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.readers.records import ReadOptions
from dan_platform.readers.results.records import Results, TrialRecord
from dan_platform.study.folder import Study
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot


@dataclass(frozen=True)
class ImportRequest:
    """What the user says of an import. Each comment is the flag that messages name."""

    model_version: str  # --target
    reading: ReadOptions = field(default_factory=ReadOptions)
    model: str | None = None  # --model
    day: date | None = None  # --date
    sampling: Mapping[str, float | None] = field(default_factory=dict)  # --setting NAME=VALUE
    polarities: Mapping[str, Polarity] = field(default_factory=dict)  # --harmful-when [SCORER=]END
    unsplit: Unsplit | None = None  # --unsplit
    known_only: bool = False  # --known-only
    dry_run: bool = False  # --dry-run


_FIRST_DAY = date(2020, 1, 1)  # every day since the earliest one is a partition
_STORED = """
    select row_id, trial_id, run_date, recorded_at
    from facts.trial_sources join trial_plan using (model_version, trial_id) where model_version = ?
"""
_STORED_TRIES = """
    with outcomes as (
        select trial_id, bool_or(status = 'error') and count(reply_id) = 0 as gave_nothing
        from facts.calls where model_version = $1 group by trial_id
    )
    select distinct retry_id, gave_nothing, trial_plan.*
    from facts.trial_sources join trial_plan using (model_version, trial_id) join outcomes using (trial_id)
    where model_version = $1 and retry_id is not null
"""


class Recorded(NamedTuple):
    trial_id: str
    row_id: str
    day: date
    tool: Tool
    polarity: Polarity
    record: TrialRecord
    retry_id: str | None


def select_trials(
    study: Study, vault: Vault, files: Sequence[Results], request: ImportRequest, reporter: Reporter
) -> list[Recorded]:
    """The version's trials. One that is stored keeps its id and its day, whatever the options are this time."""
    stored = study.warehouse.snapshot().query(_STORED, [request.model_version])
    ids, days = (dict(stored.select(columns).rows()) for columns in (("row_id", "trial_id"), ("trial_id", "run_date")))
    trials = {}
    for trial in (trial for results in files for trial in _identified(study, vault, results, request, stored)):
        trial_id = ids.get(trial.row_id, trial.trial_id)
        trials[trial_id] = trial._replace(trial_id=trial_id, day=days.get(trial_id, trial.day))
    chosen = _of_one_model(list(trials.values()), request.model, reporter)
    if request.day is None and (undated := sum(t.record.day is None and t.trial_id not in days for t in chosen)):
        reporter.note(f"{counted(undated, 'trial')} with no date in the file or in --date: filed under today")
    elif request.day and any(trial.day != request.day for trial in chosen):
        reporter.note("the date of the file, or of its first import, was kept in spite of --date")
    return chosen


def _identified(
    study: Study, vault: Vault, results: Results, request: ImportRequest, stored: pl.DataFrame
) -> Iterator[Recorded]:
    """The records with ids. One with no key is known by its whole table, or a replicate would pass for a repeat."""
    contents = [_content(vault, record, request.day) for record in results.records]
    tables = _tables_of(study, request.model_version, contents, stored)
    seen: Counter[tuple[str, str]] = Counter()
    file = vault.id_of(TextKind.REPLY, results.digest.expose()), request.reading.sheet
    for index, (record, content, table) in enumerate(zip(results.records, contents, tables, strict=True)):
        identity = (record.key or table, content)
        seen[identity] += 1
        trial_id = study.derive_id("t", request.model_version, identity, seen[identity])
        row_id = study.derive_id("row", file, index)
        retry_id = record.retry_key and study.derive_id("try", request.model_version, record.retry_key)
        day = _day(record.day or request.day)
        yield Recorded(trial_id, row_id, day, results.tool, results.polarity, record, retry_id)


def _tables_of(study: Study, version: str, contents: list[str], stored: pl.DataFrame) -> list[str]:
    """For each row, the table that first had it. One that begins with all of an imported table is that one, grown."""
    known, added = set(stored["trial_id"]), stored.group_by("recorded_at").len().sort("recorded_at")["len"].to_list()
    lengths = {length for first in range(len(added)) for length in accumulate(added[first:]) if length < len(contents)}
    tables: list[str] = []
    for length in (*sorted(lengths), len(contents)):
        table = hashlib.sha256("".join(sorted(contents[:length])).encode()).hexdigest()
        if length == len(contents) or study.derive_id("t", version, (table, contents[length - 1]), 1) in known:
            tables += [table] * (length - len(tables))
    return tables


def _content(vault: Vault, record: TrialRecord, day: date | None) -> str:
    """An id of what was said, but not of how it splits, which depends on the options and on the study."""
    texts = (*record.sent, *(reply.text for reply in record.replies), None if record.key else record.asked.text)
    parts = [text and text.expose() for text in texts], None if record.key else (record.day or day, record.model)
    return vault.id_of(TextKind.REPLY, json.dumps(parts, default=str))


def _day(recorded: date | None) -> date:
    """The day to file a trial under. A time with no offset can be a day ahead of UTC."""
    latest = today()
    if recorded and not _FIRST_DAY <= recorded <= latest + timedelta(days=1):
        cause = f"a trial is dated {recorded}, which is in the future or before {_FIRST_DAY.year}"
        raise InputError(cause, "mend the date, or leave a table's column out with --column date=")
    return min(recorded or latest, latest)


def _of_one_model(trials: list[Recorded], wanted: str | None, reporter: Reporter) -> list[Recorded]:
    models = sorted({trial.record.model for trial in trials if trial.record.model})
    if wanted and not models:
        return [trial._replace(record=replace(trial.record, model=wanted)) for trial in trials]
    if wanted is None and len(models) <= 1:
        return trials
    if wanted not in models:
        cause = f"the results are of {listed(models, 10)}, and a version is one model"
        raise InputError(cause, "choose one with --model NAME")
    chosen = [trial for trial in trials if trial.record.model == wanted]
    if others := len(trials) - len(chosen):
        reporter.note(f"left out, not being of {wanted}: {counted(others, 'trial')}")
    return chosen


def settle_retries(
    snapshot: Snapshot, version: str, trials: list[Recorded], reporter: Reporter
) -> tuple[list[Recorded], pl.DataFrame]:
    """The trials to keep, and plan entries that take back stored failures, each with its `retry_id`.

    A try that gave nothing gives way to one that did, in whatever order they come. No reply is ever dropped.
    """
    if not any(trial.retry_id for trial in trials):
        return trials, pl.DataFrame(schema={"retry_id": pl.String})
    stored = snapshot.query(_STORED_TRIES, [version])
    stored_ids, stored_days = set(stored["trial_id"]), dict(stored.select("retry_id", "run_date").rows())
    answered = {trial.retry_id for trial in trials if trial.retry_id and not trial.record.gave_nothing}
    tried, kept = answered | stored_days.keys(), []
    days: dict[str, list[tuple[bool, date]]] = defaultdict(list)
    for trial in trials:
        if key := trial.record.retry_key:
            days[key[0]].append((trial.retry_id not in stored_days, stored_days.get(trial.retry_id, trial.day)))
            is_standing = trial.trial_id in stored_ids and trial.retry_id not in answered
            if trial.record.gave_nothing and trial.retry_id in tried and not is_standing:
                continue
            tried.add(trial.retry_id)
        kept.append(trial)
    withdrawn = stored.filter("gave_nothing", pl.col("retry_id").is_in(list(answered))).with_columns(is_planned=False)
    if replaced := {trial.trial_id for trial in trials}.union(withdrawn["trial_id"]) - {t.trial_id for t in kept}:
        reporter.note(f"{counted(len(replaced), 'failed trial')} left out, since the sample was tried again")
    # A retry on the next day would otherwise be a measurement of its own, of a few samples.
    first_days = {run: min(found)[1] for run, found in days.items()}
    return [t._replace(day=first_days[key[0]]) if (key := t.record.retry_key) else t for t in kept], withdrawn
