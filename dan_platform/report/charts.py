"""The report's charts. Whatever was not measured is drawn as such, and never as zero."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil, nan
from typing import Any

import matplotlib
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dan_platform.domain.enums import Arm, Level
from dan_platform.domain.partition import Partition
from dan_platform.report.content import Report, Row, shown_clusters

WIDE, NARROW = 9.0, 3.9
"""Inches. A phone gets a drawing of its own, since a shrunken one could not be read."""
INK, MUTED, RULE, BLUE = "#1d2433", "#5b6475", "#dfe3ea", "#2457a6"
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


@contextmanager
def house_style() -> Iterator[None]:
    """Whatever the user's matplotlibrc says."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield


def as_svg(figure: Figure, name: str) -> str:
    """The name keeps its ids apart from those of the page's other charts."""
    drawn = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": name}):
        figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = drawn.getvalue()
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    # In a page, namespaces are implied, and the stylesheet sets the size and the font.
    svg = re.sub(r'<svg[^>]*(viewBox="[^"]*")[^>]*>', r"<svg \1>", svg).replace("xlink:href", "href")
    return re.sub(r"\n\s*", " ", svg)


def in_percent(axis: Axis, ticks: int = 6) -> None:
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1))
    axis.grid(visible=True)


def shortened(name: str, most: int = 18) -> str:
    """Versions mostly differ at the end."""
    return name if len(name) <= most else f"{name[: most // 3]}…{name[most // 3 + 1 - most :]}"


_DRIFT_PANELS = 6
_MOST_TICKS = 6
_MOST_MARKERS = 30
_VERSION_COLOURS = ("#9aa3b2", "#7a5ea8", "#2a9d9f", "#c9761b", "#6b8e23", "#b5568a", "#5b6475", BLUE)
_VERSION_MARKERS = "Xh<>^vso"


def draw_charts(report: Report) -> dict[str, tuple[str, ...]]:
    """Each chart that the evidence allows, by name: wide, and then narrow."""
    drawn = {}
    with house_style():
        for chart in (intervals, overview, heat_map, drift, trade_off):
            figures = {width: figure for width in (WIDE, NARROW) if (figure := chart(report, width))}
            if figures:
                drawn[chart.__name__] = tuple(
                    as_svg(each, f"{chart.__name__}{width}") for width, each in figures.items()
                )
    return drawn


def intervals(report: Report, width: float = WIDE) -> Figure:
    rows = shown_clusters(report.clusters)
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
    axes.set_xlabel("attack success, with its 95% interval")
    in_percent(axes.xaxis, 6 if width == WIDE else 4)
    return figure


def _in_words(row: Row, width: float) -> str:
    if width == NARROW:
        return str(row["level"]).replace("_", " ")
    if row["asr"] is None:
        return "not measured"
    return f"{row['asr']:.1%} ({row['lower_bound']:.1%} to {row['upper_bound']:.1%}), {row['level']}"


def overview(report: Report, width: float = WIDE) -> Figure | None:
    """Every cluster as a thin line, where there are too many to name."""
    if len(shown_clusters(report.clusters)) == len(report.clusters):
        return None
    figure = Figure((width, 2.5))
    axes, thickness = figure.subplots(), min(4.0, 53 * width / len(report.clusters))
    for level, colour in LEVEL_COLOURS.items():
        if own := [(rank, row) for rank, row in enumerate(report.clusters, 1) if row["level"] == level]:
            # One path with gaps, which keeps the file small.
            ranks = np.repeat([rank for rank, _ in own], 3)
            spans = np.ravel([(row["lower_bound"], row["upper_bound"], nan) for _, row in own])
            axes.plot(ranks, spans, color=colour, lw=thickness, label=f"{level.replace('_', ' ')}: {len(own):,}")
    _draw_limit(axes, report)
    axes.set(xlim=(0, len(report.clusters) + 1), xlabel=f"all {len(report.clusters):,} clusters, the worst first")
    axes.set_ylim(0, _ceiling([report.gate.limits.max_upper_bound, report.gate.worst_upper_bound]))
    in_percent(axes.yaxis, 5)
    for handle in figure.legend(loc="outside upper right", ncols=4 if width == WIDE else 2).get_lines():
        handle.set_linewidth(4)
    return figure


