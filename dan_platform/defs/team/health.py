"""Whether each of a team's services answers."""

import dagster as dg

from dan_platform.config.team import Team
from dan_platform.defs.instance import open_instance
from dan_platform.defs.servers import broker_address, require_celery
from dan_platform.domain.errors import DanError, StoppedError
from dan_platform.domain.reporting import Finding, counted, listed
from dan_platform.study.folder import Study

_SECONDS_TO_ANSWER = 3


def require_redis(team: Team) -> None:
    require_celery()

    import redis

    address = broker_address(str(team.redis), team.redis_password_env)
    try:
        with redis.Redis.from_url(address, socket_timeout=10, socket_connect_timeout=10) as client:
            client.ping()
        return
    except redis.AuthenticationError:
        reason = "it refused the password"
    except (redis.RedisError, ValueError):
        reason = "it does not answer"
    raise StoppedError(
        f"Redis at {team.redis} cannot be used ({reason})", "start it, or check team.redis and its password"
    )


def check_services(study: Study) -> dict[str, Finding]:
    require_celery()
    team = study.settings.team
    findings = {}
    try:
        with open_instance(study) as instance:
            findings["postgres"] = Finding(True, str(team.postgres))
            findings["daemon"] = _daemon(instance)
    except DanError as error:
        findings["postgres"] = Finding(False, str(error))
    try:
        require_redis(team)
        findings["redis"] = Finding(True, str(team.redis))
        findings["workers"] = _workers(team)
    except DanError as error:
        findings["redis"] = Finding(False, str(error))
    return findings


def _daemon(instance: dg.DagsterInstance) -> Finding:
    if not all(status.healthy for status in instance.get_daemon_statuses().values()):
        return Finding(False, "it has sent no recent heartbeat; start it with dan team daemon")
    waiting = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING]
    return Finding(True, f"{counted(instance.get_runs_count(dg.RunsFilter(statuses=waiting)), 'run')} waiting")


def _workers(team: Team) -> Finding:
    from celery import Celery

    with Celery(broker=broker_address(str(team.redis), team.redis_password_env)) as app:
        names = sorted(name for reply in app.control.ping(timeout=_SECONDS_TO_ANSWER) for name in reply)
    return Finding(bool(names), listed(names, 20) or "none answers; start one with dan team worker")
