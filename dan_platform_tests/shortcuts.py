"""The real pipeline on real files, less the fixed costs that are most of a tiny study's time.

A test marked `journey` takes none of these, and one marked `storage` only those of Dagster.
"""

import re
from contextlib import nullcontext, suppress
from functools import cache, cached_property, partial
from itertools import count
from pathlib import Path

import duckdb

from dan_platform.tables import views
from dan_platform.tables.delta import DeltaStore
from dan_platform.warehouse import Snapshot
from dan_platform.warehouse.relations import SMALL_DATABASE, named_in


def in_dagster(monkeypatch):
    monkeypatch.setattr("dan_platform.defs.commands.open_instance", lambda study: nullcontext(_forgetful_instance()))
    monkeypatch.setattr("dan_platform.defs.jobs.data_checks", _all_but_the_expectations)


def in_storage(monkeypatch):
    shared = _Shared()
    monkeypatch.setattr("dan_platform.warehouse.store.Snapshot", partial(_SharedSnapshot, shared))
    monkeypatch.setattr("dan_platform.warehouse.store.Warehouse._scratch", property(lambda _: shared.database))
    monkeypatch.setattr("dan_platform.warehouse.store.DeltaStore", cache(DeltaStore))
    monkeypatch.setattr("dan_platform.study.folder.Publisher.publish", lambda *_, **__: None)


@cache
def _forgetful_instance():
    """It knows its runs, and keeps none of their events."""
    import dagster as dg

    instance = dg.DagsterInstance.ephemeral()
    instance.event_log_storage.store_event = lambda event: None
    instance.event_log_storage.get_asset_records = lambda keys=None: []
    instance.fetch_materializations = instance.fetch_observations = lambda *_, **__: dg.EventRecordsResult(
        [], "", False
    )
    return instance


def _all_but_the_expectations(names, partitions):
    from dan_platform.defs.checks import data_checks

    return [check for check in data_checks(names, partitions) if check.check_key.name != "expectations"]


class _Shared:
    def __init__(self):
        self.numbers, self.tables, self.answers = count(), {}, {}

    @cached_property
    def database(self):
        return duckdb.connect(config=SMALL_DATABASE)


class _SharedSnapshot(Snapshot):
    """A view or a query is worked out once for each state of the files beneath it."""

    def __init__(self, shared, *arguments):
        super().__init__(*arguments)
        self._shared, self._relations = shared, {}

    def query(self, sql, parameters=()):
        state, answers = self._state_of(sql), self._shared.answers
        if state is None or (key := (state, repr(parameters))) not in answers:
            answer = super().query(sql, parameters)
            return answer if state is None else answers.setdefault(key, answer).clone()
        return answers[key].clone()

    def ask(self, sql):
        """A plain query reads the shared tables. Any other statement, and a faulty one, goes the real way."""
        if re.match(r"\s*(select|from|with) ", sql) and named_in(sql):
            with self._one_query_at_a_time, suppress(duckdb.Error):
                self._define(named_in(sql))
                result = self._db.execute(sql)
                return [column[0] for column in result.description], result.fetchall()
        return super().ask(sql)

    @cached_property
    def _db(self):
        own = f"snapshot_{next(self._shared.numbers)}"
        opening = f"set TimeZone = 'UTC'; attach ':memory:' as {own}; use {own}; create schema facts"
        return self._shared.database.cursor().execute(opening)

    def unload(self):
        """Its tables are shared, and stay."""

    def _relation(self, name):
        if name not in self._relations:
            is_view = name in views.ALL
            sql = self._view_sql(name) if is_view else self._table_sql(name)
            files = [] if is_view else self._fixed_files(name.removeprefix("facts."))
            state = None if name in self._unloaded else self._state_of(sql)
            self._relations[name] = sql, state and hash((state, *(Path(file).stat().st_mtime_ns for file in files)))
        return self._relations[name]

    def _state_of(self, sql):
        states = [self._relation(name)[1] for name in named_in(sql)]
        return None if "now()" in sql or None in states else hash((sql, *states))

    def _define(self, names):
        tables = self._shared.tables
        for name in names:
            if name in self._defined:
                continue
            sql, state = self._relation(name)
            if state not in tables:
                self._define(named_in(sql))
                if state is not None:
                    self._db.execute(f"create table {(table := f'memory.t{next(self._shared.numbers)}')} as {sql}")
                    tables[state] = f"from {table}"
            self._db.execute(f"create view {name} as {tables.get(state, sql)}")
            self._defined.add(name)
