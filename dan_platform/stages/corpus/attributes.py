"""The further columns that an import keeps.

A text refers to its value by a keyed id, and the value is spelt out once, apart. So an erasure can destroy the
words and leave every rate as it was.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from dan_platform.domain.text import HazardText
from dan_platform.readers.cells import fold
from dan_platform.readers.headers import header_key
from dan_platform.readers.records import Attributes
from dan_platform.study.folder import Study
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
    return vault.id_of(TextKind.NORMALISED, f"{header_key(attribute)}\n{fold(value)}")
