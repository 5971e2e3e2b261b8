"""`dan cluster`, and the other commands of the corpus stage."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dan_platform.cli.gathering import links, tags, thresholds
from dan_platform.cli.options import AsJson, Home, invocation
from dan_platform.cli.terminal import Table, the_others
from dan_platform.domain.reporting import counted

if TYPE_CHECKING:
    from dan_platform.study.folder import Study

app = typer.Typer()
app.add_typer(thresholds.app, name="threshold")
app.add_typer(tags.app, name="tag")
app.add_typer(links.app, name="link")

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
    data = {
        "prompts": prompts,
        "representatives": representatives,
        "held_out": held_out,
        "clusters": clusters.to_dicts(),
    }
    others = the_others(clusters.height, _CLUSTERS_SHOWN, "are in the view clusters")
    terminal.show(data, [Text(headline, "bold"), table, others], as_json=as_json)
