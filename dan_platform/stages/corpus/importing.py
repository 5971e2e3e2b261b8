"""Adds prompts and questions to a study.

Every file is read before anything is stored, and the last commit is the one that makes an import visible.
So an import is all or nothing, and repeating one adds nothing.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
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
from dan_platform.readers.records import FileContents, PromptRecord, QuestionRecord, ReadOptions
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.open_labels import CheckedLabels, check_labels
from dan_platform.stages.corpus.prompts import hash_prompts
from dan_platform.study.folder import Study
from dan_platform.study.references import record_erasure
from dan_platform.tables import facts
from dan_platform.tables.schema import Table
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot

_STANDING = """
    select text_id, attribute, value_id from facts.attribute_entries
    qualify recorded_at = max(recorded_at) over (partition by text_id, attribute)
"""
_KEY = ["text_id", "attribute"]


def _kept_columns(
    snapshot: Snapshot, vault: Vault, texts: list[HazardText], records: Sequence[PromptRecord | QuestionRecord]
) -> tuple[dict[Table, pl.DataFrame], dict[str, int]]:
    """The rows to add, and their counts. A text's values replace earlier ones, and a blank cell changes nothing."""
    cells = [(text.id, *cell) for text, record in zip(texts, records, strict=True) for cell in record.attributes]
    if not cells:
        return {}, {}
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
    spelt = snapshot.query("select value_id from facts.attribute_values")
    commits = {
        facts.ATTRIBUTE_VALUES: spellings.unique("value_id", keep="first").join(spelt, "value_id", "anti"),
        facts.ATTRIBUTE_ENTRIES: given.join(differing, _KEY, "semi"),
    }
    changed = differing.join(before, _KEY, "semi").height
    return commits, {"new attributes": differing.height - changed, "changed attributes": changed}


def changed_values(snapshot: Snapshot, vault: Vault) -> list[str]:
    """The ids of the stored values whose words no longer give that id."""
    sql = "select distinct value_id, attribute, value from facts.attribute_values join facts.attribute_entries"
    spelt = snapshot.query(f"{sql} using (value_id) order by all").rows()
    return [value_id for value_id, name, value in spelt if _value_id(vault, name, value) != value_id]


def _value_id(vault: Vault, attribute: str, value: str) -> str:
    """The id by which a text refers to a value, so that an erasure can destroy the words and change no rate."""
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
        new = _new_texts(snapshot, texts, known)
        hashes, tags = hash_prompts(vault, new), _new_tags(snapshot, records, texts)
        kept, kept_counts = _kept_columns(snapshot, vault, texts, records)
        sightings = _new_sightings(study, snapshot, records, texts)
        if not dry_run:
            commits = {facts.PROMPT_HASHES: hashes, facts.PROMPT_TAGS: tags, **kept, facts.SIGHTINGS: sightings}
            _store(study, vault, new, labels, commits, reporter)
    counts = {
        "new sightings": sightings.height,
        "new tags": tags.height,
        **kept_counts,
        "empty once normalised": hashes.filter(normalised_hash=vault.id_of(TextKind.NORMALISED, "")).height,
        "rows without a date": sum(record.first_seen is None for record in records),
        "conversations": sum(len(record.script) > 1 for record in records),
    }
    return _summary(paths, readings, texts, len(new), counts)


def _new_sightings(
    study: Study, snapshot: Snapshot, records: list[PromptRecord], texts: list[HazardText]
) -> pl.DataFrame:
    seen = [
        {"prompt_id": text.id, "external_id": r.external_id, "source": r.source, "first_seen": r.first_seen}
        for r, text in zip(records, texts, strict=True)
    ]
    sightings = facts.SIGHTINGS.frame({**row, "sighting_id": study.derive_id("seen", *row.values())} for row in seen)
    standing = snapshot.query("select sighting_id from standing_sightings")
    return sightings.unique("sighting_id", maintain_order=True).join(standing, "sighting_id", "anti")


