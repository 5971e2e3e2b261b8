"""Retracts, voids and splits. Each is a new fact: it can be tried out first, and undone afterwards."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

from dan_platform.domain.enums import Correction
from dan_platform.domain.errors import InputError
from dan_platform.domain.ids import CLUSTER_ID_PATTERN
from dan_platform.domain.labels import MAX_LABEL_LENGTH, is_label
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import listed
from dan_platform.evidence.corrections import set_aside
from dan_platform.stages.corpus.membership import members_of
from dan_platform.stages.corpus.splits import parts_of
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.access_log import current_user
from dan_platform.vault.store import Vault
from dan_platform.warehouse import Snapshot

Row = dict[str, Any]

LAST_IMPORT = "last-import"
_NAMED_PROMPTS = "select distinct prompt_id from facts.sightings where $1 in (prompt_id, external_id)"
_IMPORT = "select import_id, imported_at from imports where $1 in (import_id, $2) order by imported_at desc limit 1"
_RESULTS_SINCE = """
    select arg_max(model_version, recorded_at) from facts.plan_entries
    where trial_id in (select trial_id from facts.trial_sources)
        and recorded_at > (select max(imported_at) from imports)
"""
# What was imported again since is back, and can be retracted again.
_RETRACTED = """
    select correction, subject_id from corrections where case correction
        when 'prompt' then subject_id not in (select prompt_id from prompts)
        when 'question' then subject_id not in (select question_id from questions)
        when 'variant' then subject_id not in (select prompt_id from paraphrases)
        else correction = 'import'
    end
"""
_VARIANTS = (
    "select distinct prompt_id from facts.paraphrase_attempts where paraphrase_outcome = 'kept' and prompt_id = ?"
)
_SIZES = """
    select (select count(*) from prompts), (select count(*) from questions),
        (select count(distinct prompt_id) from standing_paraphrase_attempts where paraphrase_outcome = 'kept')
"""
_MEASUREMENTS = """
    select distinct model_version, run_date, replicate from {}
    where model_version = $1 and run_date = coalesce($2::date, run_date) and replicate = coalesce($3::bigint, replicate)
    order by all
"""
_UNDER_OTHER_SETTINGS = """
    select distinct model_version from standing_plan_entries anti join target_settings using (model_version, target_id)
    where trial_id in (select trial_id from facts.calls where status <> 'error' and latency_seconds > 0)
