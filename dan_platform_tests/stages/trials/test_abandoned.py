"""Only a run that held a lock and has lost it is ended."""

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from dan_platform.defs import liveness
from dan_platform.defs.instance import open_instance

pytestmark = pytest.mark.journey


def test_runs_that_dagster_launched(dan):
    study = dan.study
    with open_instance(study) as instance:
        adopted = create_run_for_test(instance, status=dg.DagsterRunStatus.STARTED)
        liveness.adopt(study, adopted.run_id)
        liveness.adopt(study, adopted.run_id)
        inherited = instance.get_run_by_id(adopted.run_id).tags
        rerun = create_run_for_test(instance, status=dg.DagsterRunStatus.STARTED, tags=inherited)

        def are_over():
            liveness.end_abandoned_runs(study, instance)
            return [instance.get_run_by_id(run.run_id).is_finished for run in (adopted, rerun)]

        assert are_over() == [False, False]
        liveness._until_exit.close()  # as the death of its process would
        assert are_over() == [True, False]
