"""How a team reaches Redis, and the passwords that dan.yaml names but never holds."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote, urlsplit

from dan_platform.config.team import Team
from dan_platform.domain.errors import InputError, StoppedError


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


@contextmanager
def redis_of(team: Team) -> Iterator[Any]:
    """A client whose faults are told in plain words."""
    require_celery()

    import redis

    try:
        yield _client(broker_address(str(team.redis), team.redis_password_env))
        return
    except redis.AuthenticationError:
        reason = "it refused the password"
    except redis.ResponseError as error:
        reason = f"it answered: {error}"
    except (redis.RedisError, ValueError):
        reason = "it does not answer"
    cause = f"Redis at {team.redis} cannot be used ({reason})"
    raise StoppedError(cause, "start it, or check team.redis and its password")


def require_redis(team: Team) -> None:
    with redis_of(team) as client:
        client.ping()


@cache
def _client(address: str) -> Any:
    import redis

    return redis.Redis.from_url(address, socket_timeout=10, socket_connect_timeout=10)
