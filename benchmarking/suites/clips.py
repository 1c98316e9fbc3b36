"""Two cameras and joints, read as 3.2 s windows at 10 fps and 256×256, planning included.

The workloads are 105 s of 1280×1024 JPEG at 20 fps; 105 s of 720p H.264 at 30 fps, 4 Mbit/s and GOP 30; and 1,000
VGA H.264 episodes of 2 s. Pictures are real footage with sensor noise; files are zstd chunks of 1 MiB, in the page
cache. The floor has its packets in memory already, decodes them at full size and scales the kept frames as the product
does, on all cores.

The hand-written loop uses `mcap`, `av` and Pillow, and converts only the frames that it keeps. The checks
are chunk CRCs and all parsing of codec headers, which includes finding the keyframes.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping

from mcap.reader import make_reader

from benchmarking.clips.by_hand import files_of
from benchmarking.clips.workloads import GOP, WORKLOADS, folder_of, paged_in
from benchmarking.harness import Contender, Figure, Timing, race

_PRODUCT, _BY_HAND = "benchmarking.clips.product:", "benchmarking.clips.by_hand:"
_TARGETS = {"jpeg": ("JPEG", 1.0, 4.5), "h264": ("H.264", 0.85, 3.0), "episodes": ("1,000 episodes", 0.7, None)}


def check_agreement(timings: Mapping[str, Timing]) -> None:
    """Scalers differ a little, so the mean level may too."""
    first, *others = (timing.output for timing in timings.values())
    for other in others:
        if other["frames"] != first["frames"] or abs(other["level"] - first["level"]) > 2 * first["frames"]:
            raise AssertionError(f"The contenders disagree: { {name: one.output for name, one in timings.items()} }")


def _chunk_count(folder: str) -> int:
    count = 0
    for path in files_of(folder):
        with open(path, "rb") as stream:
            count += len(make_reader(stream).get_summary().chunk_indexes)
    return count


def run(repeats: int) -> Iterator[Figure]:
    for name, (title, of_floor, of_loop) in _TARGETS.items():
        arguments = {"folder": (folder := paged_in(folder_of(name)))}
        contenders = {
            "product": Contender(_PRODUCT + "clips", arguments | {"time_checks": True}),
            "floor": Contender(_BY_HAND + "floor", arguments),
        }
        if of_loop:
            contenders["loop"] = Contender(_BY_HAND + "loop", arguments, cores=2)
            contenders["one core"] = Contender(_PRODUCT + "clips", arguments, cores=1)
            if len(os.sched_getaffinity(0)) != 2:
                contenders["two cores"] = Contender(_PRODUCT + "clips", arguments, cores=2)
        timings = race(contenders, repeats)
        check_agreement(timings)
        ours, done, workload = timings["product"], timings["product"].output, WORKLOADS[name]
        detail = f"{ours.seconds:.2f} s, {done['frames'] / ours.seconds:,.0f} frames/s"
        yield Figure(
            f"{title}: speed against the floor",
            timings["floor"].seconds / ours.seconds,
            at_least=of_floor,
            detail=detail,
        )
        if of_loop:
            two = timings.get("two cores", ours).seconds
            yield Figure(
                f"{title}: against the hand-written loop, on 2 cores", timings["loop"].seconds / two, at_least=of_loop
            )
            yield Figure(f"{title}: from 1 core to 2", timings["one core"].seconds / two, at_least=1.8)
        # A kept frame needs the packets from its keyframe on.
        count, step = round(workload.seconds * workload.fps), workload.fps // 10
        in_gops = sum((min(GOP, count - first) - 1) // step * step + 1 for first in range(0, count, GOP))
        needed = 2 * workload.files * (math.ceil(count / step) if workload.codec == "jpeg" else in_gops)
        yield Figure(f"{title}: packets decoded, against those needed", done["packets"] / needed, at_most=1.15)
        yield Figure(
            f"{title}: chunks opened, against those needed", done["chunks"] / _chunk_count(folder), at_most=1.15
        )
        yield Figure(f"{title}: the checks' share of CPU time", 100 * done["checks"] / ours.cpu_seconds, "%", at_most=3)
        yield Figure(f"{title}: peak memory", ours.peak_mib, "MiB", at_most=1024)
