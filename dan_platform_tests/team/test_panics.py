"""A panic in Polars or Delta Lake is no Exception, and may quote text like any other fault."""

import asyncio
import importlib
import sys
from types import SimpleNamespace

import dagster as dg
import polars as pl
import pytest
from dan_platform.defs.automation.ticks import evaluate

from dan_platform.defs.names import STANDALONE
from dan_platform.domain.errors import InternalError
from dan_platform.review.server import ReviewServer
from dan_platform_tests.marker import MARKER


def raising(kind):
    def fail(*_):
        raise kind(MARKER)

    return fail


def tick(dan, fail, monkeypatch):
    monkeypatch.setattr("dan_platform.defs.automation.ticks.register_targets", fail)
    (skip,) = evaluate(fail, SimpleNamespace(instance=None, log=SimpleNamespace(warning=str)), dan.home, STANDALONE)
    return skip.skip_message


def page(dan, fail, monkeypatch):
    server = ReviewServer(SimpleNamespace(study=dan.study))
    monkeypatch.setattr(server, "_admits", lambda _: True)
    return asyncio.run(server._guard(SimpleNamespace(headers={}, path=""), fail)).text


def worker(dan, fail, monkeypatch):
    """Loaded without Celery's signals, which would outlast the test."""
    monkeypatch.setattr("celery.utils.dispatch.Signal.connect", lambda *_, **__: None)
    monkeypatch.setattr("dagster_celery.make_app.make_app", lambda _: SimpleNamespace(conf={}))
    monkeypatch.setattr("dagster_celery.tasks.create_execute_job_task", lambda _: None)
    monkeypatch.setattr("dan_platform.defs.servers.broker_address", lambda *_: "")
    module = importlib.import_module("dan_platform.defs.team.worker")
    del sys.modules[module.__name__]
    monkeypatch.setattr(module, "Study", fail)
    with pytest.raises(InternalError) as caught:
        module._claim_run(None, {})
    assert caught.value.__context__ is None
    return str(caught.value)


@pytest.mark.parametrize(
    ("boundary", "cancellation"),
    [
        (tick, dg.DagsterExecutionInterruptedError),
        (page, asyncio.CancelledError),
        (worker, dg.DagsterExecutionInterruptedError),
    ],
)
def test_a_panic_is_contained_and_a_stop_passes(dan, monkeypatch, boundary, cancellation):
    shown = boundary(dan, raising(pl.exceptions.PanicException), monkeypatch)
    assert "internal error PanicException" in shown
    assert MARKER not in shown
    for stop in (cancellation, SystemExit, KeyboardInterrupt):
        with pytest.raises(stop):
            boundary(dan, raising(stop), monkeypatch)
