"""Episodes of real footage with states and commands, as MCAP and in the peers' own formats."""

from __future__ import annotations

import pickle
import subprocess
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np

import daft_mcap as dm
from benchmarking.clips.workloads import cached, scenes
from benchmarking.harness import ROOT
from benchmarking.training import rerun_env
from benchmarking.training.shape import FPS, FRAMES, GOP, JOINTS, SIZE
from tests.support import recordings, robot_topics

_BIT_RATE = 2_000_000


@cache
def _packets() -> list[bytes]:
    """An episode's video: two GOPs, repeated."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width, encoder.pix_fmt, encoder.bit_rate = *SIZE, "yuv420p", _BIT_RATE
    encoder.time_base, encoder.framerate, encoder.thread_count = Fraction(1, FPS), FPS, 1
    encoder.options = {"preset": "veryfast", "x264-params": f"keyint={GOP}:scenecut=0:bframes=0"}
    made = []
    for number, picture in enumerate(scenes(1, SIZE)):
        frame = av.VideoFrame.from_ndarray(picture, "rgb24")
        frame.pts = number
        made += encoder.encode(frame)
    loop = [bytes(packet) for packet in made + encoder.encode(None)]
    return [loop[number % len(loop)] for number in range(FRAMES)]


def _joints() -> np.ndarray:
    return np.sin(np.arange(FRAMES)[:, None] / 50 + np.arange(JOINTS))


def contents() -> str:
    """One episode's packets and joints, for the contenders that read no MCAP."""
    folder = cached(
        "training contents", lambda out: (out / "episode").write_bytes(pickle.dumps((_packets(), _joints().tolist())))
    )
    return f"{folder}/episode"


def episodes(count: int, cameras: int = 1) -> str:
    def fill(folder: Path) -> None:
        packets, joints = pickle.loads(Path(contents()).read_bytes())
        times = [recordings.T0 + number * recordings.SECOND // FPS for number in range(FRAMES)]
        timed = [(time, packet, number + 1) for number, (time, packet) in enumerate(zip(times, packets, strict=True))]
        moves = [(time, {f"joint_{n}": x for n, x in enumerate(row)}) for time, row in zip(times, joints, strict=True)]
        topics = [recordings.video_topic(timed, f"/camera/{number}") for number in range(cameras)]
        topics += [robot_topics.joints(name, moves) for name in ("/state", "/command")]
        data = Path(recordings.write(folder / "000.mcap", *topics, chunk_size=1 << 20)).read_bytes()
        for number in range(1, count):
            (folder / f"{number:03}.mcap").write_bytes(data)

    return cached(f"training {count} of {cameras}", fill)


def rerun_episodes(count: int) -> str:
    def fill(folder: Path) -> None:
        command = [rerun_env.interpreter(), "-m", "benchmarking.training.peers", contents(), folder, str(count)]
        subprocess.run(command, check=True, cwd=ROOT)

    return cached(f"training rerun {count}", fill)


def lerobot_episodes(count: int) -> str:
    fields = {
        "front": dm.VideoField("/camera/0"),
        "state": dm.NumericField("/state", "position"),
        "actions": dm.NumericField("/command", "position"),
    }
    return cached(f"training lerobot {count}", lambda out: dm.write_lerobot(episodes(count), fields, out, FPS, "move"))
