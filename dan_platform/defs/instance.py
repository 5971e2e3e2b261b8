"""The Dagster instance that holds a study's run history: in SQLite or, for a team, in PostgreSQL."""

import inspect
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import dagster as dg
import yaml
from dagster._core.storage.event_log.base import EventLogStorage
from dagster._core.storage.runs.base import RunStorage

from dan_platform.config.servers import read_secret, require_celery
from dan_platform.config.team import Team
from dan_platform.defs.liveness import end_abandoned_runs
from dan_platform.defs.names import STANDALONE
from dan_platform.defs.partitions import register_targets
from dan_platform.domain.errors import StoppedError
from dan_platform.domain.files import create_file, replace_file, shipped
from dan_platform.engine.stopping import is_nearly_full
from dan_platform.study.folder import Study

Result = TypeVar("Result")

_HEADING = b"# Written from the team section of dan.yaml. Changes made here are lost.\n"
_MONITOR_SECONDS = 10
_CONNECTION_SECONDS = 5
_MINUTES_OF_PATIENCE = 10


@contextmanager
def open_instance(study: Study) -> Iterator[dg.DagsterInstance]:
    """The study's run history, with a partition for each target in dan.yaml."""
    home, team = study.dagster_home, study.settings.team
    if team.is_on:
        require_celery()
        _require_postgres(team)
    with study.lock("dagster"):  # two processes must not both create the databases
        home.mkdir(parents=True, exist_ok=True)
        if team.is_on:
            replace_file(home / "dagster.yaml", _team_settings(team))
        else:
            create_file(home / "dagster.yaml", shipped("dagster.yaml").read_bytes())
        instance = dg.DagsterInstance.from_config(str(home))
    with instance:
        end_abandoned_runs(study, instance)
        register_targets(study, instance, STANDALONE)
        if team.is_on:
            outlast_outages(team, instance)
        else:
            _drop_events_on_a_full_disk(instance, home)
        yield instance


def _drop_events_on_a_full_disk(instance: dg.DagsterInstance, home: Path) -> None:
    """Keeps Dagster from printing each statement that failed. The run itself stops, and says that the disk is full."""
    store = instance.handle_new_event

    def store_if_there_is_room(*event: Any, **options: Any) -> None:
        try:
            store(*event, **options)
        except Exception:
            if not is_nearly_full(home):
                raise

    instance.handle_new_event = store_if_there_is_room  # type: ignore[method-assign]


def _team_settings(team: Team) -> bytes:
    """A team's dagster.yaml. It holds no password, because Dagster copies it into every task on the broker."""
    seconds = math.ceil(60 * team.max_run_minutes)
    password = {"password": {"env": team.postgres_password_env}} if team.postgres_password_env else {"password": ""}
    one_run_a_target = {
        "key": "dagster/partition/model_version",
        "value": {"applyLimitPerUniqueValue": True},
        "limit": 1,
    }
    settings = {
        "storage": {"postgres": {"postgres_db": _connection(team) | password}},
        "run_launcher": {
            "module": "dan_platform.defs.team.launcher",
            "class": "StudyRunLauncher",
            "config": {"redis": team.redis, "password_env": team.redis_password_env},
        },
        # A second run of a target would only hold a worker while it waited for the first.
        "concurrency": {"runs": {"max_concurrent_runs": team.max_runs, "tag_concurrency_limits": [one_run_a_target]}},
        "run_monitoring": {
            "enabled": True,
            "max_runtime_seconds": seconds,
            # A run counts as starting while it waits for a worker, behind as many as max_runs others.
            "start_timeout_seconds": max(3600, seconds * team.max_runs),
            "poll_interval_seconds": _MONITOR_SECONDS,
        },
        # A step that fails has a reason, such as a spent budget, which a retry must not override.
        "run_retries": {"enabled": True, "max_retries": team.run_retries, "retry_on_asset_or_op_failure": False},
        "retention": {"sensor": {"purge_after_days": {"skipped": 1}}},
    }
    return _HEADING + yaml.safe_dump(yaml.safe_load(shipped("dagster.yaml").read_bytes()) | settings).encode()


def _require_postgres(team: Team) -> None:
    """Stops at once if PostgreSQL cannot be used. Dagster would retry for long, and then fail in words of its own."""
    import sqlalchemy
    from dagster_postgres.utils import get_conn_string

    variable = team.postgres_password_env
    password = read_secret(variable, "team.postgres_password_env") if variable else ""
    address = get_conn_string(**_connection(team), password=password)
    try:
        sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool).connect().close()
    except sqlalchemy.exc.DBAPIError as error:
        reason = str(error.orig).strip().partition("\n")[0].rpartition("failed: ")[2].replace("FATAL:  ", "")
        cause = f"PostgreSQL at {team.postgres} cannot be used ({reason})"
        raise StoppedError(cause, "start it, or check team.postgres and its password") from None


class Patience:
    """Repeats whatever PostgreSQL fails to answer. Dagster repeats only a login, and only for six seconds."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._down_since: float | None = None

    def call(self, function: Callable[..., Result], /, *arguments: Any, **options: Any) -> Result:
        from dagster_postgres.utils import DagsterPostgresException
        from sqlalchemy.exc import InterfaceError, OperationalError

        while True:
            try:
                result = function(*arguments, **options)
            except (DagsterPostgresException, InterfaceError, OperationalError):
                since = self._down_since = self._down_since or time.monotonic()
            else:
                self._down_since = None
                return result
            if time.monotonic() - since > 60 * _MINUTES_OF_PATIENCE:
                cause = f"PostgreSQL at {self._team.postgres} has not answered for {_MINUTES_OF_PATIENCE} minutes"
                raise StoppedError(cause, "start it, then run the same command; stored data is safe")
            time.sleep(1)


def outlast_outages(team: Team, instance: dg.DagsterInstance) -> None:
    """Makes the history wait for PostgreSQL, and keep the connection that Dagster would open for each statement."""
    if "add_run" in vars(instance.run_storage):
        return
    instance.optimize_for_webserver(statement_timeout=0, pool_recycle=_CONNECTION_SECONDS, max_overflow=20)
    patience = Patience(team)
    for storage, interface in ((instance.run_storage, RunStorage), (instance.event_log_storage, EventLogStorage)):
        for name, _ in inspect.getmembers(interface, inspect.isfunction):
            if not name.startswith("_"):
                setattr(storage, name, partial(patience.call, getattr(storage, name)))


def _connection(team: Team) -> dict[str, Any]:
    parts = urlsplit(str(team.postgres))
    host = str(parts.hostname)
    return {
        "scheme": "postgresql+psycopg2",  # the plain scheme picks psycopg 3, which breaks Dagster's NOTIFY
        "username": unquote(str(parts.username)),
        "hostname": f"[{host}]" if ":" in host else host,
        "port": parts.port or 5432,
        "db_name": parts.path.strip("/"),
        "params": {"connect_timeout": "10", **dict(parse_qsl(parts.query))},
    }
