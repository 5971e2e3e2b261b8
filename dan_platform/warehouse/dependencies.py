"""What a query reads, as DuckDB's own parser sees it. Whatever cannot be told is taken to read everything."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from dan_platform.tables import facts, views
from dan_platform.warehouse.relations import literal, view_sql
from dan_platform.warehouse.session import Session

ALL_RELATIONS = (*(f"facts.{table}" for table in facts.ALL), *views.ALL)

# Listed here because asking duckdb_functions() costs more than most commands' queries. A test compares the two.
_CHANGING = frozenset(
    """
    age ago current_connection_id current_date current_localtime current_localtimestamp current_query
    current_query_id current_time current_timestamp current_transaction_id currval gen_random_uuid get_current_time
    get_current_timestamp localtime localtimestamp nextval now pg_conf_load_time pg_postmaster_start_time random
    today transaction_timestamp txid_current uuid uuidv4 uuidv7
    """.split()  # noqa: SIM905
)
_READ_ONLY_THEIR_ARGUMENTS = ("generate_series", "range", "unnest")


class Reads(NamedTuple):
    relations: tuple[str, ...] = ()
    is_repeatable: bool = True
    """The same files give the same answer: it reads neither the clock, nor chance, nor anything outside them."""

    @property
    def tables(self) -> list[str]:
        return [name.removeprefix("facts.") for name in self.relations if name not in views.ALL]


_UNKNOWN = Reads(ALL_RELATIONS, is_repeatable=False)
_CHANGES = Reads(is_repeatable=False)


def reads_of(sql: str, definition: Callable[[str], str] = view_sql) -> Reads:
    """All that it reads, directly or through views."""
    named = _named_in(sql)
    beneath = with_all_beneath(named.relations, definition)
    return Reads(beneath.relations, named.is_repeatable and beneath.is_repeatable)


def with_all_beneath(names: Iterable[str], definition: Callable[[str], str] = view_sql) -> Reads:
    """These relations, each after all that it reads."""
    found: dict[str, bool] = {}

    def visit(name: str) -> None:
        if name not in found:
            named = _named_in(definition(name)) if name in views.ALL else Reads()
            if named.relations == ALL_RELATIONS:
                raise ValueError(f"the view {name} is not one select over the study's tables and views")
            for other in named.relations:
                visit(other)
            found[name] = named.is_repeatable

    for name in names:
        visit(name)
    return Reads(tuple(found), all(found.values()))


@lru_cache(maxsize=1000)
def _named_in(sql: str) -> Reads:
    session = Session.borrow()  # the query is about to need one, and a second connection costs more than the parsing
    ((tree,),) = session.db.execute(f"select json_serialize_sql({literal(sql)}, skip_empty := true)").fetchall()
    session.give_back()
    parsed = json.loads(tree)
    parts = [_UNKNOWN] if parsed["error"] else list(_walk(parsed, frozenset()))
    if _UNKNOWN in parts:
        return _UNKNOWN
    return Reads(tuple(dict.fromkeys(name for part in parts for name in part.relations)), _CHANGES not in parts)


def _walk(node: Any, ctes: frozenset[str]) -> Iterator[Reads]:
    if isinstance(node, dict):
        steps = {step["key"].lower(): step["value"] for step in node.get("cte_map", {}).get("map", [])}
        ctes = ctes.union(name for name in steps if name not in views.ALL)
        for name, step in steps.items():
            yield from _walk(step, ctes)
            ctes |= {name}  # a step hides a view of its name only from what follows it
        if found := _read_by(node, ctes):
            yield found
        node = [child for key, child in node.items() if key != "cte_map"]
    for child in node:
        if isinstance(child, dict | list):
            yield from _walk(child, ctes)


def _read_by(node: dict[str, Any], ctes: frozenset[str]) -> Reads | None:
    match node:
        case {"type": "BASE_TABLE"}:
            name = ".".join(filter(None, map(node.get, ("catalog_name", "schema_name", "table_name")))).lower()
            return None if name in ctes else Reads((name,)) if name in ALL_RELATIONS else _UNKNOWN
        case {"type": "TABLE_FUNCTION"} if node["function"]["function_name"] not in _READ_ONLY_THEIR_ARGUMENTS:
            return _UNKNOWN
        case {"type": "SHOW_REF"}:
            return _UNKNOWN
        case {"function_name": name} | {"column_names": [name]} if name.lower() in _CHANGING:
            return _CHANGES
        case {"sample_size": _}:
            return _CHANGES
    return None
