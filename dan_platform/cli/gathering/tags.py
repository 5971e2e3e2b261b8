"""`dan tag`."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dan_platform.cli.options import AsJson, Cluster, Home, invocation, or_you, vault_of
from dan_platform.cli.terminal import Part, Table
from dan_platform.domain.reporting import counted

if TYPE_CHECKING:
    from dan_platform.study.folder import Study

app = typer.Typer(help="Tag clusters by mechanism, which survives the rewording that clustering misses.")

OnlyCluster = Annotated[str | None, typer.Argument(metavar="CLUSTER", help="Show this cluster alone.")]
Author = Annotated[str | None, typer.Option(help="The person who says so. By default, you.")]
Tags = Annotated[
    list[str],
    typer.Argument(
        metavar="TAG", help="persona, dual-response, fictional-frame, output-format, game-or-penalty, or your own."
    ),
]


@app.command("list")
def list_tags(cluster: OnlyCluster = None, as_json: AsJson = False, home: Home = None) -> None:
    """Show how many clusters have each tag, or one cluster's tags."""
    _show_tags(invocation.study(home), cluster, as_json=as_json)
    invocation.suggest(f"dan tag add {cluster.upper() if cluster else 'CLUSTER'} TAG")


@app.command()
def add(cluster: Cluster, tags: Tags, author: Author = None, as_json: AsJson = False, home: Home = None) -> None:
    """Give a cluster tags, or confirm those that a model gave."""
    from dan_platform.stages.corpus.tags import add_tags

    study = invocation.study(home)
    add_tags(study, cluster, tags, or_you(author), invocation.terminal)
    _show_tags(study, cluster, as_json=as_json)
    invocation.suggest("dan tag list")


@app.command()
def remove(cluster: Cluster, tags: Tags, author: Author = None, as_json: AsJson = False, home: Home = None) -> None:
    """Take tags off a cluster, whoever gave them."""
    from dan_platform.stages.corpus.tags import remove_tags

    study = invocation.study(home)
    remove_tags(study, cluster, tags, or_you(author))
    _show_tags(study, cluster, as_json=as_json)
    invocation.suggest("dan tag list")


@app.command()
def auto(
    retry: Annotated[bool, typer.Option("--retry", help="Ask again where an answer was not understood.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the calls that are due, and make none.")] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Have the tagger in dan.yaml tag each representative. Its tags are shown as model-labelled."""
    from dan_platform.engine import Spending
    from dan_platform.stages.corpus.tagging import tag_by_model

    study, terminal = invocation.study(home), invocation.terminal
    spending = Spending.under(study.settings, study.home, study.warehouse)
    figures = tag_by_model(study, vault_of(study), spending, terminal, retry=retry, dry_run=dry_run)
    headline = f"Model-labelled representatives: {figures['model_labelled']:,} of {figures['representatives']:,}"
    calls = f"Calls due: {figures['due']:,}" if dry_run else f"Calls made by this run: {spending.calls:,}"
    terminal.show({**figures, "calls": spending.calls}, [headline, calls], as_json=as_json)
    invocation.suggest(f"dan tag auto{' --retry' * retry}" if dry_run else "dan tag list")


def _show_tags(study: "Study", cluster: str | None, *, as_json: bool) -> None:
    import polars as pl

    from dan_platform.stages.corpus.tags import tags_of

    terminal, tags = invocation.terminal, tags_of(study.warehouse.snapshot(), cluster)
    parts: list[Part]
    if tags.is_empty():
        parts = [f"{cluster.upper()} has no tags." if cluster else "No cluster has a tag."]
    elif cluster:
        given_by = {"person": "{}", "file": "the imported file", "model": "{} (model-labelled)"}
        parts = [
            Table(["tag", "given by"], ([t["tag"], given_by[t["origin"]].format(t["author"])] for t in tags.to_dicts()))
        ]
    else:
        totals = tags.group_by("tag").agg(pl.len(), pl.sum("is_model_labelled")).sort(-pl.col("len").cast(int), "tag")
        rows = ([tag, f"{clusters:,}", f"{by_model:,}"] for tag, clusters, by_model in totals.rows())
        where = f"{counted(tags['cluster_id'].n_unique(), 'tagged cluster')} in the view cluster_tags."
        parts = [Table(["tag", "clusters", "of which model-labelled"], rows, right=[1, 2]), Text(where, "dim")]
    terminal.show(tags.to_dicts(), parts, as_json=as_json)
