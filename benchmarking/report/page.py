"""The page: for each suite its chart, its figures, its method and its command."""

from __future__ import annotations

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarking import suites
from benchmarking.harness import Figure
from benchmarking.report.stored import Result

_TITLES = {
    "peers": "Beside other readers",
    "clips": "Clips",
    "scaling": "Scaling and start-up",
    "fleet": "A fleet",
    "fleet_training": "Training on a fleet",
    "nvdec": "Decoding on a GPU",
    "samples": "Aligned samples",
    "messages": "Typed messages",
    "remote": "Remote storage",
    "annotate": "Annotating",
    "prepare": "Preparing shards",
    "lerobot": "LeRobot",
    "training": "Training",
    "trainers": "Training with a frame cache",
    "link": "Linked LeRobot datasets",
    "policy": "A policy's sample",
    "point_clouds": "Point clouds",
    "audit": "Auditing",
    "report": "The audit's report",
}
_OPENING = """\
`python -m benchmarking` runs every suite and writes this page. Name suites to run only those, or pass `--report-only`
to rewrite the page from `benchmarking/results`. It needs Linux, a C compiler, `micromamba` and the `dev` extra.

Contenders take turns, each in a fresh process with no kept plans, and the median counts. A ratio carries over to other
machines better than a time does, but on a shared machine it can move by a fifth or more. So in the races of clips,
messages, remote decoding, `prepare` and training, contenders that come within a fifth of a target, on either side, get
at least three rounds. The slow hand-written loop does not.

A floor is the least work that gives the same pixels, on all cores, with its input in memory. Nothing should beat one,
and whatever does is flagged.
"""


def number(value: float, digits: int = 3) -> str:
    places = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{0 if value == round(value) else places}f}".replace("-", "−")


def _with_unit(text: str, unit: str) -> str:
    return f"{text}{unit}" if unit in ("×", "%") else f"{text} {unit}".strip()


def _target(figure: Figure) -> str:
    bounds = (("≥", figure.at_least), ("≤", figure.at_most))
    return ", ".join(_with_unit(f"{sign} {bound:,g}", figure.unit) for sign, bound in bounds if bound is not None)


def _table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def _row(figure: Figure) -> list[str]:
    verdict = "" if not _target(figure) else "met" if figure.met else "**missed**"
    if figure.beats_floor:
        verdict = f"{verdict} **beats the floor**".strip()
    return [figure.name, _with_unit(number(figure.value), figure.unit), _target(figure), verdict, figure.detail]


def _method(suite: str) -> str:
    # Importing a suite would need its peers to be installed.
    source = Path(suites.__file__).with_name(f"{suite}.py").read_text()
    return f"{ast.get_docstring(ast.parse(source))}\n"


def _main_run(results: Mapping[str, Result]) -> list[str]:
    """The suites of the run that measured most of them, if there is one."""
    runs = Counter(result.run for result in results.values() if result.run)
    return [suite for suite, result in results.items() if 2 * runs[result.run] > len(results)]


def _blocks(results: Mapping[str, Result], images: Mapping[str, str]) -> Iterator[str]:
    titles = {suite: title for suite, title in _TITLES.items() if suite in results}
    titles |= {suite: suite.capitalize() for suite in results if suite not in titles}
    yield "# Performance\n"
    if together := _main_run(results):
        result, but = (
            results[together[0]],
            "" if len(together) == len(results) else ", unless their suite names another",
        )
        command = f"`python -m benchmarking --repeats {result.repeats}`"
        yield f"All figures come from one run of {command} on {result.hardware}{but}.\n"
    yield _OPENING
    overview = []
    for suite, title in titles.items():
        held = [figure for figure in results[suite].figures if _target(figure)]
        link = f"[{title}](#{re.sub(r'[^a-z0-9-]', '', title.lower().replace(' ', '-'))})"
        missed = [figure.name for figure in held if not figure.met]
        missed += [f"Beats the floor: {figure.name}" for figure in results[suite].figures if figure.beats_floor]
        count = f"{sum(figure.met for figure in held)} of {len(held)}" if held else ""
        overview.append([link, count, "<br>".join(missed)])
    yield _table(["Suite", "Targets met", "Missed"], overview)
    for suite, title in titles.items():
        result = results[suite]
        summary, _, method = _method(suite).partition("\n\n")
        yield f"## {title}\n"
        yield summary.rstrip() + "\n"
        if suite in images:
            yield f"![{title}]({images[suite]})\n"
        yield _table(["Figure", "Value", "Target", "Result", "Detail"], [_row(figure) for figure in result.figures])
        if method:
            yield method
        if suite not in together:
            yield f"Measured by `python -m benchmarking {suite} --repeats {result.repeats}` on {result.hardware}.\n"


def markdown(results: Mapping[str, Result], images: Mapping[str, str]) -> str:
    """`images` has the address of a suite's chart, where it has one."""
    return "\n".join(_blocks(results, images))
