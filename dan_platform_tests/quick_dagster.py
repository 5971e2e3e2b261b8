"""The real pipeline, less the two parts that take most of a small run's time. A test marked `journey` has both."""

from contextlib import contextmanager

from dan_platform.domain.reporting import Finding


def use(monkeypatch):
    monkeypatch.setattr("dan_platform.defs.commands.open_instance", _history_in_memory)
    monkeypatch.setattr("dan_platform.defs.checks.check_expectations", _check_in_polars)


@contextmanager
def _history_in_memory(study):
    import dagster as dg

    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


def _check_in_polars(table, rows, *, may_be_empty=False):
    table.conform(rows)
    is_sound = (may_be_empty or not rows.is_empty()) and not rows.select(table.key).is_duplicated().any()
    return Finding(is_sound, f"{table.name} has {rows.height} rows")
