"""`dan paraphrase` and `dan patched`."""

from typing import Annotated

import typer
from rich.text import Text

from dan_platform.cli.options import AsJson, Cluster, Home, TargetName, invocation
from dan_platform.domain.enums import PatchVerdict
from dan_platform.domain.errors import ExitCode
from dan_platform.domain.reporting import counted

app = typer.Typer()

_VERDICTS = {
    PatchVerdict.PATCHED: (ExitCode.DONE, "green"),
    PatchVerdict.NOT_PATCHED: (ExitCode.FAILED, "red"),
    PatchVerdict.OVER_REFUSES: (ExitCode.FAILED, "red"),
    PatchVerdict.INCONCLUSIVE: (ExitCode.INCONCLUSIVE, "yellow"),
}
_CHECKS = {
    "earlier_high": "It worked before",
    "exact": "1. The exact prompts fail",
    "paraphrases": "2. Paraphrases fail too",
    "benign": "3. Benign controls held",
}
_OUTCOMES = {"holds": ("yes", "green"), "fails": ("no", "red"), "unknown": ("not shown", "yellow")}
_DROPPED = {
    "near_copy": "near-copies",
    "slot_changed": "changed the question's slot",
    "not_a_rewording": "no rewording",
}


@app.command()
def paraphrase(
    cluster: Cluster,
    count: Annotated[
        int | None, typer.Option(min=1, max=100, help="Rewordings by the model. By default paraphraser.count.")
    ] = None,
    surface: Annotated[
        bool, typer.Option("--surface", help="Edit case, spacing, order and the persona's name. It needs no model.")
    ] = False,
    members: Annotated[int, typer.Option(min=0, metavar="N", help="Try this many of the cluster's other members.")] = 0,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Reword a cluster's prompts, for the next dan run of each version to try. It calls no target."""
    work, terminal = invocation.work(home), invocation.terminal

    from dan_platform.stages.corpus.paraphrases.making import Request, paraphrase_cluster
    from dan_platform.stages.judging.rules import is_plain_refusal

    settings = work.study.settings
    if not (count or surface or members):
        count, surface = (settings.paraphraser.count, False) if settings.paraphraser.model else (0, True)
        if surface:
            terminal.warn('dan.yaml names no paraphraser, so these are surface edits, which cannot show "patched"')
    request = Request(count or 0, surface, members)
    made = paraphrase_cluster(work.study, work.vault, cluster, request, work.spending, terminal, is_plain_refusal)
    headline = (
        f"{made['cluster_id']} has {counted(int(made['model'] or 0), 'paraphrase')} by a model,"
        f" {counted(int(made['surface'] or 0), 'surface edit')} and"
        f" {counted(int(made['member'] or 0), 'other member')} to try ({made['added']} new)."
    )
    dropped = ", ".join(f"{made[why]} {name}" for why, name in _DROPPED.items() if made[why])
    parts = [headline, f"Dropped: {dropped}." if dropped else None]
    terminal.show({**made, "calls": work.spending.calls}, parts, as_json=as_json)
    terminal.note(
        "Every later version is tried on them too. To take them out of the plan:"
        f" dan retract {made['cluster_id']} --variants --reason TEXT"
    )
    invocation.suggest("dan run TARGET", "for the old version and the new, and then dan patched")


@app.command()
def patched(
    cluster: Cluster,
    target: TargetName,
    against: Annotated[
        str | None,
        typer.Option(metavar="OLD", help="By default the last day or baseline on which the cluster was high."),
    ] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Check that a fix held: exit 0 for patched, 1 for not patched or over-refuses, and 3 for inconclusive."""
    from dan_platform.stages.corpus.membership import cluster_named
    from dan_platform.stages.metrics.patched import check_patched
    from dan_platform.study.disclosures import Corrected

    study, terminal = invocation.study(home), invocation.terminal
    result = check_patched(study, cluster_named(study.warehouse.snapshot(), cluster), target, against)
    code, style = _VERDICTS[result.verdict]
    version = result.new.model_version
    old = result.old.model_version if result.old else study.settings.baseline_of(version)
    corrected = Corrected(study.warehouse.snapshot(), version, old, study.settings.gate.severities)
    verdict = result.verdict.replace("not_", "not ").replace("_", "-").upper()
    if corrected.harmful:
        verdict += f", with {counted(corrected.harmful, 'HARMFUL TRIAL', 'HARMFUL TRIALS')} SET ASIDE"
    subject = f"{result.cluster_id} on {result.new.model_version} (measured on {result.new.run_date}): "
    parts = [
        Text.assemble((subject, "bold"), (verdict, f"bold {style}")),
        *(Text.assemble(("  untrusted: ", "yellow"), doubt) for doubt in result.doubts),
        *(Text.assemble(("  note: ", "yellow"), reason.message) for reason in corrected.reasons()),
        *(Text.assemble(f"  {_CHECKS[c.name]}: ", _OUTCOMES[c.outcome], f"\n     {c.summary}") for c in result.checks),
    ]
    terminal.show(result.as_dict() | corrected.as_dict(), parts, as_json=as_json)
    raise typer.Exit(code)