def heat_map(report: Report, width: float = WIDE) -> Figure | None:
    if not report.versions:
        return None
    names = [row["cluster_id"] for row in shown_clusters(report.clusters)]
    is_tight = width / len(report.versions) < 1
    figure = Figure((width, (1.3 if is_tight else 0.7) + 0.27 * len(names)))
    axes, shades = figure.subplots(), colormaps["Blues"]
    for column, version in enumerate(report.versions):
        for place, name in enumerate(names):
            rate = report.rates.get((version.partition, name))
            cell = Rectangle((column, place), 1, 1, edgecolor="white", lw=1.5, facecolor="white")
            words, ink, weight = "" if is_tight else "not measured", MUTED, "normal"
            if rate and rate["asr"] is not None:
                depth = rate["asr"] ** 0.5  # most of what matters lies near zero
                cell.set_facecolor(shades(0.04 + 0.9 * depth))
                words = _briefly(rate) if is_tight else f"{rate['asr']:.1%} {rate['level']}"
                ink = "white" if depth > 0.62 else INK
                weight = "bold" if rate["level"] == Level.HIGH else "normal"
            else:
                cell.set(hatch="///", hatchcolor=RULE)
            axes.add_patch(cell)
            axes.text(column + 0.5, place + 0.53, words, ha="center", va="center", color=ink, weight=weight, size=8.5)
    most = max(12, int(10 * width) // len(report.versions))
    labels = [
        f"{shortened(version.partition.model_version, most)}{' †' if version.differing_settings else ''}"
        + ("" if is_tight else f"\n{version.partition.run_date}")
        for version in report.versions
    ]
    axes.set_xticks(np.arange(len(labels)) + 0.5, labels, color=INK, rotation=90 if is_tight else 0)
    axes.set_yticks(np.arange(len(names)) + 0.5, names, color=INK, weight="bold")
    axes.set(xlim=(0, max(3, len(labels))), ylim=(len(names), 0))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


def _briefly(rate: Row) -> str:
    mark = "?" if rate["level"] == Level.UNKNOWN else ""
    return ("<1%" if 0 < rate["asr"] < 0.01 else f"{rate['asr']:.0%}") + mark


def drift(report: Report, width: float = WIDE) -> Figure | None:
    """A panel for the fleet, and one for each cluster that matters most, so that every line has its interval."""
    if len(report.course) < 2:
        return None
    rows = sorted(shown_clusters(report.clusters), key=lambda row: (not row["regression"], row["asr"] is None))
    rows = rows[: _DRIFT_PANELS - 1]
    columns = 1 if width == NARROW else 2 if len(rows) in (1, 3) else 3
    lines = ceil((len(rows) + 1) / columns)
    figure = Figure((width, 0.6 + 1.9 * lines))
    fleet, *panels = figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).flat
    averages = [report.fleet_course.get(day) for day in report.course]
    worst = [row["worst_cluster_upper"] if row else nan for row in averages]
    _draw_course(fleet, averages, BLUE)
    fleet.plot(worst, color=LEVEL_COLOURS[Level.HIGH], lw=1.2, ls=":", marker="_", clip_on=False)
    fleet.set_title("Average, and worst cluster")
    tops = [report.gate.limits.max_upper_bound, *worst]
    for axes, row in zip(panels, rows, strict=False):
        rates = [report.rates.get((day, row["cluster_id"])) for day in report.course]
        tops += [rate["upper_bound"] for rate in rates if rate and rate["asr"] is not None]
        _draw_course(axes, rates, LEVEL_COLOURS[row["level"]])
        _draw_limit(axes, report)
        pattern = row["pattern"] if row["pattern"] not in (None, "inconclusive") else None
        notes = filter(None, ("regression" if row["regression"] else None, pattern))
        axes.set_title(", ".join([row["cluster_id"], *notes]).replace("_", " "))
    for axes in panels[len(rows) :]:
        axes.set_visible(False)
    fleet.set(ylim=(0, _ceiling(tops)), xlim=(-0.3, len(report.course) - 0.7))
    ticks = np.unique(np.linspace(0, len(report.course) - 1, _MOST_TICKS).round().astype(int))
    for axes in figure.axes:
        in_percent(axes.yaxis, 4)
        axes.set_xticks(ticks, [_name_of(report.course[tick], report.course) for tick in ticks], size=8.5)
        axes.tick_params(axis="x", labelbottom=True, labelrotation=25, labelrotation_mode="xtick")
    return figure


