"""What the audit suite times."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import daft
import numpy as np
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from mcap.reader import make_reader

import daft_mcap as dm
from daft_mcap.curate.audit import AuditOptions, audit
from daft_mcap.work import measure


def auditing(paths: str, warm_up: str) -> Callable[[], int]:
    def work(paths: str = paths) -> int:
        with tempfile.TemporaryDirectory() as out, measure() as done:
            audit(paths, out, AuditOptions())
        return done["packets"]

    work(warm_up)
    return work


def decoding(paths: str, warm_up: str, topics: list[str]) -> Callable[[], int]:
    """Every frame, at the size that policies take. Only a count leaves the query."""

    @daft.func(return_dtype=daft.DataType.int64())
    def frame_count(clip: np.ndarray | None) -> int:
        return 0 if clip is None else len(clip)

    def work(paths: str = paths) -> int:
        window = dm.WindowSpec(3.2, drop_partial=False)
        clips = dm.read(paths, topics=topics, window=window, video=dm.VideoOptions(resize=(224, 224)))
        counts = clips.select(*(frame_count(clips[f"frames:{topic}"]).alias(topic) for topic in topics))
        return sum(sum(column) for column in counts.to_pydict().values())

    work(warm_up)
    return work


def bare_decoding(paths: str, warm_up: str, topics: list[str]) -> Callable[[], int]:
    """No picture is converted or looked at."""

    def frame_count(path: Path) -> int:
        decoders, count = {topic: av.CodecContext.create("h264", "r") for topic in topics}, 0
        for decoder in decoders.values():
            decoder.thread_count = 1
        with open(path, "rb") as stream:
            for _, channel, message in make_reader(stream).iter_messages(topics):
                count += len(decoders[channel.topic].decode(av.Packet(CompressedVideo.FromString(message.data).data)))
        return count + sum(len(decoder.decode(None)) for decoder in decoders.values())

    def work(paths: str = paths) -> int:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return sum(pool.map(frame_count, Path(paths).glob("*.mcap")))

    work(warm_up)
    return work
