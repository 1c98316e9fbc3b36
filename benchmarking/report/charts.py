"""Bar charts of figures that are named "panel: bar"."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarking.harness import Figure
from benchmarking.report.page import number
from benchmarking.report.stored import Result

_OURS, _OTHER, _INK, _FAINT = "#6d28d9", "#aab2c0", "#1f2430", "#667085"
_STYLE = {"font.size": 10, "text.color": _INK, "ytick.labelcolor": _INK, "svg.hashsalt": "daft-mcap"}
_Panels = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Chart:
    file: str
    title: str
    subtitle: str
    panels: Callable[[Iterable[Figure]], _Panels]
    stressed: Callable[[str], bool]
    unit: str = ""
    one_scale: bool = False


def _rates(figures: Iterable[Figure]) -> _Panels:
    panels: _Panels = defaultdict(dict)
    for figure in figures:
        if figure.unit == "frames/s":
            panel, _, bar = figure.name.replace("`", "").partition(": ")
            panels[panel][bar] = figure.value
    return panels


def _growth(figures: Iterable[Figure]) -> _Panels:
    panels: _Panels = {"Time": {}, "Peak memory": {}}
    for figure in figures:
        bar, _, measure = figure.name.partition(": ")
        if measure in ("time", "memory"):
            panels["Time" if measure == "time" else "Peak memory"][bar] = figure.value
    return panels


CHARTS = {
    "peers": Chart(
        "speed.svg",
        "From MCAP files to decoded clips, in frames per second",
        "Two cameras at 10 fps and 256×256",
        _rates,
        lambda bar: bar == "daft-mcap",
    ),
    "scaling": Chart(
        "scaling.svg",
        "What ten times as much costs",
        "Two VGA H.264 cameras, read as clips",
        _growth,
        lambda bar: True,
        unit="×",
        one_scale=True,
    ),
    "nvdec": Chart(
        "nvdec.svg",
        "NVDEC beside the CPU decoder, in frames per second",
        "H.264 to 256×256 RGB in host memory",
        _rates,
        lambda bar: bar == "CPU",
    ),
}


def _panel(axes: plt.Axes, chart: Chart, bars: list[str], values: Mapping[str, float], longest: float) -> None:
    for place, bar in enumerate(bars):
        if bar not in values:
            axes.text(0, place, "–", va="center", color=_FAINT)
            continue
        look = {"color": _OURS if chart.stressed(bar) else _OTHER}
        if "floor" in bar:
            look = {"color": "white", "edgecolor": _OTHER, "hatch": "////"}
        drawn = axes.barh(place, values[bar], 0.68, **look)
        weight = "bold" if chart.stressed(bar) else "normal"
        axes.bar_label(drawn, [number(values[bar]) + chart.unit], padding=4, fontweight=weight)
    axes.set(xlim=(0, 1.25 * longest), xticks=[], ylim=(len(bars) - 0.5, -0.6))
    axes.set_yticks(range(len(bars)), bars)
    axes.tick_params(length=0, pad=8)
    axes.spines[:].set_visible(False)


def draw(chart: Chart, result: Result, folder: Path) -> None:
    panels = chart.panels(result.figures)
    bars = list(max(panels.values(), key=len))
    height = 1.3 + 0.33 * len(bars)
    with plt.rc_context(_STYLE):
        picture, row = plt.subplots(1, len(panels), figsize=(10, height), sharey=True, squeeze=False)
        for axes, (name, values) in zip(row[0], panels.items(), strict=True):
            scaled = panels.values() if chart.one_scale else [values]
            _panel(axes, chart, bars, values, max(max(one.values()) for one in scaled))
            axes.set_title(name, loc="left", fontsize=10.5, fontweight="bold")
        picture.text(0.015, 1 - 0.32 / height, chart.title, fontsize=14, fontweight="bold")
        picture.text(0.015, 1 - 0.57 / height, f"{chart.subtitle}. {result.hardware}.", color=_FAINT)
        picture.tight_layout(rect=(0, 0, 1, 1 - 0.7 / height))
        folder.mkdir(parents=True, exist_ok=True)
        picture.savefig(folder / chart.file, metadata={"Date": None})
        plt.close(picture)