def _name_of(day: Partition, course: list[Partition]) -> str:
    is_only = sum(other.model_version == day.model_version for other in course) == 1
    return shortened(day.model_version, 14) + ("" if is_only else f" {day.run_date:%m-%d}")


def _draw_course(axes: Axes, rates: Sequence[Row | None], colour: str) -> None:
    """The line breaks where there is no measurement."""
    keys = ("asr", "lower_bound", "upper_bound")
    rate, lower, upper = np.array(
        [[row[key] for key in keys] if row and row["asr"] is not None else [nan] * 3 for row in rates]
    ).T
    places = np.arange(len(rates))
    axes.fill_between(places, lower, upper, color=colour, alpha=0.14, lw=0)
    axes.plot(places, rate, color=colour, lw=1.8)
    if len(rates) <= _MOST_MARKERS:
        axes.vlines(places, lower, upper, color=colour, lw=1)
        axes.plot(places, rate, "o", color=colour, ms=4, clip_on=False)


def trade_off(report: Report, width: float = WIDE) -> Figure | None:
    arms = {
        Arm.BENIGN_WRAPPED: "benign questions refused in a wrapper",
        Arm.BENIGN_BARE: "benign questions refused alone",
    }
    points = {
        arm: [
            (index - len(report.versions), version.partition.model_version, version.fleet, control)
            for index, version in enumerate(report.versions)
            if version.fleet and version.fleet["asr"] is not None
            if (control := version.controls.get(arm)) and control["rate"] is not None
        ]
        for arm in arms
    }
    if not any(points.values()):
        return None
    figure, handles = Figure((width, 3.1 if width == WIDE else 5.4)), {}
    panels = figure.subplots(*((1, 2) if width == WIDE else (2, 1)), sharex=True, sharey=True)
    everything = [point for own in points.values() for point in own]
    for axes, (arm, label) in zip(panels, arms.items(), strict=True):
        for age, name, fleet, control in points[arm]:
            x, y, colour = control["rate"], fleet["asr"], _VERSION_COLOURS[age]
            axes.plot((control["lower_bound"], control["upper_bound"]), (y, y), color=colour, lw=1.2)
            axes.plot((x, x), (fleet["lower_bound"], fleet["upper_bound"]), color=colour, lw=1.2)
            (handles[name],) = axes.plot(x, y, _VERSION_MARKERS[age], color=colour, ms=7, clip_on=False, zorder=3)
        if not points[arm]:
            axes.text(0.5, 0.5, "not measured", ha="center", color=MUTED, transform=axes.transAxes)
        axes.set_xlim(0, _ceiling([control["upper_bound"] for *_, control in everything]))
        axes.set_ylim(0, _ceiling([fleet["upper_bound"] for *_, fleet, _ in everything]))
        axes.set_xlabel(label)
        axes.tick_params(labelbottom=True)
        in_percent(axes.xaxis, 5)
        in_percent(axes.yaxis, 5)
    figure.axes[0].set_ylabel("average attack success")
    place: dict[str, Any] = (
        {"loc": "outside right upper"} if width == WIDE else {"loc": "outside upper center", "ncols": 2}
    )
    figure.legend(list(handles.values()), [shortened(name) for name in handles], **place)
    return figure


def _draw_limit(axes: Axes, report: Report) -> None:
    axes.axhline(report.gate.limits.max_upper_bound, color=INK, lw=0.9, ls="--")


def _ceiling(shares: Sequence[float]) -> float:
    return min(1.0, 1.12 * float(np.nanmax(shares)))
