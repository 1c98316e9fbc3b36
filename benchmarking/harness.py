"""Times contenders in fresh processes, interleaved and repeated."""

from __future__ import annotations

import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
CACHE = (ROOT / ".cache").resolve() / "benchmarking"
SHARED = Path(os.environ.get("DAFT_MCAP_DATA", ROOT.parent / "shared" / "data"))
_CLOSE, _ROUNDS_IF_CLOSE = 1.2, 3
_LONGEST_S = 900


@dataclass(frozen=True)
class Figure:
    """One reported number. `at_least` or `at_most` is its target, where it has one."""

    name: str
    value: float
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""
    of_floor: float | None = None
    """The contender's speed over its floor's, where it has one. The page flags any that is over 1."""

    @property
    def beats_floor(self) -> bool:
        return self.of_floor is not None and self.of_floor > 1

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


Taken = dict[str, list[Timing]]
"""The timings of each contender so far."""


def _cores(contender: Contender) -> list[int]:
    return sorted(os.sched_getaffinity(0))[: contender.cores]


def run_once(contender: Contender) -> Timing:
    """Each run is a first one: it finds no plan that another has kept."""
    cores = _cores(contender)
    with tempfile.TemporaryDirectory() as plans:
        done = subprocess.run(
            [contender.python, "-m", "benchmarking.harness", contender.function, json.dumps(contender.arguments)],
            cwd=ROOT,
            env=os.environ | {"DAFT_MCAP_PLANS": plans},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            timeout=_LONGEST_S,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
    return Timing(**json.loads(done.stdout.splitlines()[-1]))


def race(
    contenders: Mapping[str, Contender],
    repeats: int,
    targets: Iterable[tuple[str, str, float]] = (),
    speed: Callable[[Timing], float] = lambda timing: 1 / timing.seconds,
    taken: Taken | None = None,
) -> dict[str, Timing]:
    """The median timing of each contender, from rounds in which all take turns.

    A target names two contenders and the ratio of speeds that is asked of them. Where they come within a fifth of it,
    on either side, both get at least three rounds. Races that share `taken` run no round twice.
    """
    taken = {} if taken is None else taken
    timings = {
        name: taken.setdefault(json.dumps([one.function, one.arguments, _cores(one), one.python], sort_keys=True), [])
        for name, one in contenders.items()
    }

    def take_turns(names: Sequence[str], rounds: int) -> dict[str, Timing]:
        for done in range(rounds):
            for name in names:
                if len(timings[name]) <= done:
                    timings[name].append(run_once(contenders[name]))
        return {name: _median(own) for name, own in timings.items()}

    first, close = take_turns(list(contenders), repeats), set()
    for one, other, target in targets:
        if 1 / _CLOSE < speed(first[one]) / speed(first[other]) / target < _CLOSE:
            close |= {one, other}
    return take_turns([name for name in contenders if name in close], _ROUNDS_IF_CLOSE)


def _median(timings: Sequence[Timing]) -> Timing:
    """Also of each number in an output that is a dictionary."""
    output = timings[0].output
    if isinstance(output, dict):
        numbers = [name for name, value in output.items() if isinstance(value, int | float)]
        output = output | {name: statistics.median_low(one.output[name] for one in timings) for name in numbers}
    return Timing(
        statistics.median(timing.seconds for timing in timings),
        statistics.median(timing.cpu_seconds for timing in timings),
        statistics.median(timing.peak_mib for timing in timings),
        output,
    )


def _peak_mib() -> float:
    # getrusage would count the parent's memory at the time of the fork.
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1024


if __name__ == "__main__":
    module, name = sys.argv[1].split(":")
    work = getattr(import_module(module), name)(**json.loads(sys.argv[2]))
    # Imports leave a full collection due, which would fall into some contenders' time by chance.
    gc.collect()
    began, cpu_began = time.perf_counter(), time.process_time()
    output = work()
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
    print(
        "\n" + json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mib": _peak_mib(), "output": output})
    )
