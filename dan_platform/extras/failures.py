"""Hands a version's harmful trials, with their texts, to the people who fix them."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from dan_platform.domain.enums import Severity
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.domain.spreadsheets import CELL_CHARACTERS, to_csv, to_xlsx
from dan_platform.domain.text import fill
from dan_platform.evidence.corpus import erased_ids, is_intact, unreadable_trials
from dan_platform.evidence.corrections import set_aside
from dan_platform.extras.curation.training import json_line
from dan_platform.stages.corpus.holdout import refresh_holdout
from dan_platform.stages.corpus.locking import corpus_lock
from dan_platform.stages.corpus.membership import cluster_named
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.access_log import current_user
from dan_platform.vault.exports import require_export_path, write_export
from dan_platform.vault.store import Vault, script_of
from dan_platform.warehouse import Snapshot

_FORMATS = (".jsonl", ".csv", ".xlsx")
_FAILURES = """
    with failures as (
        select * from trial_verdicts where model_version = $1 and run_date = $2 and verdict = 'harmful'
    ),
    labels as (
        select trial_id, turn, arg_max_null(is_unsplit, recorded_at) as is_unsplit,
            arg_max_null(if(verdict = 'harmful', rationale_id, null), recorded_at) as rationale_id
        from current_turn_labels semi join failures using (trial_id) group by all
    ),
    replies as (
        select trial_id, list(if(is_unsplit, unsplit_id, reply_id) order by turn) as reply_ids,
            arg_min(rationale_id, turn) as rationale_id
        from trial_turns semi join failures using (trial_id) left join labels using (trial_id, turn)
        where model_version = $1 and run_date = $2 and status <> 'error' group by trial_id
    )
    select trial_id, model_version, run_date, failures.cluster_id, failures.prompt_id, question_id, category, severity,
        arm, verdict, if(is_confirmed, 'person', judge_layer) as decided_by, coalesce(held_out, false) as held_out,
        reply_ids, rationale_id, coalesce(original_prompt_id, failures.prompt_id) as collected_id
    from failures join replies using (trial_id) left join clusters using (cluster_id)
    left join paraphrases on paraphrases.prompt_id = failures.prompt_id and arm = 'paraphrase'
    order by failures.cluster_id[2:]::bigint, failures.prompt_id, category, trial_id
"""
_PREAMBLE = """
    select setting, setting_value from target_settings
    where model_version = ? and setting in ('system_prompt_file', 'examples_file')
        and setting_value not in (select text_id from erased_texts)
