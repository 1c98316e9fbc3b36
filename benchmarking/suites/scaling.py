"""Time and memory at ten times the length, the files and the channels; planning; small messages; start-up.

The job is that of the `clips` suite, on two VGA H.264 cameras at 30 fps and 1.5 Mbit/s. These decode faster than 720p
and put more clips into a task, so they fill the queues sooner. Memory is the process's peak resident size.

- **Length** is one recording of 105 s and one of 1,050 s. **Files** are 100 and 1,000 episodes of 2 s. **Channels**
  are 100 and 1,000 in a recording of 105 s; the added ones have ten small messages a second, and are not selected.
- **The slow step** is a UDF after the read that sleeps on each clip for longer than the clip takes to decode. It also
  runs on 105 s and 1,050 s of the JPEG recording, which has the most bytes to a clip. The latter sleeps so much that it
  runs beside the other slow runs.
- **The raw window** is 10 s of one 1080p `rgb8` camera at 30 fps in zstd chunks, with every frame resized to 224×224.
- **Planning** takes 1,000 and 10,000 files of 100 messages as far as the list of tasks, and counts all threads' CPU.
- **Small messages** are a million `JointState`s in one file. We make every column, `row_id` too; the `mcap` reader
  iterates in file order, which is its fastest.
- **Start-up** is the median wall time of at least five fresh interpreters. The package imports lazily, so the cost of
  reaching `dm.read` is given too. `show()` is the first query of its process, on 1,050 s of 720p in the page cache.
  Where Ray and pandas are installed, as here, Daft and PyArrow import them during that query.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarking.clips import contenders as shared
from benchmarking.clips.workloads import WORKLOADS, Workload, folder_of, paged_in, raw_1080p, small_messages
from benchmarking.harness import Contender, Figure, Timing, race

_PRODUCT = "benchmarking.clips.product:"
_VGA = replace(WORKLOADS["episodes"], files=1, seconds=105)
_LENGTHS = {"vga": _VGA, "vga x10": replace(_VGA, seconds=1050)}
_CHANNELS = {f"vga {n} channels": replace(_VGA, idle_channels=n - 3) for n in (100, 1000)}
_PAUSE_S = 0.3
_MOST_GROWTH = 1.15


def _timed(workloads: dict[str, Workload], repeats: int, pause_s: float = 0) -> list[Timing]:
    contenders = {
        name: Contender(_PRODUCT + "clips", {"folder": paged_in(folder_of(name, workload)), "pause_s": pause_s})
        for name, workload in workloads.items()
    }
    return _complete(race(contenders, repeats), workloads)


def _complete(timings: dict[str, Timing], workloads: dict[str, Workload]) -> list[Timing]:
    for name, timing in timings.items():
        if timing.output["frames"] != 2 * 10 * workloads[name].seconds * workloads[name].files:
            raise AssertionError(f"{workloads[name]} gave {timing.output['frames']} frames.")
    return list(timings.values())


def _growth(title: str, small: Timing, large: Timing, at_most: float | None = None) -> Iterator[Figure]:
    detail = f"{small.seconds:.1f} s to {large.seconds:.1f} s"
    yield Figure(f"{title}: time", large.seconds / small.seconds, detail=detail)
    detail = f"{small.peak_mib:.0f} MiB to {large.peak_mib:.0f} MiB"
    yield Figure(f"{title}: memory", large.peak_mib / small.peak_mib, at_most=at_most, detail=detail)
    yield Figure(f"{title}: peak memory", max(small.peak_mib, large.peak_mib), "MiB", at_most=1024)


def _clips(repeats: int) -> Iterator[Figure]:
    yield from _growth("10× the length", *_timed(_LENGTHS, repeats), _MOST_GROWTH)
    for name in (files := ("100 episodes", "episodes")):
        paged_in(folder_of(name))
    timings = race({name: shared.ours(name) for name in files}, repeats, taken=shared.TAKEN)
    yield from _growth("10× the files", *_complete(timings, WORKLOADS))
    yield from _growth("10× the channels", *_timed(_CHANNELS, repeats))


def _memory(repeats: int) -> Iterator[Figure]:
    def slow_jpeg(name: str) -> Timing:
        return _timed({name: WORKLOADS[name]}, repeats, 2 * _PAUSE_S)[0]

    with ThreadPoolExecutor(1) as beside:
        long = beside.submit(slow_jpeg, "jpeg x10")
        yield from _growth("10× the length, with a slow step", *_timed(_LENGTHS, repeats, _PAUSE_S), _MOST_GROWTH)
        short = slow_jpeg("jpeg")
        raw = race({"raw": Contender(_PRODUCT + "raw_window", {"folder": paged_in(raw_1080p())})}, repeats)["raw"]
    yield from _growth("10× the length of JPEG, with a slow step", short, long.result(), _MOST_GROWTH)
    if raw.output != [[300, 224, 224, 3]]:
        raise AssertionError(f"The raw window gave clips of {raw.output}.")
    yield Figure("A 10 s window of raw 1080p, resized to 224: peak memory", raw.peak_mib, "MiB", at_most=1024)


def _planning(repeats: int) -> Iterator[Figure]:
    contenders = {
        str(n): Contender(_PRODUCT + "plan", {"folder": paged_in(small_messages(n, 100))}) for n in (1000, 10_000)
    }
    few, many = race(contenders, max(3, repeats)).values()
    if (few.output, many.output) != (1000, 10_000):
        raise AssertionError(f"Planning opened {few.output} and {many.output} files.")
    detail = f"{many.seconds:.2f} s in all, {many.peak_mib:.0f} MiB"
    yield Figure("Planning 10,000 files: CPU for each", many.cpu_seconds / 10, "ms", at_most=1, detail=detail)
    yield Figure(
        "Planning 10,000 files: CPU for each, against 1,000 files",
        many.cpu_seconds / 10 / few.cpu_seconds,
        at_most=1.2,
        detail=f"{few.cpu_seconds:.2f} s to {many.cpu_seconds:.2f} s",
    )


def _small_messages(repeats: int) -> Iterator[Figure]:
    arguments = {"folder": paged_in(small_messages(1, 1_000_000))}
    contenders = {
        name: Contender(f"benchmarking.clips.{name}:count_messages", arguments) for name in ("product", "by_hand")
    }
    ours, theirs = race(contenders, repeats).values()
    if ours.output != theirs.output:
        raise AssertionError(f"We read {ours.output} bytes of payloads, and `mcap` {theirs.output}.")
    yield Figure(
        "A million small messages, against the `mcap` reader",
        theirs.seconds / ours.seconds,
        at_least=10,
        detail=f"{ours.seconds:.2f} s against {theirs.seconds:.2f} s",
    )


def _start_up(repeats: int) -> Iterator[Figure]:
    commands = {
        "daft": [sys.executable, "-c", "import daft"],
        "ours": [sys.executable, "-c", "import daft_mcap"],
        "read": [sys.executable, "-c", "from daft_mcap import read"],
        "help": [str(Path(sys.executable).with_name("daft-mcap")), "--help"],
    }
    contenders = {
        name: Contender("benchmarking.commands:command", {"words": words}) for name, words in commands.items()
    }
    daft, ours, read, usage = (timing.seconds for timing in race(contenders, max(5, repeats)).values())
    yield Figure(
        "`import daft_mcap`, less `import daft`",
        ours - daft,
        "s",
        at_most=0.15,
        detail=f"{ours:.2f} s and {daft:.2f} s",
    )
    yield Figure("`from daft_mcap import read`, less `import daft`", read - daft, "s")
    yield Figure("`daft-mcap --help`", usage, "s", at_most=0.3)
    folder = paged_in(folder_of("h264 x10"))
    imports = {"fresh": [], "imported": ["ray", "pandas"]}
    shows = {
        name: Contender(_PRODUCT + "first_show", {"folder": folder, "imports": own}) for name, own in imports.items()
    }
    fresh, imported = race(shows, max(3, repeats)).values()
    yield Figure("The first `show()` of a 1 GB file", fresh.seconds, "s", at_most=1)
    yield Figure("The same, with Ray and pandas imported before", imported.seconds, "s")


def run(repeats: int) -> Iterator[Figure]:
    for part in (_clips, _memory, _planning, _small_messages, _start_up):
        yield from part(repeats)
