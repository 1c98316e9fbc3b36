"""Recordings of any length for the remote suite and its tests: a few seconds of encoded video, played in a loop."""

from __future__ import annotations

import io
import tempfile
from functools import cache
from pathlib import Path

import av
import numpy as np
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from daft_mcap.demo.recordings import CAMERAS, write_episodes

SECOND = 10**9
START_NS = 1_735_689_600 * SECOND
FPS = 30


def write_recording(
    path: Path,
    seconds: float,
    *,
    size: tuple[int, int] = (480, 640),
    mbit: float = 4,
    chunk_bytes: int = 1 << 20,
    cameras_apart: bool = False,
    start_ns: int = START_NS,
) -> Path:
    """Two H.264 cameras of `mbit` each, with a keyframe a second, and two joint topics at 50 Hz.

    With `cameras_apart`, each second has chunks of video and then a chunk of joints.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as stream:
        writer = Writer(stream, chunk_size=chunk_bytes, compression=CompressionType.ZSTD)
        writer.start()
        channels, sent = {}, {}
        for second in range(int(np.ceil(seconds))):
            messages = _one_second(size, mbit)
            groups = [
                [one for one in messages if (one[2].topic in CAMERAS.values()) == video] for video in (True, False)
            ]
            for group in groups if cameras_apart else [messages]:
                for offset_ns, schema, channel, data in group:
                    if channel.topic not in channels:
                        schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
                        channels[channel.topic] = writer.register_channel(
                            channel.topic, channel.message_encoding, schema_id
                        )
                    if (time_ns := second * SECOND + offset_ns) <= seconds * SECOND:
                        sent[channel.topic] = sent.get(channel.topic, -1) + 1
                        time_ns += start_ns
                        writer.add_message(channels[channel.topic], time_ns, data, time_ns, sent[channel.topic])
                if cameras_apart:
                    writer.flush()
        writer.finish()
    return partial.replace(path)


@cache
def _one_second(size: tuple[int, int], mbit: float) -> list[tuple]:
    """The demo's channels and joints, with video of the wanted size and rate."""
    with tempfile.TemporaryDirectory() as folder:
        write_episodes(folder, 1, 1, size=(64, 64), fps=FPS)
        demo = io.BytesIO(next(Path(folder).rglob("*.mcap")).read_bytes())
    packets = {topic: _footage(size, mbit, seed) for seed, topic in enumerate(CAMERAS.values())}
    return [
        (
            message.log_time - START_NS,
            schema,
            channel,
            _video_message(packets[channel.topic][message.sequence]) if channel.topic in packets else message.data,
        )
        for schema, channel, message in make_reader(demo).iter_messages(ending_before=START_NS + SECOND)
    ]


def _video_message(packet: bytes) -> bytes:
    from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo

    return CompressedVideo(data=packet, format="h264").SerializeToString()


def _footage(size: tuple[int, int], mbit: float, seed: int) -> list[bytes]:
    """A panning texture under sensor noise, which takes up whatever bit rate it is given."""
    (height, width), random = size, np.random.default_rng(seed)
    texture = random.integers(30, 200, (height // 8 + 1, width // 8 + 9, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width, encoder.pix_fmt, encoder.framerate = height, width, "yuv420p", FPS
    encoder.time_base, encoder.bit_rate, encoder.thread_count = 1 / encoder.framerate, int(mbit * 1e6), 1
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "g": str(FPS), "sc_threshold": "0"}
    packets = []
    for number in range(FPS):
        noise = random.integers(0, 32, (height, width, 3), np.uint8)
        frame = av.VideoFrame.from_ndarray(texture[:height, 2 * number : 2 * number + width] + noise, "rgb24")
        frame.pts = number
        packets += map(bytes, encoder.encode(frame))
    return packets


def chunk_spans(path: Path, topics: set[str] | None = None) -> list[tuple[int, int]]:
    """The start and end of each chunk that holds one of the topics, by the `mcap` package."""
    with path.open("rb") as stream:
        summary = make_reader(stream).get_summary()
    return [
        (chunk.chunk_start_offset, chunk.chunk_start_offset + chunk.chunk_length)
        for chunk in summary.chunk_indexes
        if topics is None or any(summary.channels[one].topic in topics for one in chunk.message_index_offsets)
    ]


def needed_bytes(path: Path) -> int:
    """The chunks, without their message indexes, and the summary."""
    with path.open("rb") as stream:
        size = stream.seek(-28, io.SEEK_END) + 28
        summary_start = int.from_bytes(stream.read(8), "little")
    return sum(end - start for start, end in chunk_spans(path)) + size - summary_start
