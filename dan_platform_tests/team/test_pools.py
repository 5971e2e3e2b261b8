"""A pool holds runs in several processes to one limit."""

import asyncio
import threading
import time
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.servers import redis_of
from dan_platform.config.team import Pool, Team
from dan_platform.defs.work import Work
from dan_platform.domain import leases
from dan_platform.domain.errors import InputError, StoppedError
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Engine, Pools
from dan_platform.engine.stopping import Stop
from dan_platform.llm.calls import Request
from dan_platform.stages.trials.running import run_due_trials
from dan_platform_tests.endpoint import free_port
from dan_platform_tests.harness import REFUSAL, Reports
from dan_platform_tests.stages.steps import plan, statuses


@pytest.fixture(params=["files", "redis"])
def kept_in(request):
    return request.getfixturevalue("team") if request.param == "redis" else Team()


def measure_both_at_once(dan, questions, pool, team):
    """File locks bind threads as they do processes, and each run has its own."""
    pools = {urlsplit(dan.endpoint.url).netloc: pool} if pool else {}
    targets = {name: dan.target(name, concurrency=4) for name in ("v1", "v2")}
    dan.prepare(questions, targets=targets)
    dan.configure(targets, pools=pools, team=team.model_dump(exclude_unset=True))

    def run(version):
        work = Work(dan.study, Reports())
        run_due_trials(work.study, work.vault, Partition(version, today()), work.spending, work.reporter)

    plan(dan, "v1"), plan(dan, "v2")
    runs = [threading.Thread(target=run, args=[version]) for version in ("v1", "v2")]
    [each.start() for each in runs], [each.join() for each in runs]
    assert statuses(dan) == {"answered": 4 * questions}


def test_two_runs_share_the_slots_and_neither_starves(dan, endpoint, monkeypatch, kept_in):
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
    measure_both_at_once(dan, 15, {"concurrency": 3}, kept_in)
    assert max(loads) == 3
    assert sum(before.model != after.model for before, after in pairwise(endpoint.calls)) > 5


@pytest.mark.parametrize("pool", [{"requests_per_minute": 1}, {"tokens_per_minute": 100}], ids=min)
def test_two_runs_share_a_rate(tmp_path, monkeypatch, pool, kept_in):
    endpoint, request = Endpoint(model="openai/v1"), Request((), max_tokens=100)
    minutes = 0

    async def sleep(_, seconds):
        """On a clock of the test's own, by which sleeps that overlap count once."""
        nonlocal minutes
        waking = minutes + seconds / 60
        await asyncio.sleep(0.05)
        minutes = max(minutes, waking)

    async def run():
        share = Pools(tmp_path, {"openai": Pool(**pool)}, kept_in).share_of(endpoint, Stop())
        for _ in range(3):
            async with share.place_for(request):
                pass

    async def run_both():
        await asyncio.gather(run(), run())

    monkeypatch.setattr(Stop, "sleep", sleep)
    asyncio.run(run_both())
    assert minutes > 4.5  # apart, each run would take 3


def test_a_place_in_redis_is_kept_through_a_long_call_and_lapses_with_its_holder(tmp_path, team, monkeypatch):
    monkeypatch.setattr(leases, "SECONDS", 0.3)
    pools, request, renewals = Pools(tmp_path, {"openai": Pool(concurrency=1)}, team), Request(()), set()
    dying, living = (pools.share_of(Endpoint(model="openai/v1"), Stop()) for _ in range(2))
    monkeypatch.setattr(dying, "_free", lambda _: None)

    async def run():
        with redis_of(team) as client:
            async with asyncio.timeout(120):
                async with dying.place_for(request):
                    while len(renewals) < 3:
                        renewals.update(client.zrange(dying._keys[0], 0, -1, withscores=True))
                        await asyncio.sleep(0.01)
                async with living.place_for(request):
                    return client.zrange(living._keys[0], 0, -1)

    held = asyncio.run(run())
    (dead,) = {place for place, _ in renewals}
    assert (len(held), dead in held) == (1, False)


def test_no_call_goes_while_redis_is_down(dan, endpoint, monkeypatch):
    monkeypatch.setattr(leases, "SECONDS", 0)
    dan.prepare(1)
    plan(dan)
    team = {"postgres": "postgresql://dan@127.0.0.1:1/dan", "redis": f"redis://127.0.0.1:{free_port()}"}
    dan.configure(team=team, pools={urlsplit(endpoint.url).netloc: {"concurrency": 1}})
    work = Work(dan.study, Reports())
    with pytest.raises(StoppedError, match=r"Redis at .* does not answer"):
        run_due_trials(work.study, work.vault, Partition("v1", today()), work.spending, work.reporter)
    assert endpoint.calls == []


def test_a_pool_that_limits_nothing_is_refused(dan):
    dan.configure({"v1": {"model": "anthropic/some-model"}}, pools={"antropic": {"concurrency": 3}})
    with pytest.raises(InputError, match=r"pool for antropic, which no model uses \(the providers are: anthropic\)"):
        _ = dan.study.settings
