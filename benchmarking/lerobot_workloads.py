"""LeRobot datasets and recordings of real footage, at any size."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import av

from benchmarking.harness import CACHE, SHARED
from tests.support import recordings, robot_topics
from tests.support.lerobot_sets import write_dataset, write_mp4
from tests.support.pictures import encode_frames

HOME = CACHE / "lerobot"
JOINTS = [f"joint_{number}" for number in range(6)]


def footage(size: tuple[int, int], count: int) -> Iterator[av.VideoFrame]:
    def once() -> Iterator[av.VideoFrame]:
        with av.open(SHARED / "footage/umi_gripper_fisheye_h264_444.mp4") as container:
            for frame in container.decode(video=0):
                rgb = frame.to_ndarray(width=size[1], height=size[0], format="rgb24", interpolation="BICUBIC")
                yield av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format="yuv420p")

    return islice((frame for play in cycle([once]) for frame in play()), count)


def _cached(name: str, build: Callable[[Path], object]) -> Path:
    os.environ.setdefault("SVT_LOG", "1")
    if not (path := HOME / name).exists():
        shutil.rmtree(unfinished := HOME / "unfinished", ignore_errors=True)
        unfinished.mkdir(parents=True)
        build(unfinished)
        unfinished.rename(path)
    return path


def dataset(size: tuple[int, int], episodes: int, length: int) -> Path:
    """One camera in one shard, at LeRobot's default settings."""

    def shard(path: Path, count: int) -> None:
        write_mp4(str(path), footage(size, count), size, "av1", movflags="faststart")

    build = partial(write_dataset, lengths=[length] * episodes, per_file=episodes, size=size, shard=shard)
    return _cached(f"set-{size[0]}x{size[1]}-{episodes}x{length}", build)


def episodes(size: tuple[int, int], count: int, length: int) -> Path:
    """Recordings of one H.264 camera at 30 Hz, with a state and a command for each frame."""

    def build(folder: Path) -> None:
        camera = recordings.camera(encode_frames("h264", list(footage(size, length)), gop=30))
        for episode in range(count):
            moves = [(recordings.time_of(n), dict.fromkeys(JOINTS, n / 100 + episode)) for n in range(length)]
            topics = [robot_topics.joints(name, moves) for name in ("/state", "/command")]
            recordings.write(folder / f"{episode}.mcap", camera, *topics, chunk_size=1 << 20)

    return _cached(f"episodes-{size[0]}x{size[1]}-{count}x{length}", build)
