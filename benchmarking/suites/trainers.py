"""Samples per second under a global shuffle, as LeRobot's and most other trainers read: the recordings through a
`FrameCache`, against the fastest of LeRobot's converted copies.

All go through a `DataLoader` with `shuffle=True`, two spawned workers, batches of 32 and no `collate_fn`. A sample is
two uint8 RGB frames at the cameras' own size, 14 joints of state, and a chunk of 50 actions. There are six episodes of
16 s, with two 640×480 H.264 cameras at 30 fps and 2 Mbit/s and a keyframe every 30 frames. A run is one epoch. It
counts making the dataset, and not starting the workers. Recordings, copy and cache all fit in the operating system's
page cache; a cache that does not needs a disk that reads 0.9 MB for each lossless sample.

- **The copy** is written by LeRobot itself, at its default settings: AV1, with a keyframe every second frame.
  Converting is not counted. `LeRobotDataset` reads it as MP4 and Parquet files.
- **Lance** has the same videos as blobs, in the one layout that `lerobot-lancedb` 0.3.1 writes. It is read by that
  package's `LanceDBDataset`, which takes less CPU than LeRobot 0.7.1's own reader of it; [Training](#training) has
  both. **The fastest copy** is the faster of the files and Lance.
- **Cold** is the first epoch of `McapMapDataset`, from an empty cache. **Warm** has a new dataset and new workers.
  Most of a cold epoch goes to decoding each packet once, and to filling the page cache. On a virtual machine that gives
  its free memory back to the host, as the measured one does, the latter costs up to ten times as much as usual.
- **Linked** is `LeRobotDataset` on what `to-lerobot --link` wrote, through the plug-in.
- **A quarter** has room for a quarter of the lossless frames, and is full. It and **no cache** run for 384 samples.
- **720p** is four episodes of 8 s at 1280×720 and 4 Mbit/s, against their own copy.
- **JPEG cameras** have the same pictures as the H.264 ones, at quality 85, so they are set against the same copy.
- **The bucket** is a server on loopback that speaks S3 and waits 50 ms before each answer. It runs on the same cores.
  The copy stays on the disk.
- **Numbers alone** are the state and the actions: CPU time in one process, with no loader.
"""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarking.clips.workloads import paged_in
from benchmarking.harness import CACHE, Contender, Figure, run_once
from benchmarking.trainers import lance, workloads
from benchmarking.trainers.workloads import HD, JPEG, VGA, Episodes
from tests.support import lerobot_env
from tests.support.web_server import WebServer

_DELAY_S = 0.05
_TWO_EPOCHS = [None, None]
_FILLING, _SHORT = 128, 384


def _ours(paths: str, lengths: list[int | None], **arguments: Any) -> list[float]:
    arguments |= {"paths": paths, "lengths": lengths}
    return run_once(Contender("benchmarking.trainers.product:shuffled", arguments)).output


def _in_lerobot(folder: str, lengths: list[int | None], **arguments: Any) -> list[float]:
    arguments |= {"folder": folder, "lengths": lengths}
    python = str(lerobot_env.interpreter())
    return run_once(Contender("benchmarking.trainers.in_lerobot:shuffled", arguments, python=python)).output


def _copies(size: str, episodes: Episodes) -> dict[str, float]:
    readers = lance.readers(episodes.name, workloads.converted(episodes))
    del readers[lance.IN_LEROBOT]
    return {f"{size} copy: {name}": _in_lerobot(lengths=[None], **where)[0] for name, where in readers.items()}


def _cold_and_warm(name: str, paths: str, quality: int | None = None, **arguments: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        cold, warm = _ours(paths, _TWO_EPOCHS, cache={"folder": folder, "quality": quality}, **arguments)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return {f"{name} cold": cold, f"{name} warm": warm, f"{name} bytes": size}


def _round() -> dict[str, float]:
    vga = workloads.recorded(VGA)
    found = {**_copies("VGA", VGA), **_cold_and_warm("VGA", paged_in(vga))}
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        linked = workloads.linked(VGA, f"{folder}/linked")
        found["linked cold"], found["linked warm"] = _in_lerobot(linked, _TWO_EPOCHS, cache_folder=f"{folder}/cache")
    found |= _cold_and_warm("quality", paged_in(vga), 90)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        cache = {"folder": folder, "max_bytes": found["VGA bytes"] // 4}
        found["quarter"] = _ours(paged_in(vga), [_FILLING, _SHORT], cache=cache)[1]
    found["none"] = _ours(paged_in(vga), [_SHORT])[0]
    found |= {**_copies("720p", HD), **_cold_and_warm("720p", paged_in(workloads.recorded(HD)))}
    found |= _cold_and_warm("JPEG", paged_in(workloads.recorded(JPEG)))
    with WebServer(Path(vga).parent, delay_s=_DELAY_S) as server:
        found |= _cold_and_warm("bucket", f"s3://{Path(vga).name}/", endpoint=server.url)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        costs = run_once(Contender("benchmarking.trainers.product:numbers", {"paths": vga, "folder": folder})).output
    return found | dict(zip(["numbers none", "numbers cold", "numbers warm"], costs, strict=True))


def run(repeats: int) -> Iterator[Figure]:
    rounds = [_round() for _ in range(repeats)]
    median = {name: statistics.median(found[name] for found in rounds) for name in rounds[0]}

    copies = {name: rate for name, rate in median.items() if " copy: " in name}
    for size in ("VGA", "720p"):
        median[f"{size} copy"] = max(rate for name, rate in copies.items() if name.startswith(size))

    def ratio(label: str, ours: str, other: str = "VGA copy", at_least: float | None = None) -> Figure:
        detail = f"{median[ours]:.0f} against {median[other]:.0f} samples/s"
        return Figure(label, median[ours] / median[other], at_least=at_least, detail=detail)

    yield ratio("Warm cache, against the fastest copy", "VGA warm", at_least=4)
    yield ratio("Cold cache, against the fastest copy", "VGA cold", at_least=2)
    yield ratio("Linked, warm cache, against the fastest copy", "linked warm", at_least=4)
    yield ratio("Linked, cold cache, against the fastest copy", "linked cold", at_least=2)
    yield ratio("Warm cache at quality=90, against the fastest copy", "quality warm", at_least=2)
    yield ratio("Cold cache at quality=90, against the fastest copy", "quality cold")
    yield ratio("Room for a quarter of the frames, against no cache", "quarter", "none", 1)
    yield ratio("No cache, against the fastest copy", "none")
    for name, label in [("720p", "720p"), ("JPEG", "JPEG cameras"), ("bucket", "Bucket")]:
        copy = "720p copy" if name == "720p" else "VGA copy"
        for state in ("warm", "cold"):
            yield ratio(f"{label}, {state} cache, against the fastest copy", f"{name} {state}", copy)
    for name, rate in copies.items():
        yield Figure(name, rate, "samples/s")
    hours = VGA.count * VGA.frames / workloads.FPS / 3600
    yield Figure("Disk for an hour of both cameras, lossless", median["VGA bytes"] / hours / 1e9, "GB")
    yield Figure("Disk for an hour of both cameras, quality=90", median["quality bytes"] / hours / 1e9, "GB")
    for state, label in [("none", "no"), ("cold", "a cold"), ("warm", "a warm")]:
        yield Figure(f"Numbers alone, with {label} cache", median[f"numbers {state}"], "ms a sample")