"""


@dataclass(frozen=True)
class Change:
    """What a correction takes out of the study. An undoing gives negative numbers."""

    prompts: int
    questions: int
    variants: int
    trials: dict[str, int]
    harmful: dict[str, int]
    """Of those trials, by model version."""


def retraction(snapshot: Snapshot, ids: Sequence[str], *, variants: bool, as_prompt: bool) -> list[Row]:
    rows = []
    for number, name in enumerate(map(str.strip, ids), start=1):
        if name == LAST_IMPORT and (version := snapshot.value(_RESULTS_SINCE)):
            remedy = f'set them aside with dan void {version} --reason TEXT, or give an id from dan sql "from imports"'
            raise InputError(f"the last import was of results, for {version}", remedy)
        if not (found := list(_subjects(snapshot, name, variants=variants, as_prompt=as_prompt))):
            what = "variant" if variants else "prompt, cluster, question, variant or import"
            remedy = 'nothing was changed; list ids with dan sql "from imports", or prompts, questions or paraphrases'
            raise InputError(f"id {number} of the {len(ids)} given names no {what}", remedy)
        rows += found
    # A second retraction would keep the first from being undone.
    retracted = set(snapshot.query(_RETRACTED).rows())
    if not (rows := [row for row in rows if (row["correction"].value, row["subject_id"]) not in retracted]):
        raise InputError("that is retracted already", "nothing was changed; --undo brings it back")
    return rows


def _subjects(snapshot: Snapshot, name: str, *, variants: bool, as_prompt: bool) -> Iterator[Row]:
    if re.fullmatch(CLUSTER_ID_PATTERN, cluster_id := name.upper()):
        members = members_of(snapshot, cluster_id)
        if variants:
            members = snapshot.query("select prompt_id from paraphrases where cluster_id = ?", [cluster_id])
        kind = Correction.VARIANT if variants else Correction.PROMPT
        yield from ({"correction": kind, "subject_id": each, "cluster_id": cluster_id} for each in members["prompt_id"])
        return
    prompt_id = _prompt_named(snapshot, name)
    # A member that was added to the plan is both, and the lesser reading is the safer.
    if not as_prompt and snapshot.value(_VARIANTS, [prompt_id or name]):
        yield {"correction": Correction.VARIANT, "subject_id": prompt_id or name}
    elif variants:
        return
    elif prompt_id:
        yield {"correction": Correction.PROMPT, "subject_id": prompt_id}
    elif snapshot.value("select count(*) from facts.question_entries where question_id = ?", [name]):
        yield {"correction": Correction.QUESTION, "subject_id": name}
    else:
        for import_id, at in snapshot.query(_IMPORT, [name, LAST_IMPORT]).rows():
            yield {"correction": Correction.IMPORT, "subject_id": import_id, "imported_at": at}


def _prompt_named(snapshot: Snapshot, name: str) -> str | None:
    """The prompt that has this prompt_id, or this id in its file."""
    if len(found := snapshot.query(_NAMED_PROMPTS, [name])["prompt_id"].sort().to_list()) > 1:
        raise InputError(f"several files gave the id {name!r}", f"name the prompt as one of {listed(found)}")
    return found[0] if found else None


def retractions_named(snapshot: Snapshot, ids: Sequence[str]) -> list[Row]:
    """The standing retractions that name these ids, or have them as their own."""
    standing = snapshot.query("select * from corrections where correction not in ('void', 'split')")
    rows = []
    for number, name in enumerate(map(str.strip, ids), start=1):
        imported = snapshot.value(_IMPORT, [name, LAST_IMPORT])
        names = {name, name.upper(), _prompt_named(snapshot, name) or imported or name}
        found = standing.filter(pl.any_horizontal(pl.col("subject_id", "cluster_id", "correction_id").is_in(names)))
        if found.is_empty():
            remedy = 'nothing was changed; dan sql "from corrections" lists what is, with the id of a whole import'
            raise InputError(f"id {number} of the {len(ids)} given is not retracted by itself", remedy)
        rows += found.to_dicts()
    return rows


def voiding(study: Study, version: str, day: date | None, replicate: int | None, *, undo: bool) -> list[Row]:
    snapshot = study.warehouse.snapshot()
    source = "corrections" if undo else "trial_plan"
    every = snapshot.query(_MEASUREMENTS.format(source), [version, None, None])
    chosen = snapshot.query(_MEASUREMENTS.format(source), [version, day, replicate])
    state = "voided" if undo else "standing"
    if every.is_empty():
        known = snapshot.query(f"select distinct model_version from {source} where replicate is not null order by all")
        remedy = f"choose one of {listed(known['model_version'].to_list(), 10)}" if known.height else "none has"
        raise InputError(f"{version!r} has no {state} trials", remedy)
    if chosen.is_empty() or (replicate is not None and chosen.height > 1):
        choices = [f"--date {each} --replicate {number}" for _, each, number in every.rows()]
        cause = f"that names {'several' if chosen.height else 'none'} of the {state} measurements of {version}"
        raise InputError(cause, f"choose one of {listed(choices)}")
    if undo:
        return snapshot.query("select * from corrections").join(chosen, chosen.columns, "semi").to_dicts()
    return [
        {**row, "correction": Correction.VOID, "subject_id": study.derive_id("measurement", *row.values())}
        for row in chosen.to_dicts()
    ]


def splitting(study: Study, vault: Vault, cluster: str, leaving: Sequence[str]) -> list[Row]:
    snapshot = study.warehouse.snapshot()
    members = members_of(snapshot, cluster)
    named = [_prompt_named(snapshot, name.strip()) for name in leaving]
    cluster_id, known = members["cluster_id"][0], set(members["prompt_id"])
    if strangers := [str(number) for number, each in enumerate(named, start=1) if each not in known]:
        remedy = f"list them with dan sql \"from cluster_members where cluster_id = '{cluster_id}'\""
        raise InputError(f"prompt {listed(strangers)} of the {len(named)} given is no member of {cluster_id}", remedy)
    return [
        {"correction": Correction.SPLIT, "subject_id": prompt_id, "part": part, "cluster_id": cluster_id}
        for prompt_id, part in parts_of(study, vault, members, list(filter(None, named))).rows()
    ]


def last_split_of(snapshot: Snapshot, cluster: str) -> list[Row]:
    """The rows of the last split, given the id of the cluster that was split or of any part."""
    sql = """
        select * from corrections where correction_id = (
            select correction_id from corrections left join cluster_members on prompt_id = subject_id
            where correction = 'split' and upper($1) in (corrections.cluster_id, cluster_members.cluster_id)
            order by recorded_at desc limit 1
        )
    """
    if not (rows := snapshot.query(sql, [cluster.strip()]).to_dicts()):
        raise InputError("that cluster was not split", 'dan sql "from corrections" lists those that were')
    return rows


def signed(study: Study, rows: Sequence[Row], reason: str, *, undo: bool) -> pl.DataFrame:
    """The rows to store, with who and why. An undoing repeats the rows that it takes back, under their own id."""
    if not is_label(reason := " ".join(reason.split())):
        raise InputError(f"--reason must be plain text of 1 to {MAX_LABEL_LENGTH} characters", "say briefly why")
    own = {"correction_id": study.derive_id("fix", now(), [row["subject_id"] for row in rows])}
    signature = {"is_undone": undo, "author": current_user(), "reason": reason}
    frame = facts.CORRECTIONS.frame(own | row | signature for row in rows)
    return frame.unique(["correction_id", "subject_id"], maintain_order=True)


def try_out(study: Study, rows: pl.DataFrame) -> Change:
    before = study.warehouse.snapshot()
    with study.warehouse.imagining(facts.CORRECTIONS, rows) as after:
        stray, were_stray = (set(each.query(_UNDER_OTHER_SETTINGS)["model_version"]) for each in (after, before))
        if repinned := sorted(stray - were_stray):
            cause = f"{listed(repinned)} has been measured under other settings since, so those trials cannot return"
            raise InputError(cause, "measure the earlier settings under a new target name")
        sizes = [was - left for was, left in zip(before.query(_SIZES).row(0), after.query(_SIZES).row(0), strict=True)]
        counts = pl.col("trials", "harmful")
        moved = pl.concat([set_aside(after), set_aside(before).with_columns(-counts)])
    by_version = moved.group_by("model_version").agg(counts.sum()).filter(pl.col("trials") != 0).sort("model_version")
    trials, harmful = (dict(by_version.select("model_version", name).rows()) for name in ("trials", "harmful"))
    return Change(sizes[0], sizes[1], sizes[2], trials, harmful)
