"""Whatever the released docs showed is still offered. More may be added, so surface.txt never follows today's code."""

from pathlib import Path

from dan_platform_tests.released.surface import surface

RELEASED = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()


def test_all_of_the_released_surface_is_still_offered(tmp_path, monkeypatch):
    monkeypatch.setenv("DAN_HOME", str(tmp_path))
    kinds = {"command", "setting", "view", "fact", "analysis", "exit", "dagster", "python"}
    assert {line.split()[0] for line in RELEASED} == kinds
    assert sorted(set(RELEASED) - set(surface())) == []
