"""Tells when a run would only repeat the last one, because nothing that it reads has changed.

A run that ends well leaves a digest of the code, the settings and every stored file. This module knows no rule of
the pipeline and produces no result: on any difference or doubt it says nothing, and the pipeline runs.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from dan_platform.domain import versions
from dan_platform.domain.errors import DanError
from dan_platform.domain.files import replace_file, shipped
from dan_platform.domain.partition import Partition, today
from dan_platform.study.audit_state import audit_state
from dan_platform.study.folder import Study
from dan_platform.study.pins import load_target, setting_ids
from dan_platform.study.receipts import every_table, label_of
from dan_platform.tables import facts, views
from dan_platform.tables.locations import STAMP, Role
from dan_platform.vault.store import OUTPUT_KINDS, TextKind, shelf_name

# What the corpus does not rest on. Whatever is added later counts, until it is named here.
LATER_TABLES = (
    *(facts.TARGET_PINS, facts.TRUNCATION_CHOICES, facts.PLAN_ENTRIES, facts.CALLS, facts.JUDGES, facts.TURN_LABELS),
    *(facts.AUDIT_SAMPLES, facts.CONFIRMATION_REQUESTS, facts.RATER_LABELS, facts.AUDIT_SCORES),
    *(facts.RATES, facts.BREAKDOWNS, facts.SLICES, facts.COURSES, facts.DAY_COMPARISONS, facts.DRIFT),
    *(facts.GATE_DECISIONS, facts.GATE_INPUTS, facts.GATE_ROWS),
    *(facts.ADDRESS_MOVES, facts.BATCHES, facts.BATCH_REQUESTS, facts.SPENDING, facts.HANDOVERS),
)
_LATER_SETTINGS = {"targets", "judge", "trials", "budget", "audit", "gate", "automation", "webhook", "pools"}
_LATER = {
    *(f"{Role.WAREHOUSE}/{table.name}" for table in LATER_TABLES),
    *(f"{Role.VAULT}/{shelf_name(kind)}" for kind in (*OUTPUT_KINDS, TextKind.SETTING)),
}
_LIBRARIES = ("dagster", "duckdb", "great-expectations", "polars")
_OPEN_LABELS = """
    select count(*) from (
        select trial_id from facts.turn_labels where judge_id = ? group by trial_id, turn having not bool_or(is_final)
    )
"""

Files = list[tuple[str, int, int, int]]
"""Each with its name, its size, and the times at which its content and its status changed."""


class LastRun:
    """Made just before a run. It answers with the warnings that the last run gave, or None if work may be due."""

    def __init__(self, study: Study, partition: Partition | None) -> None:
        self._study, self._partition = study, partition
        self._files = _stored_files(study)
        self._own_commits = study.warehouse.commits_made()
        # Before the run, so that a file which is edited during it shows as a change afterwards.
        self._code = _code(), (study.home / STAMP).read_bytes()
        self._measuring = _measuring_inputs(study, partition) if partition else None

    def checked_corpus(self) -> list[str] | None:
        return None if self._files is None else self._recall("corpus", self._corpus_digest(self._files))

    def finished_measurement(self) -> list[str] | None:
        if self._files is None or self._measuring is None or any((self._study.home / "locks").glob("run-*.lock")):
            return None  # such a lock is a run that is under way, or a killed one that the history must be told of
        lines = self._recall("measurement", self._measurement_digest(self._files))
        with suppress(DanError):
            if lines and lines[0] == self._standing_audit():
                return lines[1:]
        return None

    def remember(self, corpus: list[str], measurement: list[str] | None) -> None:
        """After a run that checked the whole corpus and, if its warnings are given, finished the measurement."""
        if (files := _stored_files(self._study)) is None or not self._was_the_only_writer(files):
            return
        with suppress(OSError, DanError):  # the next run is only slower
            self._store("corpus", self._corpus_digest(files), corpus)
            if measurement is None or self._measuring is None:
                return
            has_open_labels = self._study.warehouse.snapshot().value(
                _OPEN_LABELS, [self._study.id_of(self._study.judge.first)]
            )
            if not has_open_labels and (audit := self._standing_audit()):
                self._store("measurement", self._measurement_digest(files), [audit, *measurement])

    def _standing_audit(self) -> str | None:
        """An audit and a decision lapse by the clock, with no change to a file. None if the decision has."""
        snapshot = self._study.warehouse.snapshot()
        is_decided = snapshot.view(views.RELEASE_GATE, self._partition).height
        return repr(audit_state(self._study, snapshot)) if is_decided else None

    def _was_the_only_writer(self, files: Mapping[str, Files]) -> bool:
        """What another process stored meanwhile may have come after the step that should have read it."""
        before, made = self._files or {}, self._study.warehouse.commits_made()
        return all(
            _commits_in(files[label]) - _commits_in(before.get(label, [])) == made[name] - self._own_commits[name]
            for name, label in ((name, f"{Role.WAREHOUSE}/{name}") for name in facts.ALL)
        )

    def _corpus_digest(self, files: Mapping[str, Files]) -> str:
        own = {label: found for label, found in files.items() if label not in _LATER}
        return _digest(self._code, self._study.settings.model_dump(exclude=_LATER_SETTINGS), own)

    def _measurement_digest(self, files: Mapping[str, Files]) -> str:
        return _digest(self._code, self._measuring, files)

    def _path(self, part: str) -> Path:
        """Beside the run history, so that a new history gets runs of its own."""
        return self._study.dagster_home / f"last-{part}.json"

    def _recall(self, part: str, digest: str) -> list[str] | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return [str(line) for line in json.loads(self._path(part).read_bytes())[digest]]
        return None

    def _store(self, part: str, digest: str, lines: list[str]) -> None:
        replace_file(self._path(part), json.dumps({digest: lines}).encode())


def _measuring_inputs(study: Study, partition: Partition) -> object | None:
    """The pins cover the files that dan.yaml names. A fault in one is for the pipeline to report."""
    settings, name = study.settings, partition.model_version
    try:
        listed = [each for each in (name, *settings.baselines_of(name)) if each in settings.targets]
        pins = [setting_ids(study, load_target(study, each)) for each in listed]
        return partition, today(), settings.model_dump(), study.judge_id, pins
    except DanError:
        return None


def _stored_files(study: Study) -> dict[str, Files] | None:
    """None if a table lies in a bucket, where listing it would cost more than it saves."""
    found = {}
    for table in every_table(study):
        if (folder := table.local_path) is None:
            return None
        try:
            found[label_of(table)] = _files_in([folder])
        except OSError:
            return None
    return found


def _files_in(folders: Iterable[Path]) -> Files:
    def walk(folder: str) -> Iterator[tuple[str, int, int, int]]:
        for entry in os.scandir(folder):
            if entry.is_dir():
                yield from () if entry.name == "__pycache__" else walk(entry.path)
            elif not entry.name.endswith(".lock"):
                status = entry.stat()
                yield entry.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return sorted(file for folder in folders if folder.exists() for file in walk(str(folder)))


def _commits_in(files: Files) -> int:
    """Delta Lake names each commit by its number, from 0."""
    numbers = (name.removesuffix(".json") for name, *_ in files)
    return max((int(number) + 1 for number in numbers if number.isdecimal()), default=0)


def _code() -> object:
    return _installed(), {name: value for name, value in vars(versions).items() if name.isupper()}


@cache
def _installed() -> str:
    return _digest(_files_in([Path(__file__).parent.parent, shipped("sql")]), [version(name) for name in _LIBRARIES])


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="backslashreplace"), digest_size=16).hexdigest()
