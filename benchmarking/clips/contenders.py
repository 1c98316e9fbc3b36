"""The contenders of the clip job that several suites time, and their timings in this run."""

from __future__ import annotations

from collections.abc import Mapping

from benchmarking.clips.workloads import WORKLOADS, folder_of
from benchmarking.harness import Contender, Taken, Timing

TAKEN: Taken = {}


def ours(workload: str, cores: int | None = None) -> Contender:
    return Contender("benchmarking.clips.product:clips", {"folder": folder_of(workload), "time_checks": True}, cores)


def floor(workload: str, cores: int | None = None) -> Contender:
    return Contender("benchmarking.clips.floor:clips", stream(workload), cores)


def tuned_loop(workload: str, cores: int | None = None) -> Contender:
    return Contender("benchmarking.peers.with_mcap:clips", stream(workload), cores)


def plain_loop(workload: str) -> Contender:
    return Contender("benchmarking.clips.by_hand:loop", {"folder": folder_of(workload)}, 2)


def stream(workload: str) -> dict[str, str]:
    """The arguments of a contender that must be told the codec."""
    return {"folder": folder_of(workload), "codec": WORKLOADS[workload].codec}


def check_agreement(timings: Mapping[str, Timing], exact: tuple[str, ...]) -> None:
    """With the first contender. Scalers differ a little, so the mean level may too, unless a contender is `exact`."""
    first = next(iter(timings.values())).output
    for name, timing in timings.items():
        allowed = 1e-3 if name in exact else 2 * first["frames"]
        if timing.output["frames"] != first["frames"] or abs(timing.output["level"] - first["level"]) > allowed:
            raise AssertionError(f"{name} disagrees: { {name: one.output for name, one in timings.items()} }")
