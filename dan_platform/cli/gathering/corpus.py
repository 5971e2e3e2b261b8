"""`dan cluster`, and the other commands of the corpus stage."""

from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.gathering import links, tags, thresholds
from dan_platform.cli.options import AsJson, Home, invocation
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
    if as_json:
        totals = {"prompts": prompts, "representatives": representatives, "held_out": held_out}
        terminal.json({**totals, "clusters": clusters.to_dicts()})
        return
    terminal.say(
        f"{counted(prompts, 'prompt')} in {counted(clusters.height, 'cluster')},"
        f" with {counted(representatives, 'representative')}; {held_out:,} held out",
        "bold",
    )
    terminal.table(
        ["cluster", "prompts", "representatives", "first seen", "held out"],
        (
            [
                c["cluster_id"],
                f"{c['members']:,}",
                str(c["representatives"]),
                str(c["first_seen"] or "unknown"),
                "yes" if c["held_out"] else "no",
            ]
            for c in clusters.head(_CLUSTERS_SHOWN).iter_rows(named=True)
        ),
        right=[1, 2],
    )
    terminal.say_how_many_more(clusters.height, _CLUSTERS_SHOWN, "are in the view clusters")
