"""Time and memory at ten times the length, the files and the channels; planning; small messages; start-up.

The job is that of the `clips` suite, on two VGA H.264 cameras at 30 fps and 1.5 Mbit/s. These decode faster than 720p
and put more clips into a task, so they fill the queues sooner. Memory is the process's peak resident size.

- **Length** is one recording of 105 s and one of 1,050 s. **Files** are 50 and 500 episodes of 2 s. **Channels** are
  100 and 1,000 in a recording of 105 s; those that are added have ten small messages a second, and are not selected.
- **The slow step** is a UDF after the read that sleeps on each clip for longer than the clip takes to decode. It also
  runs on the JPEG recording, which has the most bytes to a clip.
- **Planning** takes 1,000 and 10,000 files of 100 messages as far as the list of tasks, and counts all threads' CPU.
- **Small messages** are a million `JointState`s in one file. We make every column, `row_id` too; the `mcap` reader
  iterates in file order, which is its fastest.
- **Start-up** is the median wall time of at least five fresh interpreters. The package imports lazily, so the cost of
  reaching `dm.read` is given too. `show()` is the first query of its process, on 1,050 s of 720p in the page cache.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarking.clips.workloads import WORKLOADS, Workload, folder_of, paged_in, small_messages
from benchmarking.harness import Contender, Figure, race

_PRODUCT = "benchmarking.clips.product:"
_EPISODE = WORKLOADS["episodes"]
_VGA = replace(_EPISODE, files=1, seconds=105)
_LENGTHS = {"vga": _VGA, "vga x10": replace(_VGA, seconds=1050)}
_PAUSE_S = 0.3


def _growth(title: str, pair: dict[str, Workload], repeats: int, pause_s: float = 0) -> Iterator[Figure]:
    contenders = {
        name: Contender(_PRODUCT + "clips", {"folder": paged_in(folder_of(name, workload)), "pause_s": pause_s})
        for name, workload in pair.items()
    }
    small, large = race(contenders, repeats).values()
    for timing, workload in zip((small, large), pair.values(), strict=True):
        if timing.output["frames"] != 2 * 10 * workload.seconds * workload.files:
            raise AssertionError(f"{workload} gave {timing.output['frames']} frames.")
    yield Figure(
        f"{title}: time", large.seconds / small.seconds, detail=f"{small.seconds:.1f} s to {large.seconds:.1f} s"
    )
    yield Figure(
        f"{title}: memory",
        large.peak_mib / small.peak_mib,
        at_most=1.2 if pair is _LENGTHS else None,
        detail=f"{small.peak_mib:.0f} MiB to {large.peak_mib:.0f} MiB",
    )
    yield Figure(f"{title}: peak memory", max(small.peak_mib, large.peak_mib), "MiB", at_most=1024)


def _clips(repeats: int) -> Iterator[Figure]:
    yield from _growth("10× the length", _LENGTHS, repeats)
    yield from _growth("10× the length, with a slow step", _LENGTHS, repeats, _PAUSE_S)
    yield from _growth("10× the files", {f"{n} episodes": replace(_EPISODE, files=n) for n in (50, 500)}, repeats)
    channels = {f"vga {n} channels": replace(_VGA, idle_channels=n - 3) for n in (100, 1000)}
    yield from _growth("10× the channels", channels, repeats)
    slow = Contender(_PRODUCT + "clips", {"folder": paged_in(folder_of("jpeg")), "pause_s": 2 * _PAUSE_S})
    yield Figure("JPEG, with a slow step: peak memory", race({"": slow}, repeats)[""].peak_mib, "MiB", at_most=1024)


def _planning(repeats: int) -> Iterator[Figure]:
    contenders = {
        str(n): Contender(_PRODUCT + "plan", {"folder": paged_in(small_messages(n, 100))}) for n in (1000, 10_000)
    }
    few, many = race(contenders, repeats).values()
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
    show = Contender(_PRODUCT + "first_show", {"folder": paged_in(folder_of("h264 x10"))})
    yield Figure("The first `show()` of a 1 GB file", race({"": show}, max(3, repeats))[""].seconds, "s", at_most=1)


def run(repeats: int) -> Iterator[Figure]:
    for part in (_clips, _planning, _small_messages, _start_up):
        yield from part(repeats)
