"""The Celery application that a worker loads. DAN_HOME names the study."""

import gc
import logging
import os
import signal
from typing import Any

import dagster as dg
from celery import Task, signals
from dagster._cli.api import _execute_run_command_body
from dagster._core.events import JobFailureData, RunFailureReason
from dagster_celery.config import TASK_EXECUTE_JOB_NAME
from dagster_celery.make_app import make_app

from dan_platform.config.servers import broker_address
from dan_platform.defs.instance import Patience, outlast_outages
from dan_platform.defs.liveness import beating
from dan_platform.defs.team.identity import require_the_daemons_study
from dan_platform.domain.errors import DanError, StoppedError
from dan_platform.domain.leases import lost_lease
from dan_platform.study.folder import Study, find_home
from dan_platform.tables.locations import work_for_the_original
from dan_platform.vault.boundary import contain

WORKER_TAG = "dan/worker"

gc.set_threshold(100_000)  # as in the dan command: a run would spend seconds on walking the libraries' objects

_team = Study(find_home()).settings.team
_address = broker_address(str(_team.redis), _team.redis_password_env)

app = make_app({"broker": _address, "backend": _address})  # type: ignore[no-untyped-call]
app.conf.update(
    worker_disable_prefetch=True,  # a busy worker would keep the next run from an idle one
    worker_max_tasks_per_child=1,  # so that no run inherits another's memory or modules
    worker_proc_alive_timeout=60,
    broker_connection_max_retries=None,
)


def _take_run(task: Task, execute_job_args_packed: dict[str, Any]) -> None:
    try:
        # Before PostgreSQL is asked anything, so that the run lives through an outage and a death is noticed.
        with beating(_team, run_id := execute_job_args_packed["pipeline_run_id"]):
            return _execute(run_id, task.request.hostname)
    except (KeyboardInterrupt, SystemExit, dg.DagsterExecutionInterruptedError):
        raise
    except BaseException as error:  # a panic in Polars or Delta Lake is no Exception
        safe = contain(error, find_home())
    raise safe


def _execute(run_id: str, worker: str) -> None:
    with Patience(_team).call(dg.DagsterInstance.get) as instance:
        outlast_outages(_team, instance)
        if (run := instance.get_run_by_id(run_id)) is None or run.is_finished or lost_lease():
            return
        instance.add_run_tags(run_id, {WORKER_TAG: worker})
        try:
            require_the_daemons_study(find_home(), _team, run_id)
        except DanError as error:
            if not isinstance(error, StoppedError):  # which is a fault of Redis, and passes
                os.kill(os.getppid(), signal.SIGTERM)  # or it would take the retries too, and every other run
            _give_up(instance, run, f"{worker} refused this run, as {error}")
            return
        work_for_the_original(find_home())
        # As in dagster-celery's own task, which cannot be given an instance that waits for PostgreSQL.
        _execute_run_command_body(run_id, instance, lambda _: None, set_exit_code_on_failure=False)
        if loss := lost_lease():
            _give_up(instance, run, f"{worker} stopped, as {loss.cause}")


def _give_up(instance: dg.DagsterInstance, run: dg.DagsterRun, why: str) -> None:
    """The fault is the worker's and not a step's, so the daemon retries the run unless it has done so."""
    logging.getLogger("celery").error(why)
    instance.report_run_failed(run, why, JobFailureData(None, RunFailureReason.UNEXPECTED_TERMINATION))


def _log_celery_alone(**_: object) -> None:
    """Keeps Celery from printing what other libraries log, which may quote a prompt."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s - celery - %(levelname)s - %(message)s"))
    logging.getLogger().handlers = [logging.NullHandler()]
    logging.getLogger("celery").handlers = [handler]
    logging.getLogger("celery").setLevel(logging.INFO)


app.task(_take_run, name=TASK_EXECUTE_JOB_NAME, bind=True, ignore_result=True)
signals.setup_logging.connect(_log_celery_alone)
