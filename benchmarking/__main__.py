"""Runs the suites and stores their figures."""

from __future__ import annotations

import argparse
import json
import os
import pkgutil
import platform
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from benchmarking import suites
from benchmarking.harness import ROOT

RESULTS = ROOT / "benchmarking" / "results"


def _hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{len(os.sched_getaffinity(0))} cores of {model}, Python {platform.python_version()}"


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarking", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite named {', '.join(sorted(unknown))}")
    os.environ.update(DO_NOT_TRACK="1", DAFT_ANALYTICS_ENABLED="0", DAFT_PROGRESS_BAR="0", RAY_USAGE_STATS_ENABLED="0")
    for name in arguments.suites or known:
        figures = []
        for figure in import_module(f"{suites.__name__}.{name}").run(arguments.repeats):
            verdict = "" if figure.met else "MISSED"
            print(f"{name}: {figure.name}: {figure.value:.3g} {figure.unit} {verdict} {figure.detail}", flush=True)
            figures.append(asdict(figure))
        result = {"hardware": _hardware(), "repeats": arguments.repeats, "figures": figures}
        (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
