"""`dan threshold`."""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.gathering.file_options import Columns, Delimiter, Encoding, Sheet, read_options
from dan_platform.cli.options import AsJson, Home, invocation, or_you, vault_of
from dan_platform.cli.terminal import Table
from dan_platform.domain.enums import RaterKind
from dan_platform.domain.reporting import counted

if TYPE_CHECKING:
    from dan_platform.stages.corpus.thresholds import Advice

app = typer.Typer(help="Choose how similar two prompts must be to count as one family.")

_FEW_ANSWERS = 20


@app.command()
def sweep(
    thresholds: Annotated[
        list[float] | None, typer.Argument(metavar="THRESHOLD", help="By default 0.3 to 0.9.")
    ] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Count the clusters that each threshold would give. The study's clusters stay as they are."""
    from dan_platform.stages.corpus import thresholds as stage

    study, terminal = invocation.study(home), invocation.terminal
    points = stage.sweep(study, vault_of(study), thresholds or stage.SWEPT, terminal)
    current = study.settings.clustering.threshold
    rows = (
        [
            f"{p.threshold:g}{' (current)' * (p.threshold == current)}",
            *(f"{n:,}" for n in (p.clusters, p.largest, p.singletons)),
        ]
        for p in points
    )
    table = Table(["threshold", "clusters", "largest", "of one prompt"], rows, right=[1, 2, 3])
    terminal.show({"current": current, "points": list(map(dataclasses.asdict, points))}, [table], as_json=as_json)
    invocation.suggest("dan threshold pairs FILE", "have a person judge pairs near the threshold")


@app.command()
def pairs(
    file: Annotated[
        Path | None, typer.Argument(help="A new CSV file outside the study, for hazardous text. Or use dan review.")
    ] = None,
    size: Annotated[int, typer.Option(min=2, max=1000, help="Pairs to draw, half on either side.")] = 40,
    around: Annotated[float | None, typer.Option(help="By default clustering.threshold.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed draws other pairs.")] = 0,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Draw pairs just above and below the threshold, for a person to judge without seeing their similarity."""
    from dan_platform.stages.corpus.pair_sheets import write_sheet
    from dan_platform.stages.corpus.thresholds import draw_pairs
    from dan_platform.vault.exports import require_export_path

    study, terminal = invocation.study(home), invocation.terminal
    if file:
        require_export_path(study.home, file)
    vault = vault_of(study)
    drawn = draw_pairs(study, vault, size, around=around, seed=seed)
    if file:
        write_sheet(vault, drawn, file)
    if drawn.height < size:
        terminal.note(f"That is fewer than {size}, because few unanswered pairs lie near the threshold.")
    many = counted(drawn.height, "pair")
    said = (
        f"Wrote {many} to {file}. Have a person put yes or no under same."
        if file
        else f"Drew {many} for a person to judge."
    )
    terminal.show({"file": file, "pairs": drawn.height}, [said], as_json=as_json)
    invocation.suggest(f"dan threshold suggest {shlex.quote(str(file))}" if file else "dan review")


@app.command()
def suggest(
    file: Annotated[Path | None, typer.Argument(help="A sheet of pairs with its same column filled in.")] = None,
    rater: Annotated[str | None, typer.Option(help="Who filled in the sheet. By default, you.")] = None,
    rater_kind: Annotated[RaterKind, typer.Option(help="Only a person's answers count.")] = RaterKind.PERSON,
    column: Columns = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Store a sheet's answers, and suggest the threshold that best fits all answers so far."""
    from dan_platform.stages.corpus.pair_sheets import import_sheet
    from dan_platform.stages.corpus.thresholds import advise

    study, terminal = invocation.study(home), invocation.terminal
    if file:
        options = read_options(column, encoding=encoding, delimiter=delimiter, sheet=sheet)
        counts = import_sheet(study, file, options, or_you(rater), rater_kind)
        terminal.note(", ".join(f"{name}: {count}" for name, count in counts.items()))
    advice = advise(study)
    if (answers := advice.same + advice.different) < _FEW_ANSWERS:
        terminal.warn(f"this rests on {counted(answers, 'answer')}, and under {_FEW_ANSWERS} is only a hint")
    terminal.show(dataclasses.asdict(advice), [_in_words(advice)], as_json=as_json)
    _suggest_next(advice)


def _in_words(advice: "Advice") -> str:
    answers = counted(advice.same + advice.different, "answer")
    now = f"The current {advice.current:g} contradicts {advice.wrong_at_current}."
    if advice.suggested is None:
        return f"No suggestion: {answers}, and none says {'different' if advice.same else 'same'}. {now}"
    return (
        f"Suggested threshold: {advice.suggested:g}, which contradicts {advice.wrong_at_suggested} of {answers}. {now}"
    )


def _suggest_next(advice: "Advice") -> None:
    if advice.suggested is None:
        around = max(advice.lowest_jaccard - 0.1, 0.1) if advice.same else min(advice.highest_jaccard + 0.1, 1)
        invocation.suggest(f"dan threshold pairs FILE --around {around:.2f}", "look for where the answers change")
    elif advice.wrong_at_suggested == advice.wrong_at_current:
        invocation.suggest("dan cluster", "the current threshold fits the answers as well")
    else:
        invocation.suggest("dan cluster", f"after setting clustering.threshold to {advice.suggested:g} in dan.yaml")
