"""Times contenders in fresh processes, interleaved and repeated."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
CACHE = ROOT / ".cache" / "benchmarking"
SHARED = Path(os.environ.get("DAFT_MCAP_DATA", ROOT.parent / "shared" / "data"))


@dataclass(frozen=True)
class Figure:
    """One reported number. `at_least` or `at_most` is its target, where it has one."""

    name: str
    value: float
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


Suite = Callable[[int], Iterator[Figure]]
"""The `run(repeats)` of a module in `benchmarking.suites`. The module's docstring is its method."""


@dataclass(frozen=True)
class Contender:
    """`function` ("module:name") takes `arguments`, does the untimed set-up, and returns the work to be timed.

    The work returns a small JSON value that describes its output, so that contenders can be compared.
    """

    function: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    cores: int | None = None
    python: str = sys.executable


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: Any


def run_once(contender: Contender) -> Timing:
    cores = sorted(os.sched_getaffinity(0))[: contender.cores]
    done = subprocess.run(
        [contender.python, "-m", "benchmarking.harness", contender.function, json.dumps(contender.arguments)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    return Timing(**json.loads(done.stdout.splitlines()[-1]))


def race(contenders: Mapping[str, Contender], repeats: int) -> dict[str, Timing]:
    """The median timing of each contender, from rounds in which all take turns."""
    rounds = [{name: run_once(contender) for name, contender in contenders.items()} for _ in range(repeats)]
    return {name: _median([timings[name] for timings in rounds]) for name in contenders}


def _median(timings: Sequence[Timing]) -> Timing:
    return Timing(
        statistics.median(timing.seconds for timing in timings),
        statistics.median(timing.cpu_seconds for timing in timings),
        statistics.median(timing.peak_mib for timing in timings),
        timings[0].output,
    )


def _peak_mib() -> float:
    # getrusage would count the parent's memory at the time of the fork.
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1024


if __name__ == "__main__":
    module, name = sys.argv[1].split(":")
    work = getattr(import_module(module), name)(**json.loads(sys.argv[2]))
    began, cpu_began = time.perf_counter(), time.process_time()
    output = work()
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
    print(
        "\n" + json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mib": _peak_mib(), "output": output})
    )
