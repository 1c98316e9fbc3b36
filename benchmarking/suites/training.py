"""Samples per second through a PyTorch `DataLoader`, with two spawned workers and batches of 32.

Episodes are 32 s of one 640×480 H.264 camera at 30 fps and 2 Mbit/s, with a keyframe every 60 frames. A sample is the
RGB frame, 14 joints of state, and a chunk of 50 actions. The clock starts when the workers are up. `NoShuffle` and
`BlockShuffle` run a whole epoch of 8 episodes; `SampleShuffle` takes 512 samples of 32 episodes. Batches are made by
`PooledCollator`.

- **Rerun** has the same packets in its own format, a chunk for each GOP, behind its catalog server on the same cores.
  It is told the keyframe interval (`TimeAlignedSampling`) and uses its pooled collator. Its `BlockShuffle` has a buffer
  of 1,024 decoded samples.
- **The decoder's floor** is PyAV in two processes, decoding packets that are already in memory and converting them to
  RGB: each frame once, or for `SampleShuffle` each from its keyframe. It reads no file and makes no batch. The target
  is 3× Rerun, or 0.85 of the floor where 3× would pass the floor.
- **`LeRobotDataset`** reads a converted copy at LeRobot's default settings (AV1, a keyframe every second frame),
  shuffled, as uint8.
- **Mixing** counts the distinct blocks in each batch. **The first batch** counts making the
  dataset, but not starting the workers' interpreters. **Memory** is a worker's peak resident size, PyTorch included,
  over 4,096 samples of 32 episodes with three such cameras.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from benchmarking.harness import Contender, Figure, run_once
from benchmarking.training import rerun_env, workloads
from tests.support import lerobot_env

_OURS, _PEERS, _FLOORS = (f"benchmarking.training.{name}" for name in ("product:iterable", "peers", "floors:decoder"))
_SHUFFLES = {"NoShuffle": (8, None), "BlockShuffle": (8, None), "SampleShuffle": (32, 512)}
"""The episodes, and the samples that are timed."""


def _contenders() -> dict[str, Contender]:
    rerun, lerobot, contenders = str(rerun_env.interpreter()), str(lerobot_env.interpreter()), {}
    for shuffle, (episodes, samples) in _SHUFFLES.items():
        work = {"shuffle": shuffle, "samples": samples}
        buffer = {"buffer_size": 1024} if shuffle == "BlockShuffle" else {}
        contenders[shuffle] = Contender(_OURS, {"folder": workloads.episodes(episodes), **work})
        contenders[f"Rerun {shuffle}"] = Contender(
            f"{_PEERS}:rerun", {"folder": workloads.rerun_episodes(episodes), **work, **buffer}, python=rerun
        )
    packets = {"contents": workloads.contents()}
    three = {"folder": workloads.episodes(32, 3), "shuffle": "BlockShuffle", "samples": 4096, "cameras": 3}
    return contenders | {
        "floor": Contender(_FLOORS, {**packets, "samples": 3840, "scattered": False}),
        "scattered floor": Contender(_FLOORS, {**packets, "samples": 512, "scattered": True}),
        "YUV": Contender(_OURS, {**contenders["BlockShuffle"].arguments, "output_format": "yuv420p"}),
        "unpooled": Contender(_OURS, {**contenders["BlockShuffle"].arguments, "pooled": False}),
        "three cameras": Contender(_OURS, three),
        "LeRobot": Contender(
            f"{_PEERS}:lerobot", {"folder": workloads.lerobot_episodes(2), "samples": 1024}, python=lerobot
        ),
    }


def run(repeats: int) -> Iterator[Figure]:
    contenders = _contenders()
    rounds = [{name: run_once(one).output for name, one in contenders.items()} for _ in range(repeats)]

    def median(name: str, figure: str = "rate") -> float:
        return statistics.median(outputs[name][figure] for outputs in rounds)

    def ratio(label: str, ours: str, other: str, at_least: float | None = None) -> Figure:
        detail = f"{median(ours):.0f} against {median(other):.0f} samples/s"
        return Figure(label, median(ours) / median(other), at_least=at_least, detail=detail)

    for shuffle in _SHUFFLES:
        peer, floor = f"Rerun {shuffle}", "scattered floor" if shuffle == "SampleShuffle" else "floor"
        reachable = 3 * median(peer) <= median(floor)
        yield ratio(f"{shuffle} against Rerun's", shuffle, peer, 3 if reachable else None)
        yield ratio(f"{shuffle} against the decoder's floor", shuffle, floor, None if reachable else 0.85)
    yield ratio("BlockShuffle against LeRobotDataset", "BlockShuffle", "LeRobot")
    yield ratio("BlockShuffle against NoShuffle", "BlockShuffle", "NoShuffle", 0.8)
    yield ratio("BlockShuffle against SampleShuffle", "BlockShuffle", "SampleShuffle", 10)
    yield ratio("BlockShuffle in YUV 4:2:0 against RGB", "YUV", "BlockShuffle")
    yield ratio("BlockShuffle with PooledCollator against the default collator", "BlockShuffle", "unpooled")
    for label, name in (("one camera", "BlockShuffle"), ("three cameras", "three cameras")):
        yield Figure(f"Blocks in a batch of 32, {label}", median(name, "blocks"), "blocks", at_least=24)
        yield Figure(f"First batch, {label}", median(name, "first_s"), "s", at_most=2)
        yield Figure(f"Memory of a worker, {label}", median(name, "worker_mib"), "MiB", at_most=1024)
    yield Figure("Memory of a worker of Rerun's BlockShuffle", median("Rerun BlockShuffle", "worker_mib"), "MiB")
