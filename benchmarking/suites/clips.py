"""Two cameras and joints, read as 3.2 s windows at 10 fps and 256×256, planning included.

The workloads are 105 s of 1280×1024 JPEG at 20 fps; 105 s of 720p H.264 at 30 fps, 4 Mbit/s and GOP 30; and 1,000
VGA H.264 episodes of 2 s. Pictures are real footage with sensor noise; files are zstd chunks of 1 MiB, in the page
cache.

- **The floor** has its packets in memory and its decoders open, in a process for each core. It decodes only what a kept
  frame needs, and JPEG at a quarter of its size. It scales to planar RGB and copies nothing. Its pixels must be the
  product's: all of them in two windows, and a grid of them in every frame. For 1,000 episodes it is timed on 50, which
  have the same packets as the rest.
- **The targets against the floor** ask for 1, 0.85 and 0.7 of the speed of a plain full-size decode on a thread pool.
  In one run, that reached 0.62, 0.96 and 0.94 of the floor.
- **The hand-written loop** uses `mcap`, `av` and Pillow, and converts only the frames that it keeps. **The tuned loop**
  is the one [beside other readers](#beside-other-readers).
- **The GIL** is sampled on each tick of the process's CPU clock, by asking the running thread whether it holds it.
- **The checks** are chunk CRCs and all parsing of codec headers, which includes finding the keyframes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from mcap.reader import make_reader

from benchmarking.clips.by_hand import files_of
from benchmarking.clips.contenders import TAKEN, check_agreement, floor, ours, plain_loop, stream, tuned_loop
from benchmarking.clips.schemas import WINDOW_NS
from benchmarking.clips.workloads import GOP, START, WORKLOADS, folder_of, paged_in
from benchmarking.harness import Contender, Figure, Timing, race, run_once

_TITLES = {"jpeg": "JPEG", "h264": "H.264", "episodes": "1,000 episodes"}
_OF_LOOP = {"jpeg": 4.5, "h264": 3.0}
_OF_FLOOR = {"jpeg": 0.63, "h264": 0.82, "episodes": 0.66}
"""1 × 0.624, 0.85 × 0.959 and 0.7 × 0.936, rounded up: see the method."""
_TWO_CORES = 1.8


def _check_pixels(name: str) -> None:
    end = {"end_ns": START + 2 * WINDOW_NS}
    product = run_once(Contender("benchmarking.clips.product:checksums", {"folder": folder_of(name), **end})).output
    if not product or product != run_once(Contender("benchmarking.clips.floor:checksums", stream(name) | end)).output:
        raise AssertionError(f"On {name}, the floor does not give the product's pixels.")


def _chunk_count(folder: str) -> int:
    count = 0
    for path in files_of(folder):
        with open(path, "rb") as stream:
            count += len(make_reader(stream).get_summary().chunk_indexes)
    return count


def _against_floor(name: str, product: Timing, floor_s: float) -> Figure:
    share, rate = floor_s / product.seconds, product.output["frames"] / product.seconds
    detail = f"{product.seconds:.2f} s, {rate:,.0f} frames/s"
    title = f"{_TITLES[name]}: speed against the floor"
    return Figure(title, share, at_least=_OF_FLOOR[name], detail=detail, of_floor=share)


def _costs(name: str, product: Timing) -> Iterator[Figure]:
    title, done, workload = _TITLES[name], product.output, WORKLOADS[name]
    yield Figure(f"{title}: CPU time that holds the GIL", 100 * done["gil_share"], "%", at_most=10)
    # A kept frame needs the packets from its keyframe on.
    count, step = round(workload.seconds * workload.fps), workload.fps // 10
    in_gops = sum((min(GOP, count - first) - 1) // step * step + 1 for first in range(0, count, GOP))
    needed = 2 * workload.files * (math.ceil(count / step) if workload.codec == "jpeg" else in_gops)
    yield Figure(f"{title}: packets decoded, against those needed", done["packets"] / needed, at_most=1.15)
    chunks = done["chunks"] / _chunk_count(folder_of(name))
    yield Figure(f"{title}: chunks opened, against those needed", chunks, at_most=1.15)
    yield Figure(f"{title}: the checks' share of CPU time", 100 * done["checks"] / product.cpu_seconds, "%", at_most=3)
    yield Figure(f"{title}: peak memory", product.peak_mib, "MiB", at_most=1024)


def _recording(name: str, repeats: int) -> Iterator[Figure]:
    paged_in(folder_of(name))
    _check_pixels(name)
    contenders = {"ours": ours(name), "floor": floor(name), "loop": plain_loop(name)}
    for who, contender in {"ours": ours, "tuned": tuned_loop, "floor": floor}.items():
        contenders |= {f"{who} on {cores}": contender(name, cores) for cores in (2, 1)}
    targets = [
        ("ours", "floor", _OF_FLOOR[name]),
        ("ours", "floor", 1),
        ("ours on 2", "ours on 1", _TWO_CORES),
        ("ours on 2", "tuned on 2", 1),
    ]
    timings = race(contenders, repeats, targets, taken=TAKEN)
    check_agreement(timings, exact=tuple(timings.keys() - {"loop"}))
    seconds = {who: timing.seconds for who, timing in timings.items()}
    gains = {who: seconds[f"{who} on 1"] / seconds[f"{who} on 2"] for who in ("ours", "tuned", "floor")}
    yield _against_floor(name, timings["ours"], seconds["floor"])
    title, of_loop = _TITLES[name], seconds["loop"] / seconds["ours on 2"]
    yield Figure(f"{title}: against the hand-written loop, on 2 cores", of_loop, at_least=_OF_LOOP[name])
    detail = f"the tuned loop: {gains['tuned']:.2f}×; the floor: {gains['floor']:.2f}×"
    yield Figure(f"{title}: from 1 core to 2", gains["ours"], at_least=_TWO_CORES, detail=detail)
    yield from _costs(name, timings["ours"])


def _episodes(repeats: int) -> Iterator[Figure]:
    paged_in(folder_of("episodes"))
    _check_pixels("4 episodes")
    few = "50 episodes"
    # The floor's rounds lie on both sides of the product's.
    race({"floor": floor(few)}, 1, taken=(own := {}))
    product = race({"ours": ours("episodes")}, repeats, taken=TAKEN)["ours"]
    part = race({"floor": floor(few)}, max(3, repeats), taken=own)["floor"]
    times = WORKLOADS["episodes"].files // WORKLOADS[few].files
    whole = Timing(times * part.seconds, 0, 0, {name: times * value for name, value in part.output.items()})
    check_agreement({"ours": product, "floor": whole}, exact=("floor",))
    yield _against_floor("episodes", product, whole.seconds)
    yield from _costs("episodes", product)


def run(repeats: int) -> Iterator[Figure]:
    for name in _OF_LOOP:
        yield from _recording(name, repeats)
    yield from _episodes(repeats)
