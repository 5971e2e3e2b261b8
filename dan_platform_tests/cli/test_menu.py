"""The list of commands, and its completion in a real shell."""

import importlib
import os
import pkgutil
import shlex
import subprocess
import sys
from pathlib import Path

import typer
import yaml

from dan_platform import cli
from dan_platform_tests.conftest import program

COMPLETE = """
eval "$(dan --show-completion)"
offer() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _dan_completion dan; echo "${COMPREPLY[*]}"; }
offer dan st
offer dan gate v
offer dan --home /nowhere gate v
offer dan sql wo
offer dan audit dr
"""


def test_every_command_has_a_panel():
    modules = [importlib.import_module(each.name) for each in pkgutil.walk_packages(cli.__path__, "dan_platform.cli.")]
    apps = [module.app for module in modules if hasattr(module, "app")]
    nested = [group.typer_instance for app in apps for group in app.registered_groups]
    offered = {name for app in apps if app not in nested for name in typer.main.get_group(app).commands}
    assert offered == {name for panel in cli.Commands.panels.values() for name in panel}


def test_a_misspelt_command(dan):
    assert "(did you mean 'gate'?)" in dan("gatee", expect=2).error


def test_completion_in_bash(dan):
    dan.configure({name: dan.target(name) for name in ("v1", "v1.10", "other", "v$(id)")})
    (command := dan.folder / "dan").write_text(f"#!{sys.executable}\nfrom dan_platform.cli import main\nmain()\n")
    command.chmod(0o755)
    environment = os.environ | {"PATH": f"{dan.folder}{os.pathsep}{os.environ['PATH']}"}
    offers = subprocess.check_output([program("bash"), "--norc", "-c", COMPLETE], env=environment, text=True)
    assert offers.splitlines() == ["status storage", "v1 v1.10", "", "worst_clusters", "draw"]


def test_the_ci_recipe_uses_commands_that_exist():
    root, menu = Path(__file__).parents[2], typer.main.get_command(cli.app)
    steps = yaml.safe_load((root / "deploy" / "release-gate.yml").read_bytes())["jobs"]["gate"]["steps"]
    commands = [line for step in steps for line in step.get("run", "").splitlines() if line.startswith("dan ")]
    assert len(commands) == 1
    for command in commands:
        assert f"\n{command}" in (root / "docs" / "builds.md").read_text(encoding="utf-8")
        _, name, *arguments = shlex.split(command)
        assert menu.get_command(None, name).make_context(name, arguments).params["target"] == "$TARGET"
