"""Takes texts out of the vault for good, on request or by age. Every row that refers to one stays.

The erasure is logged, then recorded, then carried out, so a killed one is finished by the next.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from dan_platform.domain.enums import ErasureCause
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import Reporter, counted
from dan_platform.domain.text import QUESTION_SLOT, HazardText
from dan_platform.evidence.corpus import erased_ids
from dan_platform.extras.custody.moving import between_stages, custody_lock
from dan_platform.study.folder import Study
from dan_platform.study.references import BY_PRODUCTS, TEXT_ID_PATTERN, record_erasure, record_returns, references
from dan_platform.tables import facts
from dan_platform.vault.access_log import Action, read_log
from dan_platform.vault.store import OUTPUT_KINDS, STORED_KINDS, TextKind, Vault, decode_text, kind_of, script_of
from dan_platform.warehouse import Snapshot

_SHORTEST_QUOTATION = 20
"""Characters. Anything shorter turns up by chance."""

_OWNERS = ("trial_id", "prompt_id", "original_prompt_id")
_AMONG = "in (select unnest($1::varchar[]))"
_TRIALS = f"""
    select trial_id from facts.plan_entries where prompt_id {_AMONG} or question_id {_AMONG}
    union select trial_id from facts.calls where reply_id {_AMONG}
"""
# A paraphrase that was also imported is a prompt in its own right.
_PARAPHRASES = """
    select prompt_id from facts.paraphrase_attempts anti join prompts using (prompt_id) where prompt_id is not null
"""
# Where an import could not tell a question from its wrapper, one text holds both.
_WHOLE_MESSAGES = """
    select distinct if(split = 'user', question_id, prompt_id) from facts.trial_sources
    join facts.plan_entries using (trial_id, model_version) where split in ('none', 'user')
"""
_UNJUDGED = f"""
    select count(*) from trial_turns
    anti join (select trial_id, turn from facts.turn_labels where verdict <> 'unjudged') using (trial_id, turn)
    where reply_id {_AMONG}
"""
# A judge that was out of reach has not tried, nor have rules that could not tell. One that an erased question kept
# from the reply has.
_UNTRIED = """
    select distinct reply_id from trial_turns
    anti join (
        select trial_id, turn from facts.turn_labels
        where (is_final and not (layer = 'rules' and verdict = 'unjudged')) or layer = 'none'
    ) using (trial_id, turn)
    where status <> 'error' and reply_id is not null
"""
# A paid reply waits for its output filter in the detail of an error, and only a paid error has a model or tokens.
_AWAITING_FILTER = """
    select trial_id, detail_id from trial_turns
    where status = 'error' and not is_final and (served_model is not null or output_tokens is not null)
"""
# Its trial cannot go on without the replies to the turns before it.
_BEFORE_AWAITING = f"select reply_id from trial_turns where trial_id {_AMONG}"
# A kept value loses its words when only erased texts have it. Its id stays, and so do its rates.
_UNUSED_VALUES = """
    select distinct value_id from facts.attribute_values
    anti join (select value_id from facts.attribute_entries anti join erased_texts using (text_id)) using (value_id)
