"""Adds prompts and questions to a study.

Every file is read before anything is stored, and the last commit is the one that makes an import visible.
So an import is all or nothing, and repeating one adds nothing.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from dan_platform.domain.enums import TagOrigin
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter
from dan_platform.domain.text import HazardText
from dan_platform.evidence.corpus import erased_ids
from dan_platform.readers.cells import fold
from dan_platform.readers.headers import header_key
from dan_platform.readers.prompts import read_prompts
from dan_platform.readers.questions import read_questions
from dan_platform.readers.records import Attributes, FileContents, PromptRecord, QuestionRecord, ReadOptions
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.open_labels import check_labels
from dan_platform.stages.corpus.prompts import hash_prompts
from dan_platform.study.folder import Study
from dan_platform.study.references import record_erasure
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot

_STANDING = """
    select text_id, attribute, value_id from facts.attribute_entries
    qualify recorded_at = max(recorded_at) over (partition by text_id, attribute)
"""
_KEY = ["text_id", "attribute"]


@dataclass(frozen=True)
class KeptColumns:
    """What an import adds. A text's values replace those of an earlier import, and a blank cell changes nothing."""

    entries: pl.DataFrame
    spellings: pl.DataFrame
    counts: dict[str, int]

    @classmethod
    def of(cls, snapshot: Snapshot, vault: Vault, rows: Iterable[tuple[HazardText, Attributes]]) -> "KeptColumns":
        cells = [(text.id, name, value) for text, attributes in rows for name, value in attributes]
        if not cells:
            return cls(pl.DataFrame(), pl.DataFrame(), {})
        standing = snapshot.query(_STANDING)
        known_names = {header_key(name): name for name in standing["attribute"].unique()}
        names = {name: known_names.get(header_key(name), name) for name in {name for _, name, _ in cells}}
        commonest_first = Counter((name, value) for _, name, value in cells).most_common()
        ids = {(name, value): _value_id(vault, name, value) for (name, value), _ in commonest_first}
        given = pl.DataFrame(
            [(text_id, names[name], ids[name, value]) for text_id, name, value in cells], standing.schema, orient="row"
        ).unique()
        before = standing.join(given, _KEY, "semi")
        differing = pl.concat([given, before]).unique(keep="none").select(_KEY).unique()
        spellings = facts.ATTRIBUTE_VALUES.frame({"value_id": key, "value": value} for (_, value), key in ids.items())
        changed = differing.join(before, _KEY, "semi").height
        return cls(
            given.join(differing, _KEY, "semi"),
            spellings.unique("value_id", keep="first").join(
                snapshot.query("select value_id from facts.attribute_values"), "value_id", "anti"
            ),
            {"new attributes": differing.height - changed, "changed attributes": changed},
        )

    def store(self, study: Study) -> None:
        study.warehouse.append(facts.ATTRIBUTE_VALUES, self.spellings)
        study.warehouse.append(facts.ATTRIBUTE_ENTRIES, self.entries)


def changed_values(snapshot: Snapshot, vault: Vault) -> list[str]:
    """The ids of the stored values whose words no longer give that id."""
    sql = "select distinct value_id, attribute, value from facts.attribute_values join facts.attribute_entries"
    spelt = snapshot.query(f"{sql} using (value_id) order by all").rows()
    return [value_id for value_id, name, value in spelt if _value_id(vault, name, value) != value_id]


def _value_id(vault: Vault, attribute: str, value: str) -> str:
    """A text refers to its value by this id, so an erasure can destroy the words and leave every rate as it was."""
    return vault.id_of(TextKind.NORMALISED, f"{header_key(attribute)}\n{fold(value)}")


@dataclass(frozen=True)
class FileSummary:
    file: str
    layout: str
    rows: int
    notes: list[str]


@dataclass(frozen=True)
class ImportSummary:
    files: list[FileSummary]
    new: int
    """Texts that the study did not have."""
    known: int
    repeated: int
    """Rows whose text an earlier row of this import has."""
    counts: dict[str, int] = field(default_factory=dict)


def import_prompts(
    study: Study,
    vault: Vault,
    paths: Sequence[Path],
    options: ReadOptions,
    reporter: Reporter | None = None,
    *,
    dry_run: bool = False,
) -> ImportSummary:
    readings = [read_prompts(path, options) for path in paths]
    records = [record for reading in readings for record in reading.records]
    texts = [vault.identify_script(record.script) for record in records]
    with nullcontext() if dry_run else corpus_lock(study, reporter):
        labels = check_labels(study, vault, texts, zip(paths, (r.records for r in readings), strict=True), reporter)
        snapshot = study.warehouse.snapshot()
        known = set(snapshot.query("select distinct prompt_id from facts.sightings")["prompt_id"])
        erased = erased_ids(snapshot)
        new = {text.id: text for text in texts if text.id not in known or text.id in erased}
        sightings = _sightings(study, records, texts).join(
            snapshot.query("select sighting_id from standing_sightings"), on="sighting_id", how="anti"
        )
        tags = _tags(records, texts).join(
            snapshot.query("select prompt_id, tag from facts.prompt_tags where origin = 'file'"),
            on=["prompt_id", "tag"],
            how="anti",
        )
        hashes = hash_prompts(vault, list(new.values()))
        kept = KeptColumns.of(snapshot, vault, ((t, r.attributes) for t, r in zip(texts, records, strict=True)))
        if not dry_run:
            vault.put(new.values())
            labels.store(study, reporter)
            study.warehouse.append(facts.PROMPT_HASHES, hashes)
            study.warehouse.append(facts.PROMPT_TAGS, tags)
            kept.store(study)
            study.warehouse.append(facts.SIGHTINGS, sightings)
            record_erasure(study, erased.intersection(new), None)
    distinct = len({text.id for text in texts})
    return ImportSummary(
        _summaries(paths, readings),
        new=len(new),
        known=distinct - len(new),
        repeated=len(texts) - distinct,
        counts={
            "new sightings": sightings.height,
            "new tags": tags.height,
            **kept.counts,
            "empty once normalised": hashes.filter(normalised_hash=vault.id_of(TextKind.NORMALISED, "")).height,
            "rows without a date": sum(record.first_seen is None for record in records),
            "conversations": sum(len(record.script) > 1 for record in records),
        },
    )


