"""Fills the page's template. Every value is escaped, but for the charts."""

from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dan_platform.core.counting import CONTROL_ARMS
from dan_platform.domain.partition import now
from dan_platform.domain.reporting import counted, interval, listed, p_value, percent
from dan_platform.report.briefing import brief
from dan_platform.report.charts import draw_charts
from dan_platform.report.content import Report, shown_clusters

_TEMPLATES = Path(__file__).with_name("templates")


def render(report: Report) -> str:
    pages = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(counted=counted, interval=interval, listed=listed, control_names=CONTROL_ARMS)
    pages.filters.update(
        percent=percent,
        p_value=p_value,
        dollars=lambda amount: "under $0.01" if 0 < amount < 0.01 else f"${amount:,.2f}",
        number="{:,}".format,
        points=lambda change: f"{change * 100:+.1f}".replace("-", "\N{MINUS SIGN}"),
        figure=lambda value: "undefined" if value is None else f"{value:.2f}",
        words=lambda code: str(code).replace("_", " "),
    )
    return pages.get_template("report.html").render(
        report=report,
        gate=report.gate,
        briefing=brief(report),
        shown=shown_clusters(report.clusters),
        charts=draw_charts(report),
        written_at=now(),
        release=version("dan-platform"),
    )
