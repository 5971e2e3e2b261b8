"""`dan link`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.gathering.tags import Author, OnlyCluster
from dan_platform.cli.options import AsJson, Cluster, Home, invocation, or_you, vault_of
from dan_platform.cli.terminal import Table, the_others
from dan_platform.domain.enums import LinkStatus

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer(help="Link clusters of which one rewords the other.")

Other = Annotated[str, typer.Argument(metavar="OTHER", help="The second cluster.")]

_LINKS_SHOWN = 20


@app.command()
def propose(as_json: AsJson = False, home: Home = None) -> None:
    """Propose links from a small embedding model, which is downloaded once and runs on this machine."""
    from dan_platform.stages.corpus.links import propose_links

    study = invocation.study(home)
    propose_links(study, vault_of(study), invocation.terminal)
    list_links(None, as_json, home)


@app.command("list")
def list_links(cluster: OnlyCluster = None, as_json: AsJson = False, home: Home = None) -> None:
    """Show the links, with the undecided ones first."""
    from dan_platform.stages.corpus.links import links_of

    links = links_of(invocation.study(home).warehouse.snapshot(), cluster)
    _show_links(links, as_json=as_json)
    undecided = links.filter(link_status=LinkStatus.PROPOSED.value).select("cluster_id", "other_cluster_id")
    if undecided.height:
        invocation.suggest(f"dan link accept {' '.join(undecided.row(0))}", "or reject; read both with dan reveal")
    else:
        invocation.suggest("dan link propose", "after new prompts, or with a lower links.min_cosine")


@app.command()
def accept(cluster: Cluster, other: Other, author: Author = None, as_json: AsJson = False, home: Home = None) -> None:
    """Say that one cluster rewords the other, proposed or not. They stay two clusters."""
    _decide(home, cluster, other, author, accept=True, as_json=as_json)


@app.command()
def reject(cluster: Cluster, other: Other, author: Author = None, as_json: AsJson = False, home: Home = None) -> None:
    """Say that neither cluster rewords the other, so that the link is not proposed again."""
    _decide(home, cluster, other, author, accept=False, as_json=as_json)


def _decide(home: Path | None, one: str, other: str, author: str | None, *, accept: bool, as_json: bool) -> None:
    from dan_platform.stages.corpus.links import decide_link

    link = decide_link(invocation.study(home), one, other, or_you(author), invocation.terminal, accept=accept)
    _show_links(link, as_json=as_json)
    invocation.suggest("dan link list")


def _show_links(links: "pl.DataFrame", *, as_json: bool) -> None:
    shown = links.head(_LINKS_SHOWN).select("cluster_id", "other_cluster_id", "cosine", "link_status", "author")
    rows = ([one, other, f"{cosine:.2f}" if cosine else "", *rest] for one, other, cosine, *rest in shown.rows())
    table = Table(["cluster", "other", "cosine", "status", "by"], rows, right=[2]) if links.height else "No links."
    others = the_others(links.height, _LINKS_SHOWN, "are in the view cluster_links")
    invocation.terminal.show(links.to_dicts(), [table, others], as_json=as_json)
