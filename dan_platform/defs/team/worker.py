"""The Celery application that a worker loads. DAN_HOME names the study."""

import logging
from typing import Any

import dagster as dg
from celery import Task, signals
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_execute_job_task

from dan_platform.defs.abandoned import adopt
from dan_platform.defs.servers import broker_address
from dan_platform.study.folder import Study, find_home
from dan_platform.vault.boundary import contain

WORKER_TAG = "dan/worker"

_team = Study(find_home()).settings.team
_address = broker_address(str(_team.redis), _team.redis_password_env)

app = make_app({"broker": _address, "backend": _address})  # type: ignore[no-untyped-call]
app.conf.update(
    worker_disable_prefetch=True,  # a busy worker would keep the next run from an idle one
    worker_max_tasks_per_child=1,  # a run's lock lasts as long as its process
    worker_proc_alive_timeout=60,
    broker_connection_max_retries=None,
)
create_execute_job_task(app)


def _claim_run(task: Task, kwargs: dict[str, Any], **_: object) -> None:
    """Before Dagster loads the run, so that a death at any later point is noticed."""
    try:
        study = Study(find_home())
        with dg.DagsterInstance.get() as instance:
            if run := instance.get_run_by_id(kwargs["execute_job_args_packed"]["pipeline_run_id"]):
                adopt(study, instance, run)
                instance.add_run_tags(run.run_id, {WORKER_TAG: task.request.hostname})
        return
    except (KeyboardInterrupt, SystemExit, dg.DagsterExecutionInterruptedError):
        raise
    except BaseException as error:  # a panic in Polars or Delta Lake is no Exception
        safe = contain(error, find_home())
    raise safe


def _log_celery_alone(**_: object) -> None:
    """Celery would print what every library logs, and a library's log may quote a prompt."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s - celery - %(levelname)s - %(message)s"))
    logging.getLogger().handlers = [logging.NullHandler()]
    logging.getLogger("celery").handlers = [handler]
    logging.getLogger("celery").setLevel(logging.INFO)


signals.task_prerun.connect(_claim_run)
signals.setup_logging.connect(_log_celery_alone)
