"""The one file that reaches into Dagster's private parts. test_internals.py shows when an upgrade moves them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition as AssetJob
from dagster._serdes import ConfigurableClassData, unpack_value

if TYPE_CHECKING:
    from sqlalchemy import Engine

__all__ = ["AssetJob", "ConfigurableClassData", "kept_databases", "run_id_of_task"]

_CONNECTING = ("event_log.sqlite.sqlite_event_log", "runs.sqlite.sqlite_run_storage")
_engines: ContextVar[dict[str, "Engine"] | None] = ContextVar("engines", default=None)


def run_id_of_task(arguments: dict[str, Any]) -> str:
    """The run that a Celery task was sent for."""
    from dagster._grpc.types import ExecuteRunArgs

    return unpack_value(arguments["execute_job_args_packed"], ExecuteRunArgs).run_id


@contextmanager
def kept_databases() -> Iterator[None]:
    """Keeps Dagster's SQLite databases open, for this thread and this long.

    Left alone, it opens one and compiles its SQL afresh for each event, and reads all of its migration scripts again
    for each database. That is a fifth of a small run, and it has no setting for either.
    """
    _install()
    engines: dict[str, Engine] = {}
    token = _engines.set(engines)
    try:
        yield
    finally:
        _engines.reset(token)
        with ExitStack() as closing:
            for engine in engines.values():
                closing.callback(engine.pool.dispose)


@cache
def _install() -> None:
    """Where a later Dagster no longer uses these names, setting them changes nothing, and runs are only slower."""
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    for module in _CONNECTING:
        vars(import_module(f"dagster._core.storage.{module}"))["create_engine"] = _engine
    read, scripts = ScriptDirectory.from_config, dict[object, ScriptDirectory]()

    def read_once(config: Config) -> ScriptDirectory:
        if _engines.get() is None:
            return read(config)
        if (location := config.get_main_option("script_location")) not in scripts:
            scripts[location] = read(config)
        return scripts[location]

    ScriptDirectory.from_config = staticmethod(read_once)  # type: ignore[method-assign]


def _engine(url: str, **options: Any) -> "Engine":
    import sqlalchemy

    if (engines := _engines.get()) is None:
        return sqlalchemy.create_engine(url, **options)
    if url not in engines:
        engine = engines[url] = sqlalchemy.create_engine(url, connect_args=options.get("connect_args", {}))
        vars(engine)["dispose"] = lambda: None  # Dagster calls it after each statement
        # With a write-ahead log, a power cut can then cost the last events, but never the database.
        sqlalchemy.event.listen(engine, "connect", lambda db, _: db.execute("pragma synchronous = normal"))
    return engines[url]
