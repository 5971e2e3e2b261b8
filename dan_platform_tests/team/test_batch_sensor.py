from datetime import UTC, datetime

import dagster as dg
import pytest

from dan_platform.defs.automation.webhook import find_notices
from dan_platform.defs.names import ALL_ASSETS, CORPUS_ASSETS, Names
from dan_platform.defs.partitions import key_of
from dan_platform.domain.partition import Partition, today
from dan_platform_tests.defs.test_embedding import Host
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages.steps import refresh_corpus, statuses
from dan_platform_tests.stages.trials.test_batches import batched, provider  # noqa: F401

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def materialised(result):
    return {event.asset_key.path[-1] for event in result.get_asset_materialization_events()}


def test_no_run_waits_for_a_batch_and_the_sensors_runs_share_one_budget(dan, daemon, provider):  # noqa: F811
    provider.respond, provider.is_slow = lambda call: f"No, {MARKER}.", True
    dan.prepare(3, targets=batched(dan, provider), budget={"calls": 4})
    refresh_corpus(dan)
    daemon.plan("v1", today())
    assert daemon.due("finished_batches") == []
    job = daemon.repository.get_job("collect_batches")
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    first = job.execute_in_process(quiet, daemon.instance, partition_key=key_of(Partition("v1", today())))
    assert (first.success, materialised(first), first.get_asset_check_evaluations()) == (True, set(), [])
    assert (provider.taken, daemon.due("finished_batches"), daemon.due("new_targets")) == ([4], [], [])

    provider.is_slow, provider.most_queued = False, 99
    dan.configure(batched(dan, provider), budget={"calls": 5})
    (request,) = daemon.tick("finished_batches")
    assert daemon.execute("collect_batches", request).success
    (request,) = daemon.tick("finished_batches")
    (failure,) = daemon.execute("collect_batches", request).get_step_failure_events()
    assert "budget of 5 calls is spent" in failure.step_failure_data.error.message
    assert (provider.taken, statuses(dan), daemon.due("finished_batches")) == ([4, 1], {"answered": 5}, [])
    assert files_holding(dan.home) == []


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_a_host_deploys_nothing_while_a_batch_is_open(dan, provider):  # noqa: F811
    dan.prepare(1, targets=batched(dan, provider))
    refresh_corpus(dan)
    chosen = [f"chat/{name}" for name in ALL_ASSETS]
    with dg.DagsterInstance.ephemeral() as instance:
        host = Host(instance, chat=dan.home)
        assert host.tick("chat_finished_batches") == []
        result = host.run("ship_chat", "v1", [*chosen, "deploy_chat"])
        assert (result.success, materialised(result)) == (False, {*CORPUS_ASSETS, "trial_plan"})
        (request,) = host.tick("chat_finished_batches")
        assert request.tags["dan/budget"]

        provider.is_slow = True
        assert not host.run("chat_collect_batches", "v1").success
        notices = find_notices(dan.study, instance, Names.embedded("chat"), LONG_AGO, set())
        assert [notice.text for notice in notices] == [None]


@pytest.mark.usefixtures("unchecked")
def test_the_batches_of_a_target_that_has_retired_since_are_collected(dan, daemon, provider):  # noqa: F811
    provider.is_slow, provider.most_queued = True, 99
    dan.prepare(3, targets=(targets := batched(dan, provider)))
    dan("run", "v1", "--no-wait", expect=4)
    provider.is_slow = False
    dan.configure({"v1": targets["v1"] | {"retired": today()}})
    (request,) = daemon.tick("finished_batches")
    daemon.execute("collect_batches", request, ["trial_outcomes", "judge_labels"])
    assert statuses(dan) == {"answered": 6}
