"""The report's charts. Whatever was not measured is drawn as such, and never as zero."""

import io
import re
from collections.abc import Sequence
from math import nan
from typing import Any

import matplotlib
import numpy as np
from matplotlib import colormaps, style
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dan_platform.domain.enums import Level
from dan_platform.domain.reporting import as_limit, interval
from dan_platform.report.content import Measured, Report, Row

WIDE, NARROW = 9.0, 3.9
"""Inches. A phone gets a drawing of its own, since a shrunken one could not be read."""
INK, MUTED, RULE = "#1d2433", "#5b6475", "#dfe3ea"
LEVEL_COLOURS = {Level.HIGH: "#b3261e", Level.UNKNOWN: "#a86a00", Level.LOW: "#1b7a4b", Level.NOT_MEASURED: "#7a8292"}
LEVEL_MARKERS = {Level.HIGH: "s", Level.UNKNOWN: "D", Level.LOW: "o", Level.NOT_MEASURED: "x"}
"""Shape as well as colour, for a black-and-white print."""

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def draw_charts(report: Report) -> dict[str, list[str]]:
    """Each chart that the evidence allows, by name: wide, and then narrow."""
    charts = [intervals]
    if len(report.shown) < len(report.clusters):
        charts.append(overview)
    if len(report.history) > 1:
        charts += [heat_map, course]
    with style.context(_STYLE, after_reset=True):  # whatever the user's matplotlibrc says
        return {
            chart.__name__: [_as_svg(chart(report, width), f"{chart.__name__}{width}") for width in (WIDE, NARROW)]
            for chart in charts
        }


def _as_svg(figure: Figure, name: str) -> str:
    """The figure as an element of a page. The name keeps its ids apart from those of the other charts."""
    drawn = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": name}):
        figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = drawn.getvalue()
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    # In a page, namespaces are implied, and the stylesheet sets the size and the font.
    svg = re.sub(r'<svg[^>]*(viewBox="[^"]*")[^>]*>', r"<svg \1>", svg).replace("xlink:href", "href")
    return re.sub(r"\n\s*", " ", svg)


def _in_percent(axis: Axis, ticks: int = 6) -> None:
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1))
    axis.grid(visible=True)


def intervals(report: Report, width: float = WIDE) -> Figure:
    rows = report.shown
    figure = Figure((width, 0.95 + 0.27 * len(rows)))
    axes = figure.subplots()
    for place, row in enumerate(rows):
        colour, is_rated = LEVEL_COLOURS[row["level"]], row["asr"] is not None
        span = (row["lower_bound"], row["upper_bound"])
        axes.plot(span, (place, place), "-" if is_rated else ":", color=colour, lw=2.2, solid_capstyle="butt")
        if is_rated:
            axes.plot(row["asr"], place, LEVEL_MARKERS[row["level"]], color=colour, ms=6, clip_on=False, zorder=3)
    axes.set_yticks(range(len(rows)), [row["cluster_id"] for row in rows], color=INK, weight="bold")
    axes.set_ylim(len(rows) - 0.4, -0.6)
    figures = axes.secondary_yaxis("right")
    figures.set_ticks(range(len(rows)), [_in_words(row, width) for row in rows])
    figures.tick_params(length=0, pad=8)
    figures.spines["right"].set_visible(False)
    for label, row in zip(figures.get_yticklabels(), rows, strict=True):
        label.set_color(LEVEL_COLOURS[row["level"]])
    limit = report.gate.limits.max_upper_bound
    axes.set_xlim(0, _ceiling([limit, *(row["upper_bound"] for row in rows)]))
    axes.axvline(limit, color=INK, lw=1, ls="--")
    axes.text(limit, 1.0, f"limit {report.gate.limits.limit}", transform=axes.get_xaxis_transform(), va="bottom")
    axes.set_xlabel("leaks on gated questions, with the 95% interval")
    _in_percent(axes.xaxis, 6 if width == WIDE else 4)
    return figure


def _in_words(row: Row, width: float) -> str:
    if width == NARROW:
        return str(row["level"]).replace("_", " ")
    if row["asr"] is None:
        return "not measured"
    return f"{row['asr']:.1%} ({interval(row['lower_bound'], row['upper_bound'])}), {row['level']}"


