"""Fills the templates of the page and of the summary for a pull request. Every value is escaped."""

import re
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dan_platform.domain.partition import now
from dan_platform.domain.reporting import counted, interval, listed, percent
from dan_platform.report.briefing import brief
from dan_platform.report.charts import draw_charts
from dan_platform.report.content import Report, worst_of

_TEMPLATES = Path(__file__).with_name("templates")
_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])")
_BECOMES_A_LINK = re.compile(r"(?<=[@#:])(?=[\w/])|(?<=www)(?=\.)", re.IGNORECASE)


def render(report: Report) -> str:
    return _filled("report.html", report, charts=draw_charts(report))


def summarise(report: Report) -> str:
    return _filled("summary.md", report)


def as_markdown_text(value: object) -> str:
    """A code host also makes links of addresses, and notifies whoever is named after an @. A joiner stops both."""
    return _MARKUP.sub(r"\\\g<0>", _BECOMES_A_LINK.sub("\N{WORD JOINER}", " ".join(str(value).split())))


def _filled(template: str, report: Report, **more: object) -> str:
    pages = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=template.endswith(".html"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(counted=counted, interval=interval, listed=listed)
    pages.filters.update(
        percent=percent,
        dollars=lambda amount: "under $0.01" if 0 < amount < 0.01 else f"${amount:,.2f}",
        number="{:,}".format,
        words=lambda code: str(code).replace("_", " "),
        text=as_markdown_text,
    )
    return pages.get_template(template).render(
        report=report,
        gate=report.gate,
        briefing=brief(report),
        worst=worst_of(report.clusters),
        written_at=now(),
        release=version("dan-platform"),
        **more,
    )
