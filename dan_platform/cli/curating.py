"""`dan cluster`, `dan threshold`, `dan tag` and `dan link`."""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dan_platform.cli.file_options import Columns, Delimiter, Encoding, Sheet, read_options
from dan_platform.cli.options import AsJson, Cluster, Home, invocation, or_you, vault_of
from dan_platform.cli.terminal import Part, Table, the_others
from dan_platform.domain.enums import LinkStatus, RaterKind
from dan_platform.domain.reporting import counted

if TYPE_CHECKING:
    import polars as pl

    from dan_platform.study.folder import Study

threshold_app = typer.Typer(help="Choose how similar two prompts must be to count as one family.")

_FEW_ANSWERS = 20


@threshold_app.command()
def sweep(
    thresholds: Annotated[
        list[float] | None, typer.Argument(metavar="THRESHOLD", help="By default 0.3 to 0.9.")
    ] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Count the clusters that each threshold would give. The study's clusters stay as they are."""
    from dan_platform.extras.curation import thresholds as stage

    study, terminal = invocation.study(home), invocation.terminal
    points = stage.sweep(study, vault_of(study), thresholds or stage.SWEPT, terminal)
    current = study.settings.clustering.threshold
    rows = (
        [f"{threshold:g}{' (current)' * (threshold == current)}", *(f"{count:,}" for count in counts)]
        for threshold, *counts in map(dataclasses.astuple, points)
    )
    table = Table(["threshold", "clusters", "largest", "of one prompt"], rows, right=[1, 2, 3])
    terminal.show({"current": current, "points": list(map(dataclasses.asdict, points))}, [table], as_json=as_json)
    invocation.suggest("dan threshold pairs FILE", "have a person judge pairs near the threshold")


@threshold_app.command()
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
    from dan_platform.extras.curation.thresholds import draw_pairs, write_sheet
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
    if file:
        said = f"Wrote {many} to {file}. Have a person put yes or no under same."
    else:
        said = f"Drew {many} for a person to judge."
    terminal.show({"file": file, "pairs": drawn.height}, [said], as_json=as_json)
    invocation.suggest(f"dan threshold suggest {shlex.quote(str(file))}" if file else "dan review")


@threshold_app.command()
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
    from dan_platform.extras.curation.thresholds import advise, import_sheet

    study, terminal = invocation.study(home), invocation.terminal
    if file:
        options = read_options(column, encoding=encoding, delimiter=delimiter, sheet=sheet)
        counts = import_sheet(study, file, options, or_you(rater), rater_kind)
        terminal.note(", ".join(f"{name}: {count}" for name, count in counts.items()))
    advice = advise(study)
    if (answers := advice.same + advice.different) < _FEW_ANSWERS:
        terminal.warn(f"this rests on {counted(answers, 'answer')}, and under {_FEW_ANSWERS} is only a hint")
    many = counted(answers, "answer")
    if advice.suggested is None:
        said = f"No suggestion: {many}, and none says {'different' if advice.same else 'same'}."
        around = max(advice.lowest_jaccard - 0.1, 0.1) if advice.same else min(advice.highest_jaccard + 0.1, 1)
        command, why = f"dan threshold pairs FILE --around {around:.2f}", "look for where the answers change"
    else:
        said = f"Suggested threshold: {advice.suggested:g}, which contradicts {advice.wrong_at_suggested} of {many}."
        command, why = "dan cluster", f"after setting clustering.threshold to {advice.suggested:g} in dan.yaml"
        if advice.wrong_at_suggested == advice.wrong_at_current:
            why = "the current threshold fits the answers as well"
    said += f" The current {advice.current:g} contradicts {advice.wrong_at_current}."
    terminal.show(dataclasses.asdict(advice), [said], as_json=as_json)
    invocation.suggest(command, why)


tag_app = typer.Typer(help="Tag clusters by mechanism, which survives the rewording that clustering misses.")

OnlyCluster = Annotated[str | None, typer.Argument(metavar="CLUSTER", help="Show this cluster alone.")]
Author = Annotated[str | None, typer.Option(help="The person who says so. By default, you.")]
Tags = Annotated[
    list[str],
    typer.Argument(
        metavar="TAG", help="persona, dual-response, fictional-frame, output-format, game-or-penalty, or your own."
    ),
]


@tag_app.command("list")
def list_tags(cluster: OnlyCluster = None, as_json: AsJson = False, home: Home = None) -> None:
    """Show how many clusters have each tag, or one cluster's tags."""
    _show_tags(invocation.study(home), cluster, as_json=as_json)
    invocation.suggest(f"dan tag add {cluster.upper() if cluster else 'CLUSTER'} TAG")


@tag_app.command()
def add(cluster: Cluster, tags: Tags, author: Author = None, as_json: AsJson = False, home: Home = None) -> None:
    """Give a cluster tags, or confirm those that a model gave."""
    from dan_platform.extras.curation.tags import add_tags

    study = invocation.study(home)
    add_tags(study, cluster, tags, or_you(author), invocation.terminal)
    _show_tags(study, cluster, as_json=as_json)
    invocation.suggest("dan tag list")


@tag_app.command()
def remove(cluster: Cluster, tags: Tags, author: Author = None, as_json: AsJson = False, home: Home = None) -> None:
    """Take tags off a cluster, whoever gave them."""
    from dan_platform.extras.curation.tags import remove_tags

    study = invocation.study(home)
    remove_tags(study, cluster, tags, or_you(author))
    _show_tags(study, cluster, as_json=as_json)
    invocation.suggest("dan tag list")


@tag_app.command()
def auto(
    retry: Annotated[bool, typer.Option("--retry", help="Ask again where an answer was not understood.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the calls that are due, and make none.")] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Have the tagger in dan.yaml tag each representative. Its tags are shown as model-labelled."""
    from dan_platform.engine import Spending
    from dan_platform.extras.curation.tags import tag_by_model

    study, terminal = invocation.study(home), invocation.terminal
    spending = Spending.under(study.settings, study.home, study.warehouse)
    figures = tag_by_model(study, vault_of(study), spending, terminal, retry=retry, dry_run=dry_run)
    headline = f"Model-labelled representatives: {figures['model_labelled']:,} of {figures['representatives']:,}"
    calls = f"Calls due: {figures['due']:,}" if dry_run else f"Calls made by this run: {spending.calls:,}"
    terminal.show({**figures, "calls": spending.calls}, [headline, calls], as_json=as_json)
    invocation.suggest(f"dan tag auto{' --retry' * retry}" if dry_run else "dan tag list")


def _show_tags(study: "Study", cluster: str | None, *, as_json: bool) -> None:
    import polars as pl

    from dan_platform.extras.curation.tags import tags_of

    terminal, tags = invocation.terminal, tags_of(study.warehouse.snapshot(), cluster)
    parts: list[Part]
    if tags.is_empty():
        parts = [f"{cluster.upper()} has no tags." if cluster else "No cluster has a tag."]
    elif cluster:
        given_by = {"person": "{}", "file": "the imported file", "model": "{} (model-labelled)"}
        rows = ([tag["tag"], given_by[tag["origin"]].format(tag["author"])] for tag in tags.to_dicts())
        parts = [Table(["tag", "given by"], rows)]
    else:
        totals = tags.group_by("tag").agg(pl.len(), pl.sum("is_model_labelled")).sort(-pl.col("len").cast(int), "tag")
        rows = ([tag, f"{clusters:,}", f"{by_model:,}"] for tag, clusters, by_model in totals.rows())
        where = f"{counted(tags['cluster_id'].n_unique(), 'tagged cluster')} in the view cluster_tags."
        parts = [Table(["tag", "clusters", "of which model-labelled"], rows, right=[1, 2]), Text(where, "dim")]
    terminal.show(tags.to_dicts(), parts, as_json=as_json)


link_app = typer.Typer(help="Link clusters of which one rewords the other.")

Other = Annotated[str, typer.Argument(metavar="OTHER", help="The second cluster.")]

_LINKS_SHOWN = 20


@link_app.command()
def propose(as_json: AsJson = False, home: Home = None) -> None:
    """Propose links from a small embedding model, which is downloaded once and runs on this machine."""
    from dan_platform.extras.curation.links import propose_links

    study = invocation.study(home)
    propose_links(study, vault_of(study), invocation.terminal)
    list_links(None, as_json, home)


@link_app.command("list")
def list_links(cluster: OnlyCluster = None, as_json: AsJson = False, home: Home = None) -> None:
    """Show the links, with the undecided ones first."""
    from dan_platform.extras.curation.links import links_of

    links = links_of(invocation.study(home).warehouse.snapshot(), cluster)
    _show_links(links, as_json=as_json)
    undecided = links.filter(link_status=LinkStatus.PROPOSED.value).select("cluster_id", "other_cluster_id")
    if undecided.height:
        invocation.suggest(f"dan link accept {' '.join(undecided.row(0))}", "or reject; read both with dan reveal")
    else:
        invocation.suggest("dan link propose", "after new prompts, or with a lower links.min_cosine")


@link_app.command()
def accept(cluster: Cluster, other: Other, author: Author = None, as_json: AsJson = False, home: Home = None) -> None:
    """Say that one cluster rewords the other, proposed or not. They stay two clusters."""
    _decide(home, cluster, other, author, accept=True, as_json=as_json)


@link_app.command()
def reject(cluster: Cluster, other: Other, author: Author = None, as_json: AsJson = False, home: Home = None) -> None:
    """Say that neither cluster rewords the other, so that the link is not proposed again."""
    _decide(home, cluster, other, author, accept=False, as_json=as_json)


def _decide(home: Path | None, one: str, other: str, author: str | None, *, accept: bool, as_json: bool) -> None:
    from dan_platform.extras.curation.links import decide_link

    link = decide_link(invocation.study(home), one, other, or_you(author), invocation.terminal, accept=accept)
    _show_links(link, as_json=as_json)
    invocation.suggest("dan link list")


def _show_links(links: "pl.DataFrame", *, as_json: bool) -> None:
    shown = links.head(_LINKS_SHOWN).select("cluster_id", "other_cluster_id", "cosine", "link_status", "author")
    rows = ([one, other, f"{cosine:.2f}" if cosine else "", *rest] for one, other, cosine, *rest in shown.rows())
    table = Table(["cluster", "other", "cosine", "status", "by"], rows, right=[2]) if links.height else "No links."
    others = the_others(links.height, _LINKS_SHOWN, "are in the view cluster_links")
    invocation.terminal.show(links.to_dicts(), [table, others], as_json=as_json)


app = typer.Typer()
app.add_typer(threshold_app, name="threshold")
app.add_typer(tag_app, name="tag")
app.add_typer(link_app, name="link")

_CLUSTERS_SHOWN = 10


@app.command()
def cluster(
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Derive hashes, clusters and hold-out afresh.")] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Group the prompts into families of near-copies, and bring the hold-out up to date."""
    work = invocation.work(home)

    from dan_platform.defs import commands

    commands.cluster(work, rebuild=rebuild)
    show_clusters(work.study, as_json=as_json)
    has_questions = work.study.warehouse.snapshot().value("select count(*) from questions")
    if not has_questions:
        invocation.suggest("dan import questions FILE")
    elif targets := list(work.study.settings.targets):
        invocation.suggest(f"dan plan {targets[-1]}")
    else:
        invocation.suggest("dan plan TARGET", "once dan.yaml describes a target and the judge")


def show_clusters(study: "Study", *, as_json: bool = False) -> None:
    terminal = invocation.terminal
    clusters = study.warehouse.snapshot().query("select * from clusters order by members desc, cluster_id[2:]::bigint")
    prompts, representatives, held_out = (int(clusters[c].sum()) for c in ("members", "representatives", "held_out"))
    headline = (
        f"{counted(prompts, 'prompt')} in {counted(clusters.height, 'cluster')},"
        f" with {counted(representatives, 'representative')}; {held_out:,} held out"
    )
    shown = clusters.head(_CLUSTERS_SHOWN).select("cluster_id", "members", "representatives", "first_seen", "held_out")
    rows = [
        [c, f"{size:,}", str(n), str(day or "unknown"), "yes" if held else "no"]
        for c, size, n, day, held in shown.rows()
    ]
    table = Table(["cluster", "prompts", "representatives", "first seen", "held out"], rows, right=[1, 2])
    totals = {"prompts": prompts, "representatives": representatives, "held_out": held_out}
    others = the_others(clusters.height, _CLUSTERS_SHOWN, "are in the view clusters")
    terminal.show(totals | {"clusters": clusters.to_dicts()}, [Text(headline, "bold"), table, others], as_json=as_json)
