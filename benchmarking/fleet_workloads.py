"""Fleets of any number of episodes, as hard links to a few recordings. Each is built once and cached."""

from __future__ import annotations

import os
import random
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from uuid import UUID

from filelock import FileLock
from mcap.reader import make_reader
from mcap.writer import Writer

from benchmarking.clips.schemas import CAMERAS
from benchmarking.clips.workloads import WORKLOADS, cached, folder_of
from benchmarking.harness import CACHE

EPISODES = 130_000
TOP_CAMERAS = ("/top-camera", "/top-left-camera")
WRIST_CAMERA = CAMERAS[1]
SIDECAR = "annotation.mcap"

_DISTINCT = 8
_TASKS = 200


def fleet(layout: str = "nested", episodes: int = EPISODES) -> str:
    """The folder of episodes of 4 s. Each has joints and two VGA H.264 cameras: the wrist's, and one of `TOP_CAMERAS`.

    "nested" is ABC-130k's `data/<split>/<task>/episode_<uuid>/episode.mcap`, with a `SIDECAR` beside each. "flat" is
    one folder of `episode_000000.mcap`.
    """

    def fill(folder: Path) -> None:
        originals = list(_originals(folder.with_suffix(".originals")))
        for name, task in _names(layout, episodes):
            episode, sidecar = originals[task * _DISTINCT // _TASKS]
            if layout == "nested":
                os.makedirs(own := os.path.dirname(f"{folder}/{name}"))
                os.link(sidecar, f"{own}/{SIDECAR}")
            os.link(episode, f"{folder}/{name}")
        shutil.rmtree(folder.with_suffix(".originals"))

    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "fleet.lock"):
        return cached(f"fleet {layout} {episodes}", fill)


def episode_paths(layout: str = "nested", episodes: int = EPISODES) -> list[str]:
    folder = fleet(layout, episodes)
    return sorted(f"{folder}/{name}" for name, _ in _names(layout, episodes))


def _names(layout: str, episodes: int) -> Iterator[tuple[str, int]]:
    chance = random.Random(0)
    for number in range(episodes):
        task, split = number * _TASKS // episodes, "val" if number % 50 == 49 else "train"
        nested = f"data/{split}/task_{task:03}/episode_{UUID(int=chance.getrandbits(128))}/episode.mcap"
        yield {"nested": nested, "flat": f"episode_{number:06}.mcap"}[layout], task


def _originals(folder: Path) -> Iterator[tuple[str, str]]:
    """ext4 allows 65,000 links to a file. The later half have the second top camera."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    sources = Path(folder_of("fleet episodes", replace(WORKLOADS["episodes"], files=_DISTINCT, seconds=4)))
    for number, source in enumerate(sorted(sources.iterdir())):
        episode, sidecar = folder / f"{number}.mcap", folder / f"{number}.{SIDECAR}"
        start = _copy(source, episode, TOP_CAMERAS[2 * number // _DISTINCT])
        with sidecar.open("wb") as stream:
            writer = Writer(stream)
            writer.start()
            writer.add_message(
                writer.register_channel("/subtask-annotation", "json", 0), start, b'{"data": "a"}', start
            )
            writer.finish()
        yield str(episode), str(sidecar)


def _copy(source: Path, target: Path, top_camera: str) -> int:
    """Gives the first camera another topic. Returns the first log time."""
    with source.open("rb") as original, target.open("wb") as stream:
        messages, writer, ids = list(make_reader(original).iter_messages()), Writer(stream), {}
        writer.start()
        for schema, channel, message in messages:
            if channel.id not in ids:
                topic = top_camera if channel.topic == CAMERAS[0] else channel.topic
                schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
                ids[channel.id] = writer.register_channel(topic, channel.message_encoding, schema_id)
            writer.add_message(ids[channel.id], message.log_time, message.data, message.log_time, message.sequence)
        writer.finish()
    return messages[0][2].log_time
