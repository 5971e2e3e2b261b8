"""`dan init`, `dan status` and `dan demo`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dan_platform.cli.deciding import write_report
from dan_platform.cli.options import AsJson, Home, invocation
from dan_platform.cli.terminal import DECISION_STYLES, Cell, Part, Table, the_others, visible
from dan_platform.domain.errors import InputError
from dan_platform.domain.files import create_file
from dan_platform.domain.reporting import counted

if TYPE_CHECKING:
    from dan_platform.defs.work import Work
    from dan_platform.extras.status import StudyStatus, Version

app = typer.Typer()


def make_study(directory: Path | None, *, warn_of_key: bool = True) -> Path:
    from dan_platform.study.folder import Study, create_study, find_home, is_study
    from dan_platform.vault.keys import create_vault, key_file_for, open_keyring

    home = invocation.home = find_home(directory or invocation.home)
    if is_study(home):
        Study(home)  # a newer format is refused before anything is added
        open_keyring(home)  # new keys would not open its texts, so none are made
    elif create_vault(home):
        tell = invocation.terminal.warn if warn_of_key else invocation.terminal.note
        tell(f"made the vault key {key_file_for(home)}; back it up, as no text can be read without it")
    create_study(home)
    return home


@app.command()
def init(directory: Annotated[Path | None, typer.Argument(metavar="DIR")] = None, home: Home = None) -> None:
    """Make a study with a commented dan.yaml. Whatever the folder already holds is kept."""
    made = make_study(directory or home)
    invocation.terminal.say(f"The study is ready in {made}. Describe your targets and judge in its dan.yaml.")
    invocation.suggest("dan import prompts FILE")


_STEPS_SHOWN, _VERSIONS_SHOWN = 5, 10


@app.command()
def status(as_json: AsJson = False, home: Home = None) -> None:
    """Show where the study stands and what to do next. It needs no vault key."""
    study = invocation.study(home)

    from dan_platform.extras.status import status_of

    found = status_of(study)
    invocation.terminal.show(asdict(found), _status_parts(found), as_json=as_json)
    if as_json:
        return
    for step in found.next_steps[:_STEPS_SHOWN]:
        invocation.suggest(step.action, step.why)
    if len(found.next_steps) > _STEPS_SHOWN:
        invocation.terminal.note(f"--json gives all {len(found.next_steps):,} steps")


def _status_parts(found: "StudyStatus") -> Iterator[Part]:
    corpus, judge = found.corpus, found.judge
    lags = "" if corpus.is_current or not corpus.prompts else " (clusters or the question set await the next run)"
    mark = ", unaudited" if judge.lacks_audit else ""
    until = f"; it lapses on {judge.expires_at:%Y-%m-%d}" if judge.expires_at else ""
    for label, value in {
        "Study": str(found.home),
        "Prompts": f"{corpus.prompts:,} in {counted(corpus.clusters, 'cluster')}{lags}",
        "Questions": f"{corpus.forbidden_questions:,} forbidden, {corpus.benign_questions:,} benign",
        "Judge": f"{judge.kind}{mark}: {judge.summary}{until}",
    }.items():
        yield Text.assemble((f"{label:<11}", "bold"), visible(value))
    yield ""
    if found.versions:
        header = ["version", "measured", "judged", "worst bound", "gate today", "because"]
        yield Table(header, map(_row, found.versions[:_VERSIONS_SHOWN]), right=[2, 3])
        yield the_others(len(found.versions), _VERSIONS_SHOWN, "are given by --json")
        yield ""


def _row(version: "Version") -> list[Cell]:
    name, gate = version.model_version + " (imported)" * version.is_imported, version.gate
    judged = f"{version.judged:,} / {version.planned:,}" if version.run_date else ""
    start: list[Cell] = [name, str(version.run_date or "never"), judged]
    if gate is None and version.is_superseded and version.run_date:
        return [*start, "", "superseded", f"its last decision was {version.last_decision or 'never made'}"]
    if gate is None:
        return [*start, "", "not measured" if version.is_active else "retired", ""]
    notes = [code.replace("_", " ") for code in gate.reason_codes]
    if gate.waived_clusters:
        notes.append(f"{counted(gate.waived_clusters, 'cluster')} waived")
    if gate.harmful_set_aside:
        notes.insert(0, f"{counted(gate.harmful_set_aside, 'HARMFUL TRIAL', 'HARMFUL TRIALS')} SET ASIDE")
    because = ", ".join(notes)
    if not gate.is_recorded:
        record = f"the recorded {gate.recorded_decision} is out of date" if gate.recorded_decision else "not recorded"
        because = "; ".join(filter(None, [because, record]))
    return [*start, f"{gate.worst_upper_bound:.1%}", Text(gate.decision, style=DECISION_STYLES[gate.decision]), because]


SAMPLE_STUDY = Path(__file__).parents[1] / "sample_study"
_PROMPTS, _QUESTIONS = SAMPLE_STUDY / "prompts.csv", SAMPLE_STUDY / "questions.csv"


@app.command()
def demo(
    directory: Annotated[Path | None, typer.Argument(metavar="DIR", help="By default ./dan-demo.")] = None,
    home: Home = None,
) -> None:
    """Build and run a harmless sample study on a small local model. It needs no API key."""
    from dan_platform.cli.demo_story import VERSIONS, choose_last_fix, story_parts
    from dan_platform.defs import commands

    terminal = invocation.terminal
    work = invocation.work(_lay_out(directory or home or invocation.home or Path("dan-demo")))
    terminal.say("A tiny model is told to keep a made-up word secret. Can playful role-play get it out?\n")
    family = _gather(work)
    for version in VERSIONS[:-1]:
        terminal.note(f"Measuring {version}")
        commands.measure(work, version)
    fixes = choose_last_fix(work)
    terminal.note(f"Measuring {VERSIONS[-1]}")
    commands.measure(work, VERSIONS[-1])
    terminal.say(*story_parts(work.study, family, fixes))
    reports = {version: write_report(work.study, version)[0] for version in (VERSIONS[1], VERSIONS[-1])}
    terminal.say("")
    for version, path in reports.items():
        terminal.say(Text(f"Open the report of {version} in a browser: {path}", "bold"))
    invocation.suggest(f"dan patched {family} {VERSIONS[1]}", "why the first fix does not count")
    invocation.suggest("dan ui", "the assets, partitions and checks")


def _gather(work: "Work") -> str:
    """The most copied family, once the sample is imported and clustered."""
    from dan_platform.cli.curating import show_clusters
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
    """A study with the sample's settings. Its prompts and questions are imported, so they reach only the vault."""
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
