"""The loop that a careful user writes."""

from __future__ import annotations

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
from mcap.reader import make_reader
from PIL import Image

from benchmarking.clips.schemas import CAMERAS, FPS, SECOND, SIZE, WINDOW_NS, camera_types, fingerprint

Tally = dict[str, float]


def tally(clips: Iterable[np.ndarray]) -> Tally:
    """What a contender reports: how many frames it made, and the sum of their levels."""
    return total({"frames": len(clip), "level": fingerprint(clip)} for clip in clips)


def total(tallies: Iterable[Tally]) -> Tally:
    parts = list(tallies)
    return {name: sum(part[name] for part in parts) for name in ("frames", "level")}


def files_of(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).glob("*.mcap")))


def clips_of(messages: Iterable[tuple[str, str, int, bytes]]) -> Iterator[np.ndarray]:
    """From one recording's `(topic, schema name, log time, payload)`. It converts only the frames that it keeps."""
    decoders = {topic: av.CodecContext.create("h264", "r") for topic in CAMERAS}
    window, slots, held = None, {}, defaultdict(list)
    for topic, schema, time, payload in messages:
        if time // WINDOW_NS != window:
            yield from (np.stack(held[camera]) for camera in CAMERAS if held[camera])
            window, held = time // WINDOW_NS, defaultdict(list)
        if topic not in CAMERAS:
            held[topic].append(payload)
            continue
        keep, slots[topic] = slots.get(topic) != time * FPS // SECOND, time * FPS // SECOND
        kind = camera_types()[schema.partition(".")[2]]
        if schema.endswith("Video"):
            frames = decoders[topic].decode(av.Packet(kind.message.FromString(payload).data))
            images = [frame.to_image() for frame in frames if keep]
        else:
            images = [Image.open(io.BytesIO(kind.message.FromString(payload).data))] if keep else []
        held[topic] += [np.asarray(image.resize(SIZE[::-1], Image.Resampling.BILINEAR)) for image in images]
    yield from (np.stack(held[camera]) for camera in CAMERAS if held[camera])


def _messages(path: str) -> Iterator[tuple[str, str, int, bytes]]:
    with open(path, "rb") as stream:
        for schema, channel, message in make_reader(stream).iter_messages():
            yield channel.topic, schema.name if schema else "", message.log_time, message.data


def _one_file(path: str) -> Tally:
    return tally(clips_of(_messages(path)))


def loop(folder: str) -> Callable[[], Tally]:
    return lambda: total(map(_one_file, files_of(folder)))


def process_per_file(folder: str) -> Callable[[], Tally]:
    def work() -> Tally:
        with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return total(pool.map(_one_file, files_of(folder)))

    return work


def count_messages(folder: str) -> Callable[[], int]:
    def work() -> int:
        size = 0
        for path in files_of(folder):
            with open(path, "rb") as stream:
                size += sum(
                    len(message.data) for _, _, message in make_reader(stream).iter_messages(log_time_order=False)
                )
        return size

    return work
