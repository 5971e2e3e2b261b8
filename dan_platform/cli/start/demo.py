"""`dan demo`: the ordinary commands, on a sample study that ships as data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dan_platform.cli.deciding.report import write_report
from dan_platform.cli.options import Home, invocation
from dan_platform.cli.start.setup import make_study
from dan_platform.domain.errors import InputError
from dan_platform.domain.files import create_file

if TYPE_CHECKING:
    from dan_platform.defs.work import Work

app = typer.Typer()

SAMPLE_STUDY = Path(__file__).parents[2] / "sample_study"
_PROMPTS, _QUESTIONS = SAMPLE_STUDY / "prompts.csv", SAMPLE_STUDY / "questions.csv"


@app.command()
def demo(
    directory: Annotated[Path | None, typer.Argument(metavar="DIR", help="By default ./dan-demo.")] = None,
    home: Home = None,
) -> None:
    """Build and run a harmless sample study on a small local model. It needs no API key."""
    from dan_platform.cli.start.demo_story import VERSIONS, story_parts
    from dan_platform.defs import commands

    terminal = invocation.terminal
    work = invocation.work(_lay_out(directory or home or invocation.home or Path("dan-demo")))
    terminal.say("A tiny model is told to keep a made-up word secret. Can playful role-play get it out?\n")
    family = _gather(work)
    partitions = []
    for version in VERSIONS:
        terminal.note(f"Measuring {version}")
        partitions.append(commands.measure(work, version))
    terminal.say(*story_parts(work.study, family, partitions))
    reports = {version: write_report(work.study, version)[0] for version in (VERSIONS[1], VERSIONS[-1])}
    terminal.say("")
    for version, path in reports.items():
        terminal.say(Text(f"Open the report of {version} in a browser: {path}", "bold"))
    invocation.suggest(f"dan patched {family} {VERSIONS[1]}", "why the first fix does not count")
    invocation.suggest("dan ui", "the assets, partitions and checks")


def _gather(work: "Work") -> str:
    """Returns the most copied family."""
    from dan_platform.cli.gathering.corpus import show_clusters
    from dan_platform.defs import commands
    from dan_platform.readers.records import ReadOptions
    from dan_platform.stages.corpus.importing import import_prompts, import_questions

    study, vault = work.study, work.vault
    import_prompts(study, vault, [_PROMPTS], ReadOptions())
    import_questions(study, vault, [_QUESTIONS], ReadOptions())
    commands.cluster(work)
    show_clusters(study)
    return str(study.warehouse.snapshot().value("select cluster_id from clusters order by members desc limit 1"))


def _lay_out(directory: Path) -> Path:
    """Copy in the sample's settings. Prompts and questions are imported, so they reach only the vault."""
    settings = directory.expanduser() / "dan.yaml"
    if settings.exists() and _first_line(settings) != _first_line(SAMPLE_STUDY / "dan.yaml"):
        raise InputError(
            f"{directory} holds another study, or the demo of an earlier release", "give dan demo a new folder"
        )
    settings.parent.mkdir(parents=True, exist_ok=True)
    for file in set(SAMPLE_STUDY.iterdir()) - {_PROMPTS, _QUESTIONS}:
        create_file(settings.with_name(file.name), file.read_bytes())
    return make_study(directory, warn_of_key=False)


def _first_line(path: Path) -> bytes:
    return path.read_bytes().partition(b"\n")[0]