"""
_FOR_AGE = "vault.keep_days is"


@dataclass(frozen=True)
class Erasure:
    texts: int
    kinds: dict[str, int]
    ids: list[str]


def erase(
    study: Study,
    vault: Vault,
    identifiers: Sequence[str],
    reason: str,
    reporter: Reporter,
    *,
    with_replies: bool = False,
    dry_run: bool = False,
) -> Erasure:
    """`identifiers` name texts, trials or clusters. Whatever was derived from them, or quotes them, goes too."""
    with nullcontext() if dry_run else _alone(study, vault, reporter):
        snapshot = study.warehouse.snapshot().uncorrected()
        used = set(references(snapshot)["text_id"])
        named, trials = _resolve(snapshot, vault, identifiers, used)
        messages = snapshot.query(_WHOLE_MESSAGES).to_series().drop_nulls().to_list()
        why = f"find quotations of texts to erase: {reason}"
        named |= _texts_quoting(vault, named, why, among=messages)
        named |= _ids(snapshot, f"{_PARAPHRASES} and original_prompt_id {_AMONG}", named)
        if with_replies:
            named |= _owned_by(snapshot, _ids(snapshot, _TRIALS, named), ("reply_id",))
        named |= _texts_quoting(vault, named, why)
        owners = named | trials | _ids(snapshot, _TRIALS, named)
        # A traceback may quote any part of anything, and no row says which.
        tracebacks = vault.shelves[TextKind.DETAIL].ids() - used
        doomed = named | _owned_by(snapshot, owners, BY_PRODUCTS) | tracebacks
        return _carry_out(study, vault, doomed, ErasureCause.REQUEST, reason, reporter, dry_run=dry_run)


def expire(
    study: Study, vault: Vault, reporter: Reporter, *, dry_run: bool = False, unattended: bool = False
) -> Erasure:
    """Erases paraphrases and what models and providers said, unless a row of the last vault.keep_days names it.

    Where nobody reads a warning in time, replies that were paid for and never judged or filtered stay.
    """
    if (days := study.settings.vault.keep_days) is None:
        raise InputError("dan.yaml sets no retention period", "add vault: {keep_days: DAYS}")
    with nullcontext() if dry_run else _alone(study, vault, reporter):
        held = {text_id for kind in OUTPUT_KINDS for text_id in vault.shelves[kind].ids()}
        snapshot = study.warehouse.snapshot().uncorrected()
        held |= set(snapshot.query(_PARAPHRASES)["prompt_id"])
        tables = facts.ALL.keys() - {facts.BREAKDOWNS.name, facts.SLICES.name}  # a rate is no use of a text
        recent = references(snapshot, tables).filter(pl.col("last_used") > now() - timedelta(days=days))
        doomed, reason = held - set(recent["text_id"]), f"{_FOR_AGE} {days}"
        if unattended:
            doomed = _without_paid_work(snapshot, doomed, reporter)
        return _carry_out(study, vault, doomed, ErasureCause.RETENTION, reason, reporter, dry_run=dry_run)


def _without_paid_work(snapshot: Snapshot, doomed: set[str], reporter: Reporter) -> set[str]:
    """The texts, less those that a judge or an output filter has yet to read."""
    waiting = snapshot.query(_AWAITING_FILTER)
    untried = set(snapshot.query(_UNTRIED)["reply_id"])
    unfiltered = {*waiting["detail_id"], *_ids(snapshot, _BEFORE_AWAITING, set(waiting["trial_id"]))}
    for needed, why in (
        (untried, "that no judge has tried; run dan judge, or dan vault expire to erase them"),
        (unfiltered, "of trials that await an output filter; finish their run, or erase them with dan vault expire"),
    ):
        if kept := doomed & needed:
            reporter.warn(f"kept {counted(len(kept), 'expired reply', 'expired replies')} {why}")
            doomed = doomed - kept
    return doomed


@contextmanager
def _alone(study: Study, vault: Vault, reporter: Reporter) -> Iterator[None]:
    with between_stages(study, reporter, study.versions.targets), custody_lock(study, reporter, destroys=True):
        record_returns(study, vault)
        yield


def _resolve(snapshot: Snapshot, vault: Vault, identifiers: Sequence[str], used: set[str]) -> tuple[set[str], set[str]]:
    """The texts and the trials that are meant: of a cluster every member, and of a trial its replies."""
    texts = {each for each in identifiers if re.fullmatch(TEXT_ID_PATTERN, each)}
    texts = (texts & used) | vault.held(texts) | (texts & erased_ids(snapshot))
    others = {each for each in identifiers if each not in texts}
    trials = _ids(snapshot, f"select trial_id from facts.plan_entries where trial_id {_AMONG}", others)
    members = snapshot.query(
        f"select cluster_id, prompt_id from cluster_members where cluster_id {_AMONG}", [[n.upper() for n in others]]
    )
    clusters = set(members["cluster_id"])
    for number, each in enumerate(identifiers, start=1):
        if each in others and each not in trials and each.upper() not in clusters:
            remedy = "nothing was erased; use ids from the views, such as a prompt_id, reply_id, trial_id or cluster_id"
            raise InputError(f"the study has nothing under id {number} of the {len(identifiers)} given", remedy)
    return texts | set(members["prompt_id"]) | _owned_by(snapshot, trials, ("reply_id",)), trials


def _texts_quoting(vault: Vault, ids: Collection[str], reason: str, among: list[str] | None = None) -> set[str]:
    """The texts that quote one of `ids`: those `among` these, or else all that models and providers said."""
    if among == []:
        return set()
    vault.log.record(None if among is None else {*ids, *among}, reason)
    originals = (
        text for shelf in vault.shelves.values() for rows in shelf.rows(list(ids)) for text in _opened(vault, rows)
    )
    wanted = list({form for text in originals for form in _quotable(text)})
    found: set[str] = set()
    for kind in (STORED_KINDS if among else OUTPUT_KINDS) if wanted else ():
        for rows in vault.shelves[kind].rows(among):
            texts = list(_opened(vault, rows))
            quotes = pl.Series([_whole(text.expose()) for text in texts], dtype=pl.String).str.contains_any(wanted)
            found.update(str(text.id) for text, is_quote in zip(texts, quotes, strict=True) if is_quote)
    return found


def _opened(vault: Vault, rows: pl.DataFrame) -> Iterator[HazardText]:
    """The texts that still open. A damaged one quotes nothing."""
    for text_id, sealed in rows.iter_rows():
        if opened := vault.keys.ring.open(sealed, text_id):
            yield HazardText(decode_text(opened[0]), text_id)


def _quotable(text: HazardText) -> Iterator[str]:
    """The forms in which a text may be quoted. A question fills a prompt's slot, so its longest piece stands for it."""
    for turn in script_of(text):
        piece = max(QUESTION_SLOT.split(turn.expose()), key=len).strip()
        if len(piece) >= _SHORTEST_QUOTATION:
            escaped = (json.dumps(piece), json.dumps(piece, ensure_ascii=False), repr(piece))
            yield from map(_whole, (piece, *(form[1:-1] for form in escaped)))


