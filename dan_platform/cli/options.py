"""Options that many commands take, and what they resolve to."""

import shlex
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.completion import target_names
from dan_platform.cli.terminal import Terminal
from dan_platform.domain.enums import Decision
from dan_platform.domain.errors import ExitCode, InputError

if TYPE_CHECKING:
    from dan_platform.defs.work import Work
    from dan_platform.study.folder import Study
    from dan_platform.vault.store import Vault

EXIT_CODES = {
    Decision.PASS: ExitCode.DONE,
    Decision.FAIL: ExitCode.FAILED,
    Decision.INCONCLUSIVE: ExitCode.INCONCLUSIVE,
}

Home = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="The study. By default DAN_HOME, then the current folder."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Cluster = Annotated[str, typer.Argument(metavar="CLUSTER", help="A cluster's id, such as C7.")]
TargetName = Annotated[
    str, typer.Argument(metavar="TARGET", help="A name under targets in dan.yaml.", autocompletion=target_names)
]
BuildId = Annotated[
    str | None,
    typer.Option("--build", metavar="ID", help="Mean the version TARGET-ID, which has the target's settings."),
]


def vault_of(study: "Study") -> "Vault":
    from dan_platform.vault.store import Vault

    return Vault(study.home)


def or_you(name: str | None) -> str:
    """Who gave a label or a tag, when the option is left out."""
    from dan_platform.vault.access_log import current_user

    return name or current_user()


@dataclass
class Invocation:
    home: Path | None = None
    """Given before the command's name, and later the study in use, whose vault takes an error's detail."""
    terminal: Terminal = field(default_factory=Terminal)
    held: ExitStack = field(default_factory=ExitStack)
    """Closed when the command ends, however it ends."""
    _study: "Study | None" = None

    def reset(self) -> None:
        self.home, self.terminal, self._study = None, Terminal(), None

    def study(self, home: Path | None) -> "Study":
        from dan_platform.study.using import using

        self._study = self._study or self.held.enter_context(using(self.study_unheld(home), self.terminal.warn))
        return self._study

    def study_unheld(self, home: Path | None) -> "Study":
        """The study, without the hold that keeps its stores from moving: for a server, and for the move itself."""
        from dan_platform.study.folder import Study, find_home

        self.home = find_home(home or self.home)
        return Study(self.home)

    def version(self, home: Path | None, target: str, build: str | None) -> str:
        """The name of the version that is meant, with any @DATE."""
        name, at, day = target.partition("@")
        return target if build is None else self.study(home).name_build(name, build) + at + day

    def work(self, home: Path | None) -> "Work":
        from dan_platform.defs.work import Work

        return Work.of_command(self.study(home), self.terminal)

    def suggest(self, command: str, why: str = "") -> None:
        """Say what to do next, as a command that works from the current folder."""
        from dan_platform.study.folder import default_home

        if self.home and self.home != default_home() and command.startswith("dan "):
            inside = self.home.is_relative_to(Path.cwd())
            command += f" --home {shlex.quote(str(self.home.relative_to(Path.cwd()) if inside else self.home))}"
        self.terminal.next_step(command, why)


invocation = Invocation()


def require_reason(reason: str) -> None:
    if not reason.strip() or len(reason) > 1000:
        raise InputError("--reason must have 1 to 1,000 characters", "say briefly why")