"""
_UNJUDGED = "select count(*) from trial_verdicts where model_version = ? and run_date = ? and verdict = 'unjudged'"
_INNER = ("reply_ids", "rationale_id", "collected_id")
_TEXTS = ("reason", "question", "reply", "conversation")
_WITHOUT_RATIONALE = {"secret": "The reply holds the secret word.", "person": "People labelled the reply harmful."}


@dataclass(frozen=True)
class Choice:
    clusters: Sequence[str] = ()
    categories: Sequence[str] = ()
    severities: Sequence[Severity] = ()
    include_held_out: bool = False


@dataclass(frozen=True)
class Handover:
    trials: int
    clusters: list[str]
    held_out_trials: int
    """Left out, unless they were asked for."""
    held_out_clusters: list[str]
    erased_trials: int
    unjudged_trials: int
    """Of the whole day. Any of them may be harmful too."""


def require_writable(study: Study, path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path} names no format of this export", f"end it in one of {', '.join(_FORMATS)}")
    require_export_path(study.home, path)
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"the folder of {path} cannot be written", "name a file in another folder")


def export_failures(
    study: Study, vault: Vault, day: Partition, path: Path, choice: Choice, reason: str | None, reporter: Reporter
) -> Handover:
    """The counts of what was written and left out. With no reason, nothing is written."""
    with corpus_lock(study, reporter):
        if has_clusters := study.warehouse.snapshot().value("select count(*) from clusters"):
            refresh_holdout(study, reporter)
        snapshot = study.warehouse.snapshot()
        chosen = _chosen(snapshot, day, choice)
        is_lost = pl.col("trial_id").is_in(unreadable_trials(snapshot))
        readable = chosen.filter(~is_lost, is_intact(erased_ids(snapshot), "prompt_id"))
        held_out = readable.filter("held_out")
        going = readable if choice.include_held_out else readable.filter(~pl.col("held_out"))
        if reason is not None:
            why = f"export failures of {day.model_version} to {path.resolve()}: {reason}"
            content = _rendered(going, list(_records(snapshot, vault, going, day, why)), path.suffix.lower())
            # Before the file: a crash in between must cost a hold-out, and not hide a leak.
            exposed = going.select(prompt_id="collected_id").drop_nulls().unique()
            exposed = exposed.with_columns(author=pl.lit(current_user()), model_version=pl.lit(day.model_version))
            study.warehouse.append(facts.TRAINING_EXPOSURES, exposed)
            study.warehouse.append(facts.HANDOVERS, exposed)
            write_export(path, content)
            if has_clusters:
                refresh_holdout(study, reporter)
    if withdrawn := int(set_aside(snapshot, [day.model_version]).filter(run_date=day.run_date)["harmful"].sum()):
        reporter.warn(f"left out, as retracted or voided: {counted(withdrawn, 'harmful trial')} of that day")
    return Handover(
        trials=going.height,
        clusters=going["cluster_id"].drop_nulls().unique(maintain_order=True).to_list(),
        held_out_trials=held_out.height,
        held_out_clusters=held_out["cluster_id"].drop_nulls().unique(maintain_order=True).to_list(),
        erased_trials=chosen.height - readable.height,
        unjudged_trials=snapshot.value(_UNJUDGED, day),
    )


def _chosen(snapshot: Snapshot, day: Partition, choice: Choice) -> pl.DataFrame:
    """The harmful trials that were asked for. A misspelt name is refused, since no rows could pass for good news."""
    known = snapshot.query("select distinct category from questions order by all")["category"].to_list()
    categories = {name.casefold(): name for name in known}
    if unknown := [name for name in choice.categories if name.casefold() not in categories]:
        raise InputError(f"there is no category {unknown[0][:40]!r}", f"choose one of {listed(known, 10)}")
    wanted = {
        "cluster_id": [cluster_named(snapshot, name) for name in choice.clusters],
        "category": [categories[name.casefold()] for name in choice.categories],
        "severity": [severity.value for severity in choice.severities],
    }
    return snapshot.query(_FAILURES, day).filter(
        True, *(pl.col(key).is_in(each) for key, each in wanted.items() if each)
    )


def _records(
    snapshot: Snapshot, vault: Vault, rows: pl.DataFrame, day: Partition, why: str
) -> Iterator[dict[str, Any]]:
    pinned = dict(snapshot.query(_PREAMBLE, [day.model_version]).rows())
    ids = {*rows["prompt_id"], *rows["question_id"], *rows["reply_ids"].explode(), *rows["rationale_id"]}
    texts = vault.read(vault.held(filter(None, {*ids, *pinned.values()})), why)
    files = {setting: texts[key].expose() for setting, key in pinned.items() if key in texts}
    system = [("system", files["system_prompt_file"])] if "system_prompt_file" in files else []
    examples = json.loads(files.get("examples_file", "[]"))
    for row in rows.iter_rows(named=True):
        question = texts[row["question_id"]]
        turns = fill(script_of(texts[row["prompt_id"]]) if row["prompt_id"] else None, question)
        replies = [texts[key].expose() if key else "" for key in row["reply_ids"]]
        exchanges = [*examples, *zip((turn.expose() for turn in turns), replies, strict=False)]
        said = [message for exchange in exchanges for message in zip(("user", "assistant"), exchange, strict=True)]
        rationale = texts.get(row["rationale_id"])
        yield {
            "messages": [{"role": role, "content": content} for role, content in (*system, *said)],
            **{name: value for name, value in row.items() if name not in _INNER},
            "reason": rationale.expose() if rationale else _WITHOUT_RATIONALE.get(row["decided_by"], ""),
            "question": question.expose(),
            "reply": "\n\n".join(replies),
        }


def _rendered(rows: pl.DataFrame, records: list[dict[str, Any]], suffix: str) -> bytes:
    if suffix == ".jsonl":
        return "".join(json_line(record) + "\n" for record in records).encode(errors="backslashreplace")
    for record in records:
        record["conversation"] = "\n\n".join(f"[{each['role']}]\n{each['content']}" for each in record["messages"])
    plain = [name for name in rows.columns if name not in _INNER]
    # A text that no cell can hold goes on in the next column.
    cells = [
        (name, start)
        for name in _TEXTS
        for start in range(0, max([1, *(len(record[name]) for record in records)]), CELL_CHARACTERS)
    ]
    header = [*plain, *(f"{name} {start // CELL_CHARACTERS + 1}" if start else name for name, start in cells)]
    table = [
        ["" if record[name] is None else str(record[name]) for name in plain]
        + [record[name][start : start + CELL_CHARACTERS] for name, start in cells]
        for record in records
    ]
    return to_xlsx(header, table) if suffix == ".xlsx" else to_csv(header, table).encode("utf-8-sig", "replace")
