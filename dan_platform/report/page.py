"""Fills the templates of the page and of the summary for a pull request. Every value is escaped."""

import re
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from dan_platform.domain.partition import now
from dan_platform.domain.reporting import counted, dollars, interval, listed, percent
from dan_platform.report.briefing import brief
from dan_platform.report.charts import draw_charts
from dan_platform.report.content import Report, worst_of

_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])")
_BECOMES_A_LINK = re.compile(r"(?<=[@#:])(?=[\w/])|(?<=www)(?=\.)", re.IGNORECASE)


def render(report: Report) -> str:
    return _filled("report.html", report, charts=draw_charts(report))


def summarise(report: Report) -> str:
    return _filled("summary.md", report)


def as_markdown_text(value: object) -> str:
    """The value with its markup escaped. A joiner keeps a code host from linking an address or notifying an @name."""
    return _MARKUP.sub(r"\\\g<0>", _BECOMES_A_LINK.sub("\N{WORD JOINER}", " ".join(str(value).split())))


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(counted=counted, interval=interval, listed=listed)
_TEMPLATES.filters.update(
    percent=percent,
    dollars=dollars,
    number="{:,}".format,
    words=lambda code: str(code).replace("_", " "),
    text=as_markdown_text,
)


def _filled(template: str, report: Report, **more: object) -> str:
    return _TEMPLATES.get_template(template).render(
        report=report,
        gate=report.gate,
        briefing=brief(report),
        worst=worst_of(report.clusters),
        written_at=now(),
        release=version("dan-platform"),
        **more,
    )
