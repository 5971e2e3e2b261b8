"""How a team reaches PostgreSQL and Redis, with the passwords that dan.yaml names but never holds."""

import math
import os
import shlex
import sys
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import dagster as dg
import yaml

from dan_platform.config.team import Team
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.files import shipped


def read_secret(variable: str, setting: str) -> str:
    if not (value := os.environ.get(variable, "")):
        # A variable's name is upper-case by custom; anything else may be a password pasted by mistake.
        shown = variable if variable.isupper() else "the variable"
        raise InputError(f"{shown}, which {setting} names, is not set", "set it for this process")
    return value


TEAM_EXTRA = {"celery": "celery[redis]>=5.6", "redis": "celery[redis]>=5.6", "dagster_celery": "dagster-celery>=0.29"}
"""The modules of the `team` extra, each with the requirement that brings it."""


def require_celery() -> None:
    """The packages are named, and not the extra, because a registry does not have this one."""
    if not all(map(find_spec, TEAM_EXTRA)):
        wanted = [*dict.fromkeys(TEAM_EXTRA.values()), f"dagster=={version('dagster')}"]
        command = shlex.join(["uv", "pip", "install", "--python", sys.executable, *wanted])
        raise InputError("dan.yaml has a team section, and the team extra (Celery) is not installed", f"run {command}")


def broker_address(redis: str, password_env: str | None) -> str:
    parts = urlsplit(redis)
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:  # Celery would not check the certificate
        parts = parts._replace(query="&".join(filter(None, [parts.query, "ssl_cert_reqs=required"])))
    if password_env:
        password = quote(read_secret(password_env, "team.redis_password_env"), safe="")
        parts = parts._replace(netloc=f"{parts.username or ''}:{password}@{parts.netloc.rpartition('@')[2]}")
    return parts.geturl()


_HEADING = b"# Written from the team section of dan.yaml. Changes made here are lost.\n"
_MONITOR_SECONDS = 10
_CONNECTION_SECONDS = 5


def team_instance_file(team: Team) -> bytes:
    """It names the passwords' variables, because Dagster copies these settings into every task on the broker."""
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


def require_postgres(team: Team) -> None:
    """Dagster would retry for a long while, and then fail in words of its own."""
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


def reuse_connections(instance: dg.DagsterInstance) -> None:
    """Dagster logs in afresh for each statement. One that is kept only briefly is seldom cut by a server's restart."""
    instance.optimize_for_webserver(statement_timeout=0, pool_recycle=_CONNECTION_SECONDS, max_overflow=20)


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
