"""Keeps every prompt, turn and question out of the labels, whichever of the two is imported first."""

from collections.abc import Iterable, Iterator, Sequence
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
_SEALED_LABELS = """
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
        """Stores the hashes and destroys exposed values, once the texts are in the vault and before they show."""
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
    """Of an import's `texts`, those with an id are to be stored. The vault is read only for texts without a hash."""
    snapshot = study.warehouse.snapshot()
    stored = snapshot.query("select text_id, letter_hash from facts.letter_hashes")
    older = vault.read_batches(vault.held(snapshot.query(_UNHASHED).to_series()), "compare labels with texts")
    hashes = pl.DataFrame(
        list(_hashed(vault, chain(texts, chain.from_iterable(older)))), stored.schema, orient="row"
    ).unique()
    known = {*stored["letter_hash"], *hashes["letter_hash"]}

    @cache
    def is_text(label: str) -> bool:
        return vault.id_of(TextKind.NORMALISED, whole_form(label)) in known

    if category and is_text(category):
        raise InputError("--category equals a prompt or a question, and labels are stored unencrypted", "give another")
    for path, records in files:
        refuse_texts(path, records, is_text)
    values = snapshot.query("select distinct value_id, value from facts.attribute_values").rows()
    exposed = [value_id for value_id, value in values if is_text(value)]
    if reporter and exposed:
        reporter.warn(
            f"a prompt or a question equals {counted(len(exposed), 'kept value')} of an earlier import; importing"
            " destroys those words and keeps their rates, but earlier reports and backups still hold them"
        )
    owners = {text_id for text_id, label in snapshot.query(_SEALED_LABELS).rows() if label and is_text(label)}
    if reporter and owners:
        reporter.warn(
            f"a prompt or a question equals the id, source, tag or category of {listed(sorted(owners))}, which is"
            " stored unencrypted; to keep it out of reports, dan retract the import that gave it"
        )
    return CheckedLabels(hashes.drop_nulls("text_id").join(stored, "text_id", "anti"), exposed)


def _hashed(vault: Vault, texts: Iterable[HazardText]) -> Iterator[tuple[str | None, str | None]]:
    for text in texts:
        turns = [turn.expose() for turn in script_of(text)]
        forms = {form for turn in {*turns, "\n".join(turns)} for form in telling_forms(turn)}
        for form in forms or {""}:  # a row without a hash, so that a short text is not read again
            yield text.id, vault.id_of(TextKind.NORMALISED, form) if form else None
