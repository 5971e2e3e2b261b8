"""A panic in Polars or Delta Lake is no Exception, and may quote text like any other fault."""

import asyncio
import importlib
import sys
import traceback
from types import SimpleNamespace

import dagster as dg
import polars as pl
import pytest

from dan_platform.domain.errors import InternalError
from dan_platform.review.server import ReviewServer
from dan_platform_tests.marker import MARKER


def raising(kind):
    def fail(*_):
        raise kind(MARKER)

    return fail


def page(dan, fail, monkeypatch):
    server = ReviewServer(SimpleNamespace(study=dan.study))
    monkeypatch.setattr(server, "_admits", lambda _: True)
    return asyncio.run(server._guard(SimpleNamespace(headers={}, path=""), fail)).text


def worker(dan, fail, monkeypatch):
    """Loaded without Celery's signals, which would outlast the test."""
    monkeypatch.setattr("celery.utils.dispatch.Signal.connect", lambda *_, **__: None)
    app = SimpleNamespace(conf={}, task=lambda *_, **__: None)
    monkeypatch.setattr("dagster_celery.make_app.make_app", lambda _: app)
    monkeypatch.setattr("dan_platform.config.servers.broker_address", lambda *_: "")
    module = importlib.import_module("dan_platform.defs.team.worker")
    del sys.modules[module.__name__]
    monkeypatch.setattr(module, "beating", fail)
    with pytest.raises(InternalError) as caught:
        module._take_run(None, {"pipeline_run_id": "a"})
    assert caught.value.__context__ is None
    return str(caught.value)


@pytest.mark.parametrize(
    ("boundary", "cancellation"),
    [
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


def test_a_panic_fails_a_tick_without_its_text(daemon, monkeypatch):
    fail = raising(pl.exceptions.PanicException)
    monkeypatch.setattr("dan_platform.defs.automation.sensors.register_targets", fail)
    with pytest.raises(dg.Failure, match="internal error PanicException") as caught:
        daemon.tick("new_targets")
    assert MARKER not in "".join(traceback.format_exception(caught.value))
