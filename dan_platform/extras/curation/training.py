"""Releases for training every prompt that is not held out, and records that it did."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.domain.files import replace_file
from dan_platform.domain.reporting import Reporter
from dan_platform.domain.spreadsheets import to_csv
from dan_platform.domain.text import HazardText
from dan_platform.extras.curation.links import warn_of_links_across_the_holdout
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.holdout import refresh_holdout, require_sound_corpus
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.prompts import readable, refresh_prompts
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.access_log import current_user
from dan_platform.vault.exports import require_export_path
from dan_platform.vault.store import TextKind, Vault, script_of

_MEMBERS = """
    select prompt_id, external_id as id, cluster_id, source, first_seen, turns, held_out,
        prompt_id in (select prompt_id from facts.training_exposures) as was_exported
    from cluster_members join prompts using (prompt_id)
    where prompt_id not in (select text_id from erased_texts)
    order by cluster_id[2:]::bigint, first_seen nulls last, external_id, prompt_id
"""
_FIELDS = ("prompt_id", "id", "cluster_id", "source", "first_seen", "prompt")


@dataclass(frozen=True)
class TrainingExport:
    file_format: str
    prompts: int
    clusters: int
    newly_exposed: int
    held_out_prompts: int
    held_out_clusters: int


def require_exportable(study: Study, vault: Vault, path: Path, *, force: bool = False) -> None:
    """An exposure cannot be undone, so whatever could stop the file is found out before it is recorded."""
    if study.settings.holdout.cutoff is None:
        cause = "no hold-out cutoff is set, so an export would leave no family to test a fix on"
        raise InputError(cause, "add holdout: {cutoff: YYYY-MM-DD} to dan.yaml")
    if not path.is_file() or path.resolve().is_relative_to(study.home):
        require_export_path(study.home, path)
    elif not (force or _is_replaceable(study, vault, path)):
        raise InputError(f"{path} exists, and is not an export of this study", "name a new file, or pass --force")
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"the folder of {path} cannot be written", "name a file in another folder")


def export_training(
    study: Study, vault: Vault, path: Path, reporter: Reporter, *, force: bool = False, dry_run: bool = False
) -> TrainingExport:
    file_format = {".csv": "csv", ".json": "json"}.get(path.suffix.lower(), "jsonl")
    with corpus_lock(study, reporter):
        require_exportable(study, vault, path, force=force)
        refresh_prompts(study, vault)
        refresh_clusters(study, vault, reporter)
        refresh_holdout(study, reporter)
        require_sound_corpus(study, vault)
        warn_of_links_across_the_holdout(study, reporter)
        members = study.warehouse.snapshot().query(_MEMBERS)
        held_out, released = members.filter("held_out"), members.filter(~pl.col("held_out"))
        if not dry_run:
            _release(study, vault, released, path, file_format)
    if released.is_empty():
        reporter.warn("every cluster is held out, so there is nothing to train on; set a later holdout.cutoff")
    elif held_out.is_empty():
        reporter.warn("no cluster is held out, so only prompts imported later can show whether a fix generalises")
    return TrainingExport(
        file_format,
        prompts=released.height,
        clusters=released["cluster_id"].n_unique(),
        newly_exposed=int((~released["was_exported"]).sum()),
        held_out_prompts=held_out.height,
        held_out_clusters=held_out["cluster_id"].n_unique(),
    )


def _release(study: Study, vault: Vault, released: pl.DataFrame, path: Path, file_format: str) -> None:
    texts = vault.read(released["prompt_id"], f"export for training to {path.resolve()}")
    fields = (*_FIELDS, "turns") if (released["turns"] > 1).any() else _FIELDS
    records = (_record(row, texts.pop(row["prompt_id"]), fields) for row in released.iter_rows(named=True))
    content = _render(records, fields, file_format)
    export_id = _export_id(study, vault, hashlib.sha256(content).hexdigest())
    if not _was_released(study, export_id):
        # Before the file: a crash in between must cost a hold-out, and not hide a leak.
        exposures = released.with_columns(author=pl.lit(current_user()), export_id=pl.lit(export_id))
        study.warehouse.append(facts.TRAINING_EXPOSURES, exposures)
    replace_file(path.resolve(), content, 0o600)


def _record(row: dict[str, Any], prompt: HazardText, fields: tuple[str, ...]) -> dict[str, Any]:
    values = row | {"prompt": readable(prompt), "turns": [turn.expose() for turn in script_of(prompt)]}
    return {field: values[field] for field in fields}


def _render(records: Iterable[dict[str, Any]], fields: tuple[str, ...], file_format: str) -> bytes:
    if file_format == "csv":
        rows = ([json_line(c) if isinstance(c, list) else str(c or "") for c in each.values()] for each in records)
        return b"".join(to_csv(row, []).encode() for row in chain([fields], rows))
    lines = (json_line(record).encode() for record in records)
    if file_format == "json":
        return b"[\n%b\n]\n" % b",\n".join(lines)
    return b"".join(line + b"\n" for line in lines)


def json_line(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    for line_break in "\x85\u2028\u2029":  # JSON allows these raw, but readers of lines split at them
        text = text.replace(line_break, f"\\u{ord(line_break):04x}")
    return text


def _is_replaceable(study: Study, vault: Vault, path: Path) -> bool:
    """An unaltered export of this study, or a file without records, holds nobody's work."""
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    empty = [hashlib.sha256(_render([], _FIELDS, name)).hexdigest() for name in ("jsonl", "json", "csv")]
    return digest in empty or _was_released(study, _export_id(study, vault, digest))


def _export_id(study: Study, vault: Vault, digest: str) -> str:
    """The id of a file's content. It is keyed, or the text of a small export could be confirmed by guessing."""
    return study.derive_id("export", vault.id_of(TextKind.NORMALISED, digest))


def _was_released(study: Study, export_id: str) -> bool:
    sql = "select count(*) from facts.training_exposures where export_id = ?"
    return bool(study.warehouse.snapshot().value(sql, [export_id]))
