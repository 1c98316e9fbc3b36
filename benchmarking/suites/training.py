"""Samples per second through a PyTorch `DataLoader`, with two spawned workers and batches of 32.

Episodes are 32 s of one 640×480 H.264 camera at 30 fps and 2 Mbit/s, with a keyframe every 60 frames. A sample is the
RGB frame, 14 joints of state, and a chunk of 50 actions. The clock starts when the workers are up. `NoShuffle` and
`BlockShuffle` run a whole epoch of 8 episodes; `SampleShuffle` takes 512 samples of 32 episodes. Batches are made by
`PooledCollator`.

- **Rerun** has the same packets in its own format, a chunk for each GOP, behind its catalog server on the same cores.
  It is told the keyframe interval (`TimeAlignedSampling`) and uses its pooled collator. Its `BlockShuffle` has a buffer
  of 1,024 decoded samples.
- **The floor** has its packets in memory, in a process for each worker. It decodes each GOP once, as far as its last
  wanted frame, converts only the wanted frames, and makes no batch. For `SampleShuffle` these are the very frames that
  we gave, and a grid of their pixels must be ours. The targets against it ask for 0.85 of the speed of a plain loop
  that decodes each frame, or each sample from its keyframe, to packed RGB. In one run that loop reached 0.85 and 0.82
  of these floors.
- **`LeRobotDataset`** reads a converted copy at LeRobot's default settings (AV1, a keyframe every second frame),
  shuffled, as uint8. It and `LanceDBDataset` also read that copy [in Lance](#training-with-a-frame-cache).
- **The fastest peer** is whichever of all these is fastest and shuffles at least as well.
- **Mixing** counts the distinct blocks in each batch. **The first batch** counts making the
  dataset, but not starting the workers' interpreters. **Memory** is a worker's peak resident size, PyTorch included,
  over 4,096 samples of 32 episodes with three such cameras.
"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarking.harness import Contender, Figure, Taken, race
from benchmarking.trainers import lance
from benchmarking.training import rerun_env, workloads
from benchmarking.training.shape import FRAMES
from tests.support import lerobot_env

_OURS, _PEERS, _FLOORS = (f"benchmarking.training.{name}" for name in ("product:iterable", "peers", "floors:decoder"))
_SHUFFLES = {"NoShuffle": (8, None), "BlockShuffle": (8, None), "SampleShuffle": (32, 512)}
"""The episodes, and the samples that are timed."""
_TARGETS = {
    ("NoShuffle", "the floor"): 0.73,
    ("BlockShuffle", "Rerun's BlockShuffle"): 3,
    ("BlockShuffle", "NoShuffle"): 0.8,
    ("BlockShuffle", "SampleShuffle"): 10,
    ("SampleShuffle", "Rerun's SampleShuffle"): 1.5,
    ("SampleShuffle", "its floor"): 0.70,
}


def _copies() -> dict[str, Contender]:
    python, readers = str(lerobot_env.interpreter()), lance.readers("training 2", workloads.lerobot_episodes(2))
    return {
        name: Contender(f"{_PEERS}:lerobot", one | {"samples": 1024}, python=python) for name, one in readers.items()
    }


def _contenders(taken: Taken) -> dict[str, Contender]:
    rerun, contenders = str(rerun_env.interpreter()), {}
    for shuffle, (episodes, samples) in _SHUFFLES.items():
        work = {"shuffle": shuffle, "samples": samples}
        buffer = {"buffer_size": 1024} if shuffle == "BlockShuffle" else {}
        contenders[shuffle] = Contender(_OURS, {"folder": workloads.episodes(episodes), **work})
        contenders[f"Rerun's {shuffle}"] = Contender(
            f"{_PEERS}:rerun", {"folder": workloads.rerun_episodes(episodes), **work, **buffer}, python=rerun
        )
    packets = {"contents": workloads.contents()}
    three = {"folder": workloads.episodes(32, 3), "shuffle": "BlockShuffle", "samples": 4096, "cameras": 3}
    scattered = race({"": contenders["SampleShuffle"]}, 1, taken=taken)[""].output["frames"]
    return contenders | {
        "its floor": Contender(_FLOORS, {**packets, "frames": scattered}),
        "the floor": Contender(_FLOORS, {**packets, "frames": 4 * FRAMES}),
        "YUV": Contender(_OURS, {**contenders["BlockShuffle"].arguments, "output_format": "yuv420p"}),
        "unpooled": Contender(_OURS, {**contenders["BlockShuffle"].arguments, "pooled": False}),
        "three cameras": Contender(_OURS, three),
    }


def run(repeats: int) -> Iterator[Figure]:
    taken: Taken = {}
    copies = _copies()
    targets = [(*pair, target) for pair, target in _TARGETS.items()]
    timings = race(_contenders(taken) | copies, repeats, targets, lambda timing: timing.output["rate"], taken)
    outputs = {name: timing.output for name, timing in timings.items()}
    rates = {name: output["rate"] for name, output in outputs.items()}
    if outputs["SampleShuffle"]["level"] != outputs["its floor"]["level"]:
        raise AssertionError("The floor does not give the product's pixels.")

    def ratio(ours: str, other: str, label: str = "") -> Figure:
        value, detail = rates[ours] / rates[other], f"{rates[ours]:.0f} against {rates[other]:.0f} samples/s"
        of_floor = value if other.endswith("floor") else None
        return Figure(
            label or f"{ours} against {other}", value, "×", _TARGETS.get((ours, other)), None, detail, of_floor
        )

    for number, shuffle in enumerate(_SHUFFLES):
        best = max([*copies, *(f"Rerun's {name}" for name in list(_SHUFFLES)[number:])], key=rates.__getitem__)
        detail = f"{rates[shuffle]:.0f} against {rates[best]:.0f} samples/s: {best}"
        yield Figure(f"{shuffle} against the fastest peer", rates[shuffle] / rates[best], detail=detail)
        yield ratio(shuffle, f"Rerun's {shuffle}", f"{shuffle} against Rerun's")
        yield ratio(shuffle, "its floor" if shuffle == "SampleShuffle" else "the floor")
    for other in (*copies, "NoShuffle", "SampleShuffle"):
        yield ratio("BlockShuffle", other)
    yield ratio("YUV", "BlockShuffle", "BlockShuffle in YUV 4:2:0 against RGB")
    yield ratio("BlockShuffle", "unpooled", "BlockShuffle with PooledCollator against the default collator")
    for label, name in (("one camera", "BlockShuffle"), ("three cameras", "three cameras")):
        yield Figure(f"Blocks in a batch of 32, {label}", outputs[name]["blocks"], "blocks", at_least=24)
        yield Figure(f"First batch, {label}", outputs[name]["first_s"], "s", at_most=2)
        yield Figure(f"Memory of a worker, {label}", outputs[name]["worker_mib"], "MiB", at_most=1024)
    yield Figure("Memory of a worker of Rerun's BlockShuffle", outputs["Rerun's BlockShuffle"]["worker_mib"], "MiB")
