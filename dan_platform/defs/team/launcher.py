"""Hands runs to Celery workers through Redis."""

from collections.abc import Mapping
from typing import Any, Self

import dagster as dg
from dagster._core.launcher import LaunchRunContext
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_QUEUE_TAG, DAGSTER_CELERY_TASK_ID_TAG

from dan_platform.config.servers import broker_address
from dan_platform.config.team import Team
from dan_platform.defs.liveness import QUEUE, file_of_run, wait_for_exit
from dan_platform.defs.names import Job
from dan_platform.defs.team.identity import announce, queue_of
from dan_platform.study.folder import Study, find_home

_SECONDS_TO_STORE_REPLIES = 30


class StudyRunLauncher(CeleryRunLauncher):
    _team: Team
    """Not from dan.yaml, so that a run can be stopped while that has a mistake."""

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        return {"redis": str, "password_env": dg.Noneable(str)}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Mapping[str, Any]) -> Self:
        address = broker_address(**config_value)
        launcher = cls(QUEUE, broker=address, backend=address, inst_data=inst_data)
        launcher._team = Team.model_construct(
            redis=config_value["redis"], redis_password_env=config_value["password_env"]
        )
        return launcher

    def launch_run(self, context: LaunchRunContext) -> None:
        run, study = context.dagster_run, Study(find_home())
        folder = announce(study).folder
        file_of_run(study.home, run.run_id).touch()  # a worker that sees this has the daemon's own folder
        if run.job_name == Job.IMPORT:  # dropped files lie in no bucket
            run = run.with_tags({**run.tags, DAGSTER_CELERY_QUEUE_TAG: queue_of(folder)})
        super().launch_run(context._replace(dagster_run=run))

    @property
    def supports_check_run_worker_health(self) -> bool:
        """Celery calls a killed worker's task started for ever, so the run's heartbeat is asked instead."""
        return False

    def terminate(self, run_id: str) -> bool:
        """Returns once the run's process is gone, so that its last words cannot overrule the reason for the stop."""
        run = self._instance.get_run_by_id(run_id)
        if run is None or (task_id := self._task_of(run)) is None:
            return False
        is_by_hand = not run.is_finished and run.status is not dg.DagsterRunStatus.CANCELING
        if is_by_hand:  # the daemon has said so already when it stops a run for its time
            self._instance.report_run_canceling(run)
        task = self.celery.AsyncResult(task_id)
        task.revoke(terminate=True)
        if not wait_for_exit(self._team, run_id, _SECONDS_TO_STORE_REPLIES):
            task.revoke(terminate=True, signal="SIGKILL")
        if is_by_hand:
            self._instance.report_run_canceled(run)
        return True

    def _task_of(self, run: dg.DagsterRun) -> str | None:
        """The id of the run's own task. Until Redis has taken that, a retry bears the tag of its parent's."""
        parent = self._instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
        task_id = run.tags.get(DAGSTER_CELERY_TASK_ID_TAG)
        return None if parent and parent.tags.get(DAGSTER_CELERY_TASK_ID_TAG) == task_id else task_id
