"""Draws races as SVG: for each, a row of latency, bus bandwidth and ratio against size.

There is no background, and every colour is a middle tone, so one file suits light and dark pages.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from .contenders import BY_NAME
from .process import RaceError
from .report import Report, counted, human_size

WIDTH, ROW_HEIGHT, LINE_HEIGHT = 900, 322, 16
PANEL_WIDTH, PANEL_HEIGHT, PANEL_LEFT, PANEL_TOP = 240, 210, 44, 78
PANEL_PITCH, LABEL_SHARE = 293, 0.21
GREY, RED = "#768390", "#e5484d"
# A contender with allocated buffers has its sibling's colour, and is dashed.
COLOURS = {
    "ringfold": "#2f81f7",
    "openmpi-ob1": "#d9730d",
    "openmpi-ucx": "#b59a00",
    "mpich": "#2da44e",
    "intel-mpi": "#c760c9",
    "bare": GREY,
    "ringfold-bf16": "#d9730d",
    "ringfold-f16": "#2da44e",
}
STYLE = (
    f"text{{font:12px system-ui,'DejaVu Sans',sans-serif;fill:{GREY}}}"
    ".title{font-size:14px;font-weight:600}.small{font-size:11px}"
    ".end{text-anchor:end}.middle{text-anchor:middle}"
    "path{fill:none;stroke-linejoin:round}"
)

Curves = dict[str, list[float]]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool

    def share(self, value: float) -> float:
        """How far along it a value lies, from 0 to 1."""
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def size_axis(sizes: list[int]) -> Axis:
    axis = Axis(sizes[0], sizes[-1], {}, is_log=True)
    # From the largest down, each size whose label has room.
    for size in reversed(sizes):
        if all(axis.share(it) - axis.share(size) > LABEL_SHARE for it in axis.ticks):
            axis.ticks[size] = human_size(size)
    return axis


def decades(values: list[float]) -> Axis:
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    ticks = [10.0**power for power in range(low, high + 1)]
    labels = {it: f"{it / 1000:g}k" if it >= 1000 else f"{it:g}" for it in ticks}
    return Axis(ticks[0], ticks[-1], labels, is_log=True)


def from_zero(values: list[float], unit: str = "") -> Axis:
    top = max(values) or 1
    decade = 10.0 ** math.floor(math.log10(top / 6))
    step = next(decade * it for it in (1, 2, 5, 10) if 6 * decade * it >= top)
    ticks = [step * it for it in range(math.ceil(top / step) + 1)]
    return Axis(0, ticks[-1], {it: f"{it:g}{unit}" for it in ticks}, is_log=False)


def text(x: float, y: float, words: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{attribute}>{escape(words)}</text>'


def line(name: str, points: list[tuple[float, float]]) -> str:
    contender = BY_NAME[name]
    colour, width = COLOURS[name.removesuffix("-alloc")], 2.5 if contender.is_ours else 1.3
    dashes = ' stroke-dasharray="5 3"' if contender.buffers != "private" else ""
    path = " ".join(f"{round(x, 1):g},{round(y, 1):g}" for x, y in points)
    return f'<path d="M{path}" stroke="{colour}" stroke-width="{width}"{dashes}/>'


@dataclass(frozen=True)
class Panel:
    title: str
    sizes: list[int]
    curves: Curves
    y: Axis
    # Shades the part under 1, and marks our points in it.
    shows_losses: bool = False

    def height(self, value: float) -> float:
        return PANEL_HEIGHT * (1 - self.y.share(value))

    def shapes(self) -> Iterator[str]:
        x = size_axis(self.sizes)
        across = {size: PANEL_WIDTH * x.share(size) for size in self.sizes}
        yield text(0, -10, self.title)
        grid = ""
        for tick, label in self.y.ticks.items():
            grid += f"M0,{self.height(tick):.0f}h{PANEL_WIDTH}"
            yield text(-6, self.height(tick) + 4, label, "small end")
        for tick, label in x.ticks.items():
            grid += f"M{PANEL_WIDTH * x.share(tick):.0f},0v{PANEL_HEIGHT}"
            yield text(PANEL_WIDTH * x.share(tick), PANEL_HEIGHT + 16, label, "small middle")
        yield f'<path d="{grid}" stroke="{GREY}" opacity=".25"/>'
        if self.shows_losses:
            par = round(self.height(1))
            box = f'y="{par}" width="{PANEL_WIDTH}" height="{PANEL_HEIGHT - par}"'
            yield f'<rect {box} fill="{RED}" opacity=".12"/>'
            yield text(PANEL_WIDTH - 5, PANEL_HEIGHT - 5, "behind", "small end")
        # Ours are drawn last, so as to lie on top.
        for name in sorted(self.curves, key=lambda it: BY_NAME[it].is_ours):
            values = self.curves[name]
            points = [(across[size], self.height(it)) for size, it in zip(self.sizes, values)]
            yield line(name, points)
            for (left, top), value in zip(points, values):
                if self.shows_losses and BY_NAME[name].is_ours and value < 1:
                    yield f'<circle cx="{left:.1f}" cy="{top:.1f}" r="3" fill="{RED}"/>'


def panels(report: Report) -> Iterator[Panel]:
    def flat(curves: Curves) -> list[float]:
        return [value for values in curves.values() for value in values]

    sizes, times, factor = report.case.sizes, report.medians(), report.case.bus_factor()
    yield Panel("Latency, µs (lower is better)", sizes, times, decades(flat(times)))
    rates = {
        name: [factor * size / time / 1000 for size, time in zip(sizes, it)]
        for name, it in times.items()
    }
    yield Panel("Bus bandwidth, GB/s", sizes, rates, from_zero(flat(rates)))
    if ratios := report.ratios():
        is_lead = not report.case.types
        title = "Lead over the fastest peer" if is_lead else "Time over that of f32"
        yield Panel(title, sizes, ratios, from_zero([1, *flat(ratios)], "×"), is_lead)


def row(report: Report) -> Iterator[str]:
    title = report.subject()
    if report.host.binding(report.case.ranks) == "none":
        title += f" on {counted(report.host.threads, 'CPU')}"
    if report.case.types:
        title += ": ringfold's types at equal bytes"
    yield text(8, 18, title, "title")
    left = 8
    for entry in report.entries:
        name = entry.contender.name
        label = f"{name} (failed)" if entry.failure else name
        yield line(name, [(left, 38), (left + 21, 38)])
        yield text(left + 26, 42, label)
        left += 42 + 7 * len(label)
    for column, panel in enumerate(panels(report)):
        yield f'<g transform="translate({PANEL_LEFT + column * PANEL_PITCH},{PANEL_TOP})">'
        yield from panel.shapes()
        yield "</g>"


def draw(reports: list[Report]) -> str:
    drawn = [it for it in reports if it.case.has_curves and it.medians()]
    if not drawn:
        raise RaceError("nothing to plot: no contender finished a race of several sizes")
    shapes = []
    for number, report in enumerate(drawn):
        shapes += [f'<g transform="translate(0,{number * ROW_HEIGHT})">', *row(report), "</g>"]
    notes = [
        f"Medians of {counted(drawn[0].rounds, 'round')} on {drawn[0].host}",
        "; ".join(dict.fromkeys(version for it in drawn for version in it.versions)),
    ]
    top = len(drawn) * ROW_HEIGHT + 4
    shapes += [text(8, top + at * LINE_HEIGHT, note, "small") for at, note in enumerate(notes)]
    height = top + len(notes) * LINE_HEIGHT - 6
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
        f"<title>Latency and bandwidth: {escape('; '.join(it.subject() for it in drawn))}</title>",
        f"<style>{STYLE}</style>",
    ]
    return "\n".join([*head, *shapes, "</svg>"])
