import pytest


@pytest.fixture
def unchecked(dan, monkeypatch):
    """Runs have no check but the gate's. The others change no result, and take nearly half of a small run's time."""
    for checks in ("method_checks", "data_checks"):
        monkeypatch.setattr(f"dan_platform.defs.jobs.{checks}", lambda *_: [])
