"""Writes the page and its charts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from benchmarking.report.charts import CHARTS, draw
from benchmarking.report.page import markdown
from benchmarking.report.stored import Result


def write_report(results: Mapping[str, Result], docs: Path) -> Path:
    charts = {suite: chart for suite, chart in CHARTS.items() if suite in results}
    for suite, chart in charts.items():
        draw(chart, results[suite], docs / "images")
    page = docs / "performance.md"
    page.write_text(markdown(results, {suite: f"images/{chart.file}" for suite, chart in charts.items()}))
    return page
