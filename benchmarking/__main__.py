"""Runs the suites, stores their figures, and writes docs/performance.md from all that are stored."""

from __future__ import annotations

import argparse
import os
import pkgutil
import secrets
import sys
import time
import traceback
from importlib import import_module

from benchmarking import suites
from benchmarking.harness import ROOT
from benchmarking.report import stored

_FIRST = ("clips", "peers", "scaling")
"""They share timings, so they run one after another."""


def _measure(suite: str, repeats: int, run: str) -> None:
    figures, began = [], time.monotonic()
    for figure in import_module(f"{suites.__name__}.{suite}").run(repeats):
        verdict = ("" if figure.met else "MISSED") + " BEATS THE FLOOR" * figure.beats_floor
        print(f"{suite}: {figure.name}: {figure.value:.3g} {figure.unit} {verdict} {figure.detail}", flush=True)
        figures.append(figure)
    print(f"{suite} took {time.monotonic() - began:.0f} s", flush=True)
    # A suite that cannot run on this machine keeps the figures of one where it could.
    if figures:
        stored.save(suite, stored.Result(stored.hardware(), repeats, figures, run))


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarking", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--repeats", type=int, default=3, help="rounds of each race, of which the median counts")
    report = parser.add_mutually_exclusive_group()
    report.add_argument("--report-only", action="store_true", help="rewrite the page without measuring")
    report.add_argument("--no-report", action="store_true", help="only measure, which needs no Matplotlib")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite named {', '.join(sorted(unknown))}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    os.environ.update(DO_NOT_TRACK="1", DAFT_ANALYTICS_ENABLED="0", DAFT_PROGRESS_BAR="0", RAY_USAGE_STATS_ENABLED="0")
    os.environ["DAFT_MCAP_PLANS"] = "off"
    everything = [*_FIRST, *(suite for suite in known if suite not in _FIRST)]
    run, failed = secrets.token_hex(4), []
    for suite in [] if arguments.report_only else arguments.suites or everything:
        try:
            _measure(suite, arguments.repeats, run)
        except Exception:
            traceback.print_exc()
            failed.append(suite)
    if not arguments.no_report:
        from benchmarking.report.write import write_report

        print(f"Wrote {write_report(stored.load(), ROOT / 'docs')}")
    if failed:
        sys.exit(f"These suites failed, and keep their earlier figures: {', '.join(failed)}")


if __name__ == "__main__":
    main()
