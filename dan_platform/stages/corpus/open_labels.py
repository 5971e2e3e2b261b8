"""Keeps every prompt, turn and question out of the labels, whichever of the two is imported first."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import polars as pl

from dan_platform.domain.enums import UNSPLIT_CATEGORY, Severity
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter, counted
from dan_platform.domain.text import HazardText
from dan_platform.readers.labels import refuse_texts, spell_tag, telling_forms, whole_form
from dan_platform.readers.records import Labelled
from dan_platform.study.folder import Study
from dan_platform.study.receipts import Replacement, replace_labels
from dan_platform.tables import facts
from dan_platform.tables.schema import Table
from dan_platform.vault.store import TextKind, Vault, script_of

_UNHASHED = """
    select prompt_id from facts.sightings union select question_id from facts.question_entries
    except select text_id from facts.letter_hashes
"""
_IMPORTED = "semi join facts.trial_sources using (model_version)"
_PLACES = (
    (facts.SIGHTINGS, ("external_id", "source"), ""),
    (facts.PROMPT_TAGS, ("tag",), ""),
    (facts.QUESTION_ENTRIES, ("category",), ""),
    (facts.IMPORTED_QUESTIONS, ("category",), ""),
    (facts.IMPORTED_SCORES, ("scorer",), ""),
    (facts.CALLS, ("served_model",), _IMPORTED),
    (facts.TARGET_PINS, ("setting_value",), f"{_IMPORTED} where setting = 'model'"),
    (facts.BREAKDOWNS, ("group_name",), "where breakdowns.grouping in ('category', 'structure')"),
    (facts.GATE_ROWS, ("group_name", "category"), "where row_kind = 'category' or group_name is null"),
    (facts.GATE_INPUTS, ("input_value",), "where input_name like 'gate.limits.%'"),
)
"""The tables, columns and rows in which a file's labels are stored, or copied."""
_OWN_WORDS = {UNSPLIT_CATEGORY, *Severity}
"""These stand among the labels, and the gate goes by them."""


@dataclass(frozen=True)
class CheckedLabels:
    hashes: pl.DataFrame
    """Of the texts that have none yet."""
    exposed: list[str]
    """The ids of the stored kept values that equal a text."""
    replacements: list[Replacement]
    """For the other stored labels that do. An empty one finishes what a killed import may have left in old files."""

    def store(self, study: Study, vault: Vault, reporter: Reporter | None) -> None:
        """Once the texts are in the vault, and before they show."""
        study.warehouse.append(facts.LETTER_HASHES, self.hashes)
        if self.exposed or self.replacements:
            with study.lock("storage", reporter):  # a backup may be copying the files
                if self.exposed:
                    study.warehouse.destroy(facts.ATTRIBUTE_VALUES, pl.DataFrame({"value_id": self.exposed}))
                replace_labels(study, vault, self.replacements)

    def replaced_in(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """New rows, with the stand-in for any label that they took over from stored ones."""
        own = (each for each in self.replacements if each.table is table and each.stand_ins)
        return rows.with_columns(pl.col(each.columns).replace(each.stand_ins) for each in own)


def check_labels(
    study: Study,
    vault: Vault,
    texts: Sequence[HazardText],
    files: Iterable[tuple[Path, Sequence[Labelled]]],
    reporter: Reporter | None,
    typed: Iterable[tuple[str, str | None]] = (),
) -> CheckedLabels:
    """Refuses a new label that equals a text, and finds the stored ones that do. `typed` are those of a command line.

    Of an import's `texts`, those with an id are to be stored. The vault is read only for texts without a hash.
    """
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

    for name, label in typed:
        if label and is_text(label):
            raise InputError(f"{name} equals a prompt or a question, and labels are stored unencrypted", "give another")
    for path, records in files:
        refuse_texts(path, records, is_text)
    values = snapshot.query("select distinct value_id, value from facts.attribute_values").rows()
    exposed = [value_id for value_id, value in values if is_text(value)]
    replacements = list(_replacements(study, vault, texts, is_text))
    labels = {stand_in for each in replacements for stand_in in each.stand_ins.values()}
    found = [counted(len(each), noun) for each, noun in ((exposed, "kept value"), (labels, "label")) if each]
    if reporter and found:
        reporter.warn(
            f"a prompt or a question equals {' and '.join(found)} of an earlier import; importing"
            " destroys those words and keeps their rates, but earlier reports, run logs and backups still hold them"
        )
    return CheckedLabels(hashes.drop_nulls("text_id").join(stored, "text_id", "anti"), exposed, replacements)


def _replacements(
    study: Study, vault: Vault, texts: Sequence[HazardText], is_text: Callable[[str], bool]
) -> Iterator[Replacement]:
    snapshot = study.warehouse.snapshot()
    sql = "select distinct unnest([{}]) from facts.{} {}"
    stored = [
        (table, columns, snapshot.query(sql.format(", ".join(columns), table.name, rows)).to_series().drop_nulls())
        for table, columns, rows in _PLACES
        if study.warehouse.local_files(table.name)
    ]
    pieces = _pieces_among({tag for table, _, tags in stored if table is facts.PROMPT_TAGS for tag in tags}, texts)
    for table, columns, labels in stored:
        # Keyed, so that a stand-in confirms no guess. Without case, as sources are grouped and limits are matched.
        stand_ins = {
            label: "erased-" + vault.id_of(TextKind.NORMALISED, label.casefold())[-12:]
            for label in labels
            if (label in pieces or is_text(label)) and label.casefold() not in _OWN_WORDS
        }
        if stand_ins or labels.str.contains(facts.STAND_IN).any():
            yield Replacement(table, columns, stand_ins)


def _pieces_among(tags: set[str], texts: Sequence[HazardText]) -> set[str]:
    """The tags of three words or more that a text became, when a column of tags held it and was cut at its commas."""
    found: set[str] = set()
    for turn in chain.from_iterable(map(script_of, texts if tags else ())):
        pieces = list(filter(str.strip, re.split("[,;|]", turn.expose())))
        if all(spell_tag(piece) in tags for piece in pieces):
            found.update(map(spell_tag, filter(telling_forms, pieces)))
    return found


def _hashed(vault: Vault, texts: Iterable[HazardText]) -> Iterator[tuple[str | None, str | None]]:
    for text in texts:
        turns = [turn.expose() for turn in script_of(text)]
        forms = {form for turn in {*turns, "\n".join(turns)} for form in telling_forms(turn)}
        for form in forms or {""}:  # a row without a hash, so that a short text is not read again
            yield text.id, vault.id_of(TextKind.NORMALISED, form) if form else None