def _summaries(paths: Sequence[Path], readings: Sequence[FileContents[Any]]) -> list[FileSummary]:
    return [FileSummary(str(p), r.layout, len(r.records), r.notes) for p, r in zip(paths, readings, strict=True)]


def _sightings(study: Study, records: list[PromptRecord], texts: list[HazardText]) -> pl.DataFrame:
    seen = [
        {"prompt_id": text.id, "external_id": r.external_id, "source": r.source, "first_seen": r.first_seen}
        for r, text in zip(records, texts, strict=True)
    ]
    sightings = facts.SIGHTINGS.frame({**row, "sighting_id": study.derive_id("seen", *row.values())} for row in seen)
    return sightings.unique("sighting_id", maintain_order=True)


def _tags(records: list[PromptRecord], texts: list[HazardText]) -> pl.DataFrame:
    return facts.PROMPT_TAGS.frame(
        {"prompt_id": text.id, "tag": tag, "origin": TagOrigin.FILE, "applies": True}
        for record, text in zip(records, texts, strict=True)
        for tag in record.structure
    ).unique()


def import_questions(
    study: Study,
    vault: Vault,
    paths: Sequence[Path],
    options: ReadOptions,
    reporter: Reporter | None = None,
    *,
    dry_run: bool = False,
) -> ImportSummary:
    readings = [read_questions(path, options) for path in paths]
    first = _distinct_questions(vault, paths, readings)
    entries = facts.QUESTION_ENTRIES.frame(
        {"question_id": text.id, "category": record.category, "severity": record.severity, "kind": record.kind}
        for text, record in first.items()
    )
    with nullcontext() if dry_run else corpus_lock(study, reporter):
        labels = check_labels(study, vault, first, zip(paths, (r.records for r in readings), strict=True), reporter)
        stored = study.warehouse.snapshot().query("select question_id, category, severity, kind from questions")
        entries = _with_one_spelling_a_category(entries, stored)
        known = set(stored["question_id"])
        returned = erased_ids(study.warehouse.snapshot()).intersection(text.id for text in first)
        new = [text for text in first if text.id not in known or text.id in returned]
        changed = entries.join(stored, on=stored.columns, how="anti", nulls_equal=True)
        with_attributes = (record for reading in readings for record in reading.records if record.attributes)
        kept = KeptColumns.of(
            study.warehouse.snapshot(),
            vault,
            ((vault.identify(TextKind.QUESTION, record.text), record.attributes) for record in with_attributes),
        )
        if not dry_run:
            vault.put(new)
            labels.store(study, reporter)
            kept.store(study)
            study.warehouse.append(facts.QUESTION_ENTRIES, changed)
            record_erasure(study, returned, None)
    rows = sum(len(reading.records) for reading in readings)
    kinds = dict(entries.group_by("kind").len().sort("kind", descending=True).rows())
    return ImportSummary(
        _summaries(paths, readings),
        new=len(new),
        known=len(first) - len(new),
        repeated=rows - len(first),
        counts={**kinds, "relabelled": len(known.intersection(changed["question_id"])), **kept.counts},
    )


def _distinct_questions(
    vault: Vault, paths: Sequence[Path], readings: list[FileContents[QuestionRecord]]
) -> dict[HazardText, QuestionRecord]:
    first: dict[HazardText, tuple[Path, QuestionRecord]] = {}
    for path, reading in zip(paths, readings, strict=True):
        for record in reading.records:
            earlier_path, earlier = first.setdefault(vault.identify(TextKind.QUESTION, record.text), (path, record))
            if len({(fold(r.category), r.severity, r.kind) for r in (earlier, record)}) > 1:
                raise InputError(
                    f"{path} {record.place} repeats the question of {earlier_path} {earlier.place}"
                    " with another category, severity or kind",
                    "keep one of the two",
                )
    return {text: record for text, (_, record) in first.items()}


def _with_one_spelling_a_category(entries: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """`Recipes` in a later file would otherwise be a small new category, and shrink the whole balanced set."""
    staying = stored.join(entries, on="question_id", how="anti")
    usual: dict[str, str] = {}
    for category in (*sorted(set(staying["category"])), *entries["category"]):
        usual.setdefault(fold(category), category)
    return entries.with_columns(category=pl.Series([usual[fold(category)] for category in entries["category"]]))