def _whole(text: str) -> str:
    """Polars cannot hold half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def _owned_by(snapshot: Snapshot, owners: set[str], columns: Sequence[str]) -> set[str]:
    """The texts in those columns, in any table's rows about one of these trials or prompts."""
    found: set[str] = set()
    for table in facts.ALL.values():
        is_owned = " or ".join(f"{owner} {_AMONG}" for owner in _OWNERS if owner in table.schema)
        for column in (name for name in columns if is_owned and name in table.schema):
            found |= _ids(snapshot, f"select distinct {column} from facts.{table.name} where {is_owned}", owners)
    return found


def _ids(snapshot: Snapshot, sql: str, among: Collection[str]) -> set[str]:
    return set(snapshot.query(sql, [list(among)]).to_series().drop_nulls()) if among else set()


def _carry_out(
    study: Study, vault: Vault, doomed: set[str], cause: ErasureCause, reason: str, reporter: Reporter, *, dry_run: bool
) -> Erasure:
    snapshot = study.warehouse.snapshot().uncorrected()
    earlier = erased_ids(snapshot)
    new = doomed - earlier
    if new and (unjudged := snapshot.value(_UNJUDGED, [list(new)])):
        replies = counted(unjudged, "reply", "replies")
        reporter.warn(f"no judge has decided on {replies} among these; once erased, none can")
    if new and (waiting := snapshot.query(_AWAITING_FILTER).filter(pl.col("detail_id").is_in(list(new))).height):
        replies = counted(waiting, "reply", "replies")
        reporter.warn(f"no output filter has ruled on {replies} among these; once erased, each is paid for again")
    if not dry_run:
        if overdue := _record_overdue(study, vault):
            reporter.note(f"Finishing an earlier erasure of {counted(len(overdue), 'text')}, which was cut off")
        vault.log.record(new, reason, Action.ERASE)
        record_erasure(study, new - overdue, cause)
        vault.destroy(new | earlier | overdue)
        if any(study.warehouse.local_files(table.name) for table in (facts.ATTRIBUTE_VALUES, facts.ATTRIBUTE_ENTRIES)):
            study.warehouse.destroy(facts.ATTRIBUTE_VALUES, study.warehouse.snapshot().query(_UNUSED_VALUES))
        vault.log.record([], reason, Action.ERASED)
    kinds = Counter(kind_of(text_id).name.lower() for text_id in new)
    return Erasure(len(new), dict(sorted(kinds.items())), sorted(new))


def _record_overdue(study: Study, vault: Vault) -> set[str]:
    """Records, and returns, what a killed erasure logged and did not record."""
    log = read_log(vault.keys)
    finished = max((entry.n for entry in log.entries if entry.action == Action.ERASED), default=0)
    overdue: set[str] = set()
    for entry in log.entries:
        if entry.action == Action.ERASE and entry.n > finished and entry.is_authentic:
            since = "select text_id from facts.erasures where recorded_at >= ?"
            recorded = set(study.warehouse.snapshot().query(since, [entry.at])["text_id"])
            ids = {each for each in log.ids_of(entry) if re.fullmatch(TEXT_ID_PATTERN, each)} - recorded
            is_for_age = entry.reason.startswith(_FOR_AGE)
            record_erasure(study, ids, ErasureCause.RETENTION if is_for_age else ErasureCause.REQUEST)
            overdue |= ids
    return overdue
