"""Whether each of a team's services answers."""

import dagster as dg

from dan_platform.config.servers import broker_address, require_celery, require_redis
from dan_platform.config.team import Team
from dan_platform.defs.instance import open_instance
from dan_platform.defs.team.identity import announced, queue_of
from dan_platform.domain.errors import DanError
from dan_platform.domain.reporting import Finding, counted, listed
from dan_platform.study.folder import Study

_SECONDS_TO_ANSWER = 3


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
        findings["workers"] = _workers(team, has_drop_folder=study.settings.automation.drop_folder)
    except DanError as error:
        findings["redis"] = Finding(False, str(error))
    return findings


def _daemon(instance: dg.DagsterInstance) -> Finding:
    if not all(status.healthy for status in instance.get_daemon_statuses().values()):
        return Finding(False, "it has sent no recent heartbeat; start it with dan team daemon")
    waiting = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING]
    return Finding(True, f"{counted(instance.get_runs_count(dg.RunsFilter(statuses=waiting)), 'run')} waiting")


def _workers(team: Team, *, has_drop_folder: bool) -> Finding:
    from celery import Celery

    with Celery(broker=broker_address(str(team.redis), team.redis_password_env)) as app:
        queues = app.control.inspect(timeout=_SECONDS_TO_ANSWER).active_queues() or {}
    if not queues:
        return Finding(False, "none answers; start one with dan team worker")
    served, daemon = {queue["name"] for own in queues.values() for queue in own}, announced(team)
    if has_drop_folder and daemon and queue_of(daemon.folder) not in served:
        return Finding(False, "none has the daemon's drop folder; start one in the daemon's study folder")
    return Finding(True, listed(sorted(queues), 20))
