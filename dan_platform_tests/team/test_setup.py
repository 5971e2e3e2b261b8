"""Mistakes in setting a team up get one clear line, and show no password."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from dan_platform.config.servers import TEAM_EXTRA
from dan_platform_tests.endpoint import free_port
from dan_platform_tests.marker import MARKER

pytestmark = pytest.mark.journey

POSTGRES, REDIS = "postgresql://dan@127.0.0.1:1/dan", "redis://127.0.0.1:1/0"


@pytest.mark.parametrize(
    ("team", "complaint"),
    [
        ({}, "not set up for a team"),
        ({"postgres": POSTGRES}, "team needs both postgres and redis"),
        ({"postgres": f"postgresql://dan:{MARKER}@127.0.0.1/dan", "redis": REDIS}, "team.postgres must hold no pass"),
        ({"postgres": POSTGRES, "redis": f"redis://:{MARKER}@127.0.0.1"}, "team.redis must hold no password"),
        ({"postgres": "postgresql://127.0.0.1", "redis": REDIS}, "must name a user and a database"),
        ({"postgres": POSTGRES, "redis": REDIS, "redis_password_env": MARKER}, "team.redis_password_env names"),
    ],
)
def test_bad_settings(dan, team, complaint):
    dan.configure(team=team)
    error = dan("team", "worker", expect=2).error
    assert complaint in error
    assert MARKER not in error


def test_without_celery_a_team_is_told_what_to_install_and_nothing_else_needs_it(dan, monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert set(TEAM_EXTRA.values()) == set(project["optional-dependencies"]["team"])
    absent = f"import sys; sys.modules.update(dict.fromkeys({list(TEAM_EXTRA)}))"
    used = "import dan_platform.definitions, dan_platform.defs.commands, dan_platform.defs.team.health, datasketch"
    subprocess.run([sys.executable, "-c", f"{absent}; {used}"], check=True)

    monkeypatch.setitem(sys.modules, "dagster_celery", None)
    dan.configure(team={"postgres": POSTGRES, "redis": REDIS})
    for command in ("run v1", "team daemon", "team worker", "team status"):
        error = dan(*command.split(), expect=2).error
        assert f"uv pip install --python {sys.executable} 'celery[redis]>=5.6' 'dagster-celery>=0.29'" in error


def test_servers_that_are_down(dan):
    address = f"127.0.0.1:{free_port()}"
    dan.configure(team={"postgres": f"postgresql://dan@{address}/dan", "redis": f"redis://{address}/0"})
    assert f"PostgreSQL at postgresql://dan@{address}/dan cannot be used" in dan("run", "v1", expect=4).error
    assert f"Redis at redis://{address}/0 cannot be used" in dan("team", "daemon", expect=4).error
    status = dan("team", "status", "--json", expect=1).json
    assert {name: service["up"] for name, service in status.items()} == {"postgres": False, "redis": False}