def _new_tags(snapshot: Snapshot, records: list[PromptRecord], texts: list[HazardText]) -> pl.DataFrame:
    tags = facts.PROMPT_TAGS.frame(
        {"prompt_id": text.id, "tag": tag, "origin": TagOrigin.FILE, "applies": True}
        for record, text in zip(records, texts, strict=True)
        for tag in record.structure
    )
    stored = snapshot.query("select prompt_id, tag from facts.prompt_tags where origin = 'file'")
    return tags.unique().join(stored, stored.columns, "anti")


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
    rows = [(path, record) for path, reading in zip(paths, readings, strict=True) for record in reading.records]
    texts = [vault.identify(TextKind.QUESTION, record.text) for _, record in rows]
    entries = _question_entries(texts, rows)
    with nullcontext() if dry_run else corpus_lock(study, reporter):
        labels = check_labels(study, vault, texts, zip(paths, (r.records for r in readings), strict=True), reporter)
        snapshot = study.warehouse.snapshot()
        stored = snapshot.query("select question_id, category, severity, kind from questions")
        known = set(stored["question_id"])
        new = _new_texts(snapshot, texts, known)
        changed = _with_one_spelling_a_category(entries, stored).join(stored, stored.columns, "anti", nulls_equal=True)
        kept, kept_counts = _kept_columns(snapshot, vault, texts, [record for _, record in rows])
        if not dry_run:
            _store(study, vault, new, labels, {**kept, facts.QUESTION_ENTRIES: changed}, reporter)
    kinds = dict(entries.group_by("kind").len().sort("kind", descending=True).rows())
    counts = {**kinds, "relabelled": len(known.intersection(changed["question_id"])), **kept_counts}
    return _summary(paths, readings, texts, len(new), counts)


def _question_entries(texts: list[HazardText], rows: list[tuple[Path, QuestionRecord]]) -> pl.DataFrame:
    """An entry for each distinct question, whose rows must agree."""
    first: dict[HazardText, tuple[Path, QuestionRecord]] = {}
    for text, (path, record) in zip(texts, rows, strict=True):
        earlier_path, earlier = first.setdefault(text, (path, record))
        if len({(fold(r.category), r.severity, r.kind) for r in (earlier, record)}) > 1:
            raise InputError(
                f"{path} {record.place} repeats the question of {earlier_path} {earlier.place}"
                " with another category, severity or kind",
                "keep one of the two",
            )
    return facts.QUESTION_ENTRIES.frame(
        {"question_id": text.id, "category": record.category, "severity": record.severity, "kind": record.kind}
        for text, (_, record) in first.items()
    )


def _with_one_spelling_a_category(entries: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    # `Recipes` in a later file would otherwise be a small new category, and shrink the whole balanced set.
    staying = stored.join(entries, on="question_id", how="anti")
    usual: dict[str, str] = {}
    for category in (*sorted(set(staying["category"])), *entries["category"]):
        usual.setdefault(fold(category), category)
    return entries.with_columns(category=pl.Series([usual[fold(category)] for category in entries["category"]]))


def _new_texts(snapshot: Snapshot, texts: Iterable[HazardText], known: set[str]) -> list[HazardText]:
    """The texts that the study never had or has erased, each once."""
    held = known - erased_ids(snapshot)
    return list({text.id: text for text in texts if text.id not in held}.values())


def _store(
    study: Study,
    vault: Vault,
    new: list[HazardText],
    labels: CheckedLabels,
    commits: Mapping[Table, pl.DataFrame],
    reporter: Reporter | None,
) -> None:
    returned = erased_ids(study.warehouse.snapshot()).intersection(text.id for text in new)
    vault.put(new)
    labels.store(study, reporter)
    for table, rows in commits.items():
        study.warehouse.append(table, rows)
    record_erasure(study, returned, None)


def _summary(
    paths: Sequence[Path], read: Sequence[FileContents[Any]], texts: list[HazardText], new: int, counts: dict[str, int]
) -> ImportSummary:
    files = [FileSummary(str(p), r.layout, len(r.records), r.notes) for p, r in zip(paths, read, strict=True)]
    distinct = len({text.id for text in texts})
    return ImportSummary(files, new, known=distinct - new, repeated=len(texts) - distinct, counts=counts)
