from contextlib import closing
from types import SimpleNamespace

import pytest

from dan_platform.extras.custody import verification
from dan_platform_tests import shortcuts
from dan_platform_tests.clock import once_a_day
from dan_platform_tests.endpoint import Endpoint
from dan_platform_tests.harness import PIRATE, ROBOT
from dan_platform_tests.vault.studies import copy_of, respond, settle, template
from dan_platform_tests.warehouse.conftest import s3  # noqa: F401


@pytest.fixture(scope="session")
def _probe():
    with closing(verification.ParquetProbe()) as probe:
        yield probe


@pytest.fixture(autouse=True)
def _one_probe_for_all(_probe, monkeypatch):
    """Starting the process that tries each file is half of a small verification."""
    left_open = SimpleNamespace(is_fatal=_probe.is_fatal, close=lambda: None)
    monkeypatch.setattr(verification, "ParquetProbe", lambda: left_open)


@pytest.fixture
def storage_shortcuts(monkeypatch):
    """For tests that neither damage a table nor read the catalog."""
    shortcuts.in_storage(monkeypatch)


@once_a_day
def _measured_once(tmp_path_factory):
    with closing(Endpoint()) as endpoint, template(tmp_path_factory.mktemp("measured"), endpoint) as dan:
        endpoint.respond = respond
        dan.prepare(22, prompts=(PIRATE, ROBOT))
        settle(dan)
    return dan


@pytest.fixture
def measured(_measured_once, quick, tmp_path, monkeypatch, endpoint):
    """A copy of a study with two clusters, their replies, verdicts and rates."""
    dan = copy_of(_measured_once, tmp_path, endpoint, monkeypatch)
    endpoint.respond = respond
    dan.configure()
    return dan
