"""A pool holds runs in several processes to one limit."""

import asyncio
import threading
import time
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.team import Pool
from dan_platform.defs.work import Work
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Engine, Pools
from dan_platform.engine.stopping import Stop
from dan_platform.llm.calls import Request
from dan_platform.stages.trials.running import run_due_trials
from dan_platform_tests.harness import REFUSAL, Reports
from dan_platform_tests.stages.steps import plan, statuses


def measure_both_at_once(dan, questions, pool):
    """File locks bind threads as they do processes, and each run has its own."""
    pools = {urlsplit(dan.endpoint.url).netloc: pool} if pool else {}
    dan.prepare(questions, targets={name: dan.target(name, concurrency=4) for name in ("v1", "v2")}, pools=pools)

    def run(version):
        work = Work(dan.study, Reports())
        run_due_trials(work.study, work.vault, Partition(version, today()), work.spending, work.reporter)

    plan(dan, "v1"), plan(dan, "v2")
    runs = [threading.Thread(target=run, args=[version]) for version in ("v1", "v2")]
    [each.start() for each in runs], [each.join() for each in runs]
    assert statuses(dan) == {"answered": 4 * questions}


def test_two_runs_share_the_slots_and_neither_starves(dan, endpoint, monkeypatch):
    in_flight, loads = [], []
    both_ready, run = threading.Barrier(2, timeout=120), Engine.run

    def run_together(*arguments, **options):
        both_ready.wait()
        return run(*arguments, **options)

    monkeypatch.setattr(Engine, "run", run_together)

    def respond(call):
        in_flight.append(call)
        loads.append(len(in_flight))
        time.sleep(0.1)
        in_flight.pop()
        return REFUSAL

    endpoint.respond = respond
    measure_both_at_once(dan, 15, {"concurrency": 3})
    assert max(loads) == 3
    assert sum(before.model != after.model for before, after in pairwise(endpoint.calls)) > 5


@pytest.mark.parametrize("pool", [{"requests_per_minute": 600}, {"tokens_per_minute": 60_000}], ids=min)
def test_two_runs_share_a_rate(tmp_path, pool):
    endpoint, request = Endpoint(model="openai/v1"), Request((), max_tokens=100)

    async def run():
        share = Pools(tmp_path, {"openai": Pool(**pool)}).share_of(endpoint, Stop())
        for _ in range(3):
            async with share.place_for(request):
                pass

    async def run_both():
        await asyncio.gather(run(), run())

    began = time.monotonic()
    asyncio.run(run_both())
    assert time.monotonic() - began > 0.09 * 6  # apart, each run would take half of that


def test_a_pool_that_limits_nothing_is_refused(dan):
    dan.configure({"v1": {"model": "anthropic/some-model"}}, pools={"antropic": {"concurrency": 3}})
    with pytest.raises(InputError, match=r"pool for antropic, which no model uses \(the providers are: anthropic\)"):
        _ = dan.study.settings
