"""What it costs to build a PyTorch dataset, and to give it more workers.

- **The fleet** is 130,000 local episodes of 4 s in one folder, as hard links. A sample is a VGA H.264 frame resized to
  96×96, the joints, and 50 actions. The first build has an empty plan cache, and the second is another process. Each
  runs once, and lists the folder.
- **A worker's memory** is its USS, the pages that no other process has, which is what one more worker adds. It is the
  mean of two workers, after 512 samples under `BlockShuffle`. *Whole* counts the interpreter and PyTorch. *Above a
  trivial dataset* takes off a worker that counts to ten: what is left is this package's imports, the plan, the order,
  the caches and the open blocks, whose decoders `buffer_size` bounds. *For the fleet's size* takes off a worker of
  the same dataset over 1,000 episodes.
  The dataset of joints alone has blocks of 8 samples, so that its order has two million, as with episodes of a minute.
  The plan's temporary file is in the page cache once for all workers, and is not counted.
- **The bytes to build** are those that a bucket on loopback sends, listing included, with no plan cache.
  These recordings' `JointState`s name no joint, which is the worst case: names are looked for in 32 chunks.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcap.writer import Writer

from benchmarking.clips.schemas import CAMERAS, JOINTS, SECOND, joint_state, joint_type
from benchmarking.clips.workloads import START, Workload, cached, folder_of
from benchmarking.fleet_workloads import EPISODES, fleet
from benchmarking.harness import Contender, Figure, run_once
from tests.support.web_server import WebServer

_WORK = "benchmarking.fleet_training_work"
_FEW_EPISODES = 1000


def run(repeats: int, episodes: int = EPISODES) -> Iterator[Figure]:
    yield from _bytes_to_build()
    many, few = fleet("flat", episodes), fleet("flat", _FEW_EPISODES)
    with tempfile.TemporaryDirectory() as plans:

        def build(paths: str, camera: bool, workers: bool = True) -> Any:
            arguments = {"paths": paths, "plans": plans, "camera": camera, "workers": workers}
            return run_once(Contender(f"{_WORK}:build", arguments | {"block_size": None if camera else 8})).output

        first, second = build(many, True, workers=False), build(many, True)
        joints, small = build(many, False), build(few, True)
    trivial = run_once(Contender(f"{_WORK}:trivial")).output

    for label, one in (("First", first), ("Second", second)):
        detail = f"{one['seconds'] / episodes * 1e6:.0f} µs for each of {episodes:,} episodes"
        yield Figure(f"{label} build of the fleet", one["seconds"], "s", detail=detail)
    yield Figure("Files that the second build opens", second["opened"], "files", at_most=0)
    for method, worker in (("spawn", "spawned"), ("fork", "forked")):
        for label, own, other in (
            ("joints alone, above a trivial dataset", joints, trivial),
            ("with a camera, above a trivial dataset", second, trivial),
            ("with a camera, for the fleet's size", second, small),
        ):
            used, base = own["workers"][method], other["workers"][method]
            detail = f"whole: {used['uss']:.0f} MiB USS, {used['pss']:.0f} PSS; the other: {base['uss']:.0f} USS"
            added = used["uss"] - base["uss"]
            yield Figure(f"A further {worker} worker, {label}", added, "MiB", at_most=100, detail=detail)


def _bytes_to_build() -> Iterator[Figure]:
    import daft_mcap as dm
    from daft_mcap.torch import McapIterableDataset

    joints: dict[str, Any] = {"actions": dm.NumericField(JOINTS, "position", offsets=range(50))}
    both = joints | {f"camera{number}": dm.VideoField(topic) for number, topic in enumerate(CAMERAS)}
    slow = folder_of("long chunks", Workload("h264", (240, 320), 30, 120, bit_rate=400_000))
    cases: list[tuple[str, int, str, dict[str, Any], dict[str, Any]]] = [
        ("2 minutes of H.264 in chunks of 9 s", 16, slow, both, {"rate_hz": 30}),
        ("2 minutes of H.264 in chunks of 9 s", 128, slow, both, {"rate_hz": 30}),
        ("the same, with a camera as index", 128, slow, both, {"index": CAMERAS[0]}),
        ("H.264 in chunks of 1 s", 16, folder_of("h264"), both, {"rate_hz": 30}),
        ("JPEG", 16, folder_of("jpeg"), both, {"rate_hz": 20}),
        ("an hour of joints alone", 16, _joints_alone(), joints, {"rate_hz": 30}),
    ]
    for case, (label, count, folder, fields, clock) in enumerate(cases):
        (recording,) = Path(folder).glob("*.mcap")
        with tempfile.TemporaryDirectory(dir=Path(folder).parent) as root, WebServer(root) as server:
            # Under one name, a case would find the chunks that an earlier one has left in this process.
            os.mkdir(f"{root}/case{case}")
            for number in range(count):
                os.link(recording, f"{root}/case{case}/{number:03}.mcap")
            McapIterableDataset(f"s3://case{case}/", fields, io_config=server.io_config(), **clock)
            share = 100 * server.bytes_sent / (count * recording.stat().st_size)
            detail = f"{len(server.requests) / count:.1f} requests for each recording"
        yield Figure(f"Bytes read to build, {count} recordings: {label}", share, "%", at_most=5, detail=detail)


def _joints_alone() -> str:
    """At 100 Hz. The message indexes are a good part of such a file."""

    def fill(folder: Path) -> None:
        with (folder / "00000.mcap").open("wb") as stream:
            writer = Writer(stream)
            writer.start()
            channel = writer.register_channel(JOINTS, "cdr", writer.register_schema(*joint_type()))
            for time in range(START, START + 3600 * SECOND, SECOND // 100):
                writer.add_message(channel, time, joint_state(time), time)
            writer.finish()

    return cached("an hour of joints", fill)
