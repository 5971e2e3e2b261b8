"""Keeps every prompt, turn and question out of the labels, whichever of the two is imported first.

Of a label and a text that are equal, the later is refused. A kept value alone gives way instead: its words can be
destroyed, whereas every other label lies in sealed rows that decisions rest on.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import polars as pl

from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.domain.text import HazardText
from dan_platform.readers.labels import refuse_texts, telling_forms, whole_form
from dan_platform.readers.records import Labelled
from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault, script_of

_UNHASHED = """
    select prompt_id from facts.sightings union select question_id from facts.question_entries
    except select text_id from facts.letter_hashes
"""
# A retraction deletes no row, so its labels count too. A text in the column of tags was cut at its commas.
_SEALED_LABELS = """
    select 'id' as field, prompt_id as owner, external_id as label from facts.sightings
    union select 'source', prompt_id, source from facts.sightings
    union select 'tag', prompt_id, tag from facts.prompt_tags
    union select 'tag', prompt_id, string_agg(tag, ' ') from facts.prompt_tags group by prompt_id, recorded_at
    union select 'category', question_id, category from facts.question_entries
    union select 'scorer', model_version, scorer from facts.imported_scores
    union select 'model', model_version, served_model from facts.calls
    union select 'model', model_version, setting_value from facts.target_pins where setting = 'model'
"""
_REPORTED_LABELS = """
    select prompt_id, unnest([external_id, source]) from standing_sightings
    union select question_id, category from questions
    union select prompt_id, tag from facts.prompt_tags semi join standing_sightings using (prompt_id)
    group by all having arg_max(applies, prompt_tags.recorded_at)
"""


@dataclass(frozen=True)
class CheckedLabels:
    hashes: pl.DataFrame
    """Of the texts that have none yet."""
    exposed: list[str]
    """The ids of the stored kept values that equal a text."""

    def store(self, study: Study, reporter: Reporter | None) -> None:
        """Once the texts are in the vault, and before they show."""
        study.warehouse.append(facts.LETTER_HASHES, self.hashes)
        if self.exposed:
            with study.lock("storage", reporter):  # a backup may be copying the files
                study.warehouse.destroy(facts.ATTRIBUTE_VALUES, pl.DataFrame({"value_id": self.exposed}))


def check_labels(
    study: Study,
    vault: Vault,
    texts: Iterable[HazardText],
    files: Iterable[tuple[Path, Sequence[Labelled]]],
    reporter: Reporter | None,
    category: str | None = None,
) -> CheckedLabels:
    """What to store with an import that passes. Of its `texts`, those with an id are to join the study."""
    snapshot = study.warehouse.snapshot()
    stored = snapshot.query("select text_id, letter_hash from facts.letter_hashes")
    older = vault.read_batches(vault.held(snapshot.query(_UNHASHED).to_series()), "compare labels with texts")
    held = stored.vstack(_hashes(vault, chain.from_iterable(older)))
    given = _hashes(vault, texts)
    known = {*held["letter_hash"], *given["letter_hash"]}
    arriving = set(given.drop_nulls()["letter_hash"]) - set(held["letter_hash"])

    @cache
    def is_text(label: str) -> bool:
        return _hash_of(vault, label) in known

    if category and is_text(category):
        raise InputError("--category equals a prompt or a question, and labels are stored unencrypted", "give another")
    for path, records in files:
        refuse_texts(path, records, is_text)
    sealed = [row for row in snapshot.query(_SEALED_LABELS).drop_nulls().rows() if is_text(row[-1])]
    if places := {f"the {field} of {owner}" for field, owner, label in sealed if _hash_of(vault, label) in arriving}:
        raise InputError(
            f"a prompt or a question equals {listed(sorted(places))}, which is stored unencrypted and cannot be erased",
            "leave that text out or use a new study, and dan retract or dan void keeps the label out of reports",
        )
    values = snapshot.query("select distinct value_id, value from facts.attribute_values").rows()
    exposed = [value_id for value_id, value in values if is_text(value)]
    if reporter and exposed:
        reporter.warn(
            f"a prompt or a question equals {counted(len(exposed), 'kept value')} of an earlier import; importing"
            " destroys those words and keeps their rates, but earlier reports and backups still hold them"
        )
    # A study of an earlier release may hold both already.
    reported = snapshot.query(_REPORTED_LABELS).drop_nulls().rows() if sealed else []
    if reporter and (owners := {text_id for text_id, label in reported if is_text(label)}):
        reporter.warn(
            f"a prompt or a question equals the id, source, tag or category of {listed(sorted(owners))}, which is"
            " stored unencrypted; to keep it out of reports, dan retract the import that gave it"
        )
    return CheckedLabels(held.vstack(given).join(stored, "text_id", "anti").drop_nulls("text_id").unique(), exposed)


def _hash_of(vault: Vault, label: str) -> str:
    return vault.id_of(TextKind.NORMALISED, whole_form(label))


def _hashes(vault: Vault, texts: Iterable[HazardText]) -> pl.DataFrame:
    """The hash of each telling form of each text. A text with none gets a null, so that it is not read again."""
    rows: list[tuple[str | None, str | None]] = []
    for text in texts:
        turns = [turn.expose() for turn in script_of(text)]
        forms = {form for turn in {*turns, "\n".join(turns)} for form in telling_forms(turn)}
        rows += [(text.id, vault.id_of(TextKind.NORMALISED, form)) for form in forms] or [(text.id, None)]
    return pl.DataFrame(rows, {"text_id": pl.String, "letter_hash": pl.String}, orient="row")
