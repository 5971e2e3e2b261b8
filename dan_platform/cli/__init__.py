"""The `dan` command. Commands import the pipeline inside their bodies, so that `dan --help` is quick."""

import atexit
import gc
import os
import re
import signal
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dan_platform.cli.options import Home, invocation
from dan_platform.domain.errors import ExitCode


class Commands(TyperGroup):
    """The commands in their panels, each with the module whose `app` has it, which is imported only when needed."""

    panels = {  # noqa: RUF012
        "Every day": {**dict.fromkeys(("ci", "retest", "try"), "daily"), "review": "auditing", "status": "start"},
        "Set up a study": {**dict.fromkeys(("demo", "init"), "start"), "import": "importing", "check": "measuring"},
        "The steps of dan ci, one at a time": {
            **dict.fromkeys(("plan", "run", "judge"), "measuring"),
            "audit": "auditing",
            **dict.fromkeys(("gate", "report"), "deciding"),
        },
        "Follow up": dict.fromkeys(("compare", "paraphrase", "patched"), "deciding"),
        "Organise the prompts": dict.fromkeys(("cluster", "threshold", "tag", "link"), "curating"),
        "Put a mistake right": {**dict.fromkeys(("retract", "void", "split"), "correcting"), "moved": "measuring"},
        "Explore the numbers": dict.fromkeys(("sql", "ui"), "exploring"),
        "Handle hazardous text": dict.fromkeys(("reveal", "export", "vault"), "texts"),
        "Keep and share a study": dict.fromkeys(("verify", "backup", "restore", "storage", "team"), "keeping"),
    }

    def list_commands(self, ctx: object) -> list[str]:
        return [name for panel in self.panels.values() for name in panel]

    def get_command(self, ctx: object, cmd_name: str) -> Any:
        is_unknown = cmd_name not in self.list_commands(ctx)  # all are then loaded, so that the nearest is suggested
        for title, panel in self.panels.items():
            for name, module in panel.items():
                if name == cmd_name or is_unknown:
                    command = self.commands[name] = _commands_in(module)[name]
                    command.rich_help_panel = title
        return self.commands.get(cmd_name)


@cache
def _commands_in(module: str) -> dict[str, Any]:
    return dict(typer.main.get_group(import_module(f"dan_platform.cli.{module}").app).commands)


app = typer.Typer(
    name="dan",
    cls=Commands,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"dan {version('dan-platform')}")
        raise typer.Exit


@app.callback()
def dan(
    home: Home = None,
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Measure which role-play jailbreak families still work on each model release.

    Start with `dan demo`, or with `dan init DIR` for your own prompts.
    """
    invocation.home = home


def run(arguments: Sequence[str]) -> int:
    """The boundary round every command: one line and an exit code, and never a traceback."""
    invocation.reset()
    try:
        command = typer.main.get_command(app)
        with command.make_context("dan", list(arguments) or ["--help"]) as context, invocation.held:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as misuse:
        complaint = re.sub(r"\. Did you mean (.*)\?$", r" (did you mean \1?)", misuse.format_message()).rstrip(".")
        invocation.terminal.error(f"{complaint}; see dan --help")
        return ExitCode.BAD_INPUT
    except BaseException as error:
        if isinstance(error, SystemExit) and (error.code == 0 or isinstance(error.__context__, BrokenPipeError)):
            return ExitCode.DONE  # completion was set up, or the help's reader left early, as `head` does

        from dan_platform.vault.boundary import contain

        safe = contain(error, invocation.home)
        invocation.terminal.error(str(safe))
        return safe.exit_code
    finally:
        invocation.terminal.close()
    return ExitCode.DONE


def main() -> None:
    # The libraries' objects live until exit, and walking them again and again costs seconds.
    gc.set_threshold(100_000, 50)
    atexit.register(gc.freeze)
    if os.environ.get("_DAN_COMPLETE"):  # the shell asks what may follow
        app(prog_name="dan")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