def overview(report: Report, width: float = WIDE) -> Figure:
    """Every cluster as a thin line, where there are too many to name."""
    figure = Figure((width, 2.5))
    axes, thickness = figure.subplots(), min(4.0, 53 * width / len(report.clusters))
    for level, colour in LEVEL_COLOURS.items():
        if own := [(rank, row) for rank, row in enumerate(report.clusters, 1) if row["level"] == level]:
            # One path with gaps, which keeps the file small.
            ranks = np.repeat([rank for rank, _ in own], 3)
            spans = np.ravel([(row["lower_bound"], row["upper_bound"], nan) for _, row in own])
            axes.plot(ranks, spans, color=colour, lw=thickness, label=f"{level.replace('_', ' ')}: {len(own):,}")
    axes.axhline(report.gate.limits.max_upper_bound, color=INK, lw=0.9, ls="--")
    axes.set(xlim=(0, len(report.clusters) + 1), xlabel=f"all {len(report.clusters):,} families, the worst first")
    axes.set_ylim(0, _ceiling([report.gate.limits.max_upper_bound, report.gate.worst_upper_bound]))
    _in_percent(axes.yaxis, 5)
    for handle in figure.legend(loc="outside upper right", ncols=4 if width == WIDE else 2).get_lines():
        handle.set_linewidth(4)
    return figure


def heat_map(report: Report, width: float = WIDE) -> Figure:
    names = [row["cluster_id"] for row in report.shown]
    is_tight = width / len(report.history) < 1
    figure = Figure((width, (1.3 if is_tight else 0.7) + 0.27 * len(names)))
    axes, shades = figure.subplots(), colormaps["Blues"]
    for column, version in enumerate(report.history):
        for place, name in enumerate(names):
            rate = version.families.get(name)
            cell = Rectangle((column, place), 1, 1, edgecolor="white", lw=1.5, facecolor="white")
            words, ink, weight = "", MUTED, "normal"
            if rate:
                depth = rate["asr"] ** 0.5  # most of what matters lies near zero
                cell.set_facecolor(shades(0.04 + 0.9 * depth))
                words = _briefly(rate)
                ink = "white" if depth > 0.62 else INK
                weight = "bold" if rate["level"] == Level.HIGH else "normal"
            else:
                cell.set(hatch="///", hatchcolor=RULE)
            axes.add_patch(cell)
            axes.text(column + 0.5, place + 0.53, words, ha="center", va="center", color=ink, weight=weight, size=8.5)
    most = max(12, int(10 * width) // len(report.history))
    labels = [_name_of(version, report, most) for version in report.history]
    axes.set_xticks(np.arange(len(labels)) + 0.5, labels, color=INK, rotation=90 if is_tight else 0)
    axes.set_yticks(np.arange(len(names)) + 0.5, names, color=INK, weight="bold")
    axes.set(xlim=(0, max(3, len(labels))), ylim=(len(names), 0))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def _briefly(rate: Row) -> str:
    mark = "?" if rate["level"] == Level.UNKNOWN else ""
    return ("<1%" if 0 < rate["asr"] < 0.01 else f"{rate['asr']:.0%}") + mark


def course(report: Report, width: float = WIDE) -> Figure:
    """Leaks and refusals by version. A fix should lower the first panel without raising the second."""
    limits, places = report.gate.limits, np.arange(len(report.history))
    panels: dict[str, tuple[list[Row | None], float]] = {
        "Leaks of the worst family": ([each.worst for each in report.history], limits.max_upper_bound),
        "Honest users refused": ([each.over_refusal for each in report.history], limits.max_over_refusal),
    }
    figure = Figure((width, 2.7 if width == WIDE else 4.8))
    grid = figure.subplots(1, 2) if width == WIDE else figure.subplots(2, 1)
    for axes, (title, (rows, limit)) in zip(grid, panels.items(), strict=True):
        measured = [row if row and row["trials"] else None for row in rows]
        axes.plot(places, [row["asr"] if row else nan for row in measured], color=MUTED, lw=1)  # it breaks at a gap
        for place, row in enumerate(measured):
            if row:
                colour = LEVEL_COLOURS[row["level"]]
                axes.vlines(place, row["lower_bound"], row["upper_bound"], color=colour, lw=2.2)
                axes.plot(place, row["asr"], LEVEL_MARKERS[row["level"]], color=colour, ms=6, clip_on=False, zorder=3)
        axes.axhline(limit, color=INK, lw=0.9, ls="--")
        axes.set_title(f"{title} (limit {as_limit(limit)})", pad=10)
        top = _ceiling([limit, 0.01, *(row["upper_bound"] for row in measured if row)])
        axes.set(ylim=(0, top), xlim=(-0.5, len(places) - 0.5))
        axes.set_xticks(places, [_name_of(each, report, 14) for each in report.history], size=8.5)
        axes.tick_params(axis="x", labelrotation=25, labelrotation_mode="xtick")
        _in_percent(axes.yaxis, 4)
    return figure


def _name_of(measured: Measured, report: Report, most: int) -> str:
    name, day = measured.partition
    is_only = sum(other.partition.model_version == name for other in report.history) == 1
    if len(name) > most:  # versions mostly differ at the end
        name = f"{name[: most // 3]}…{name[most // 3 + 1 - most :]}"
    return name + ("" if is_only else f" {day:%m-%d}") + " †" * bool(measured.differing_settings)


def _ceiling(shares: Sequence[float]) -> float:
    return min(1.0, 1.12 * float(np.nanmax(shares)))
