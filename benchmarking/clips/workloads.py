"""Recordings with two cameras and joints, written once and cached."""

from __future__ import annotations

import io
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from filelock import FileLock
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from mcap.writer import Writer
from mcap_protobuf.writer import Writer as ProtobufWriter
from PIL import Image

from benchmarking.clips.schemas import CAMERAS, JOINTS, SECOND, camera_types, joint_state, joint_type
from benchmarking.harness import CACHE, SHARED

START = 1_700_000_000 * SECOND


@dataclass(frozen=True)
class Workload:
    codec: str
    size: tuple[int, int]
    fps: int
    seconds: float
    files: int = 1
    bit_rate: int = 0
    idle_channels: int = 0
    """Further topics, each with ten small messages a second."""


_EPISODES = Workload("h264", (480, 640), 30, 2, files=1000, bit_rate=1_500_000)
WORKLOADS = {
    "jpeg": Workload("jpeg", (1024, 1280), 20, 105),
    "h264": Workload("h264", (720, 1280), 30, 105, bit_rate=4_000_000),
    "episodes": _EPISODES,
    **{f"{count} episodes": replace(_EPISODES, files=count) for count in (4, 50, 100)},
    "jpeg x10": Workload("jpeg", (1024, 1280), 20, 1050),
    "h264 x10": Workload("h264", (720, 1280), 30, 1050, bit_rate=4_000_000),
}
GOP = 30
_DISTINCT_FRAMES = 4 * GOP


def scenes(camera: int, size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Real footage where it is present, and a moving texture otherwise; both with a sensor's noise."""
    chance, footage = np.random.default_rng(camera), SHARED / "footage"
    name = ("oak_hardware_annexb.h265", "umi_gripper_fisheye_h264_444.mp4")[camera]
    if (footage / name).exists():
        with av.open(str(footage / name)) as container:
            frames = islice(container.decode(video=0), _DISTINCT_FRAMES)
            pictures = [frame.to_ndarray(width=size[1], height=size[0], format="rgb24") for frame in frames]
    else:
        layers = [
            Image.fromarray(chance.integers(0, 255, (n, n, 3), np.uint8)).resize(size[::-1]) for n in (8, 40, 200)
        ]
        texture = np.average(layers, 0, (3, 2, 1)).astype(np.uint8)
        pictures = [np.roll(texture, (n, 3 * n), (0, 1)) for n in range(_DISTINCT_FRAMES)]
    noise = chance.normal(0, 3, (size[0] + 64, size[1] + 64, 1)).astype(np.int16)
    for picture in islice(cycle(pictures + pictures[::-1]), _DISTINCT_FRAMES):
        top, left = chance.integers(0, 64, 2)
        yield (picture + noise[top : top + size[0], left : left + size[1]]).clip(0, 255).astype(np.uint8)


@cache
def _packets(camera: int, codec: str, size: tuple[int, int], bit_rate: int) -> list[bytes]:
    """Whole GOPs, which a recording repeats."""
    if codec == "jpeg":
        packets = []
        for picture in scenes(camera, size):
            Image.fromarray(picture).save(buffer := io.BytesIO(), "jpeg", quality=85)
            packets.append(buffer.getvalue())
        return packets
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width, encoder.pix_fmt, encoder.bit_rate = *size, "yuv420p", bit_rate
    encoder.time_base, encoder.framerate, encoder.thread_count = Fraction(1, 30), 30, 1
    encoder.options = {"preset": "veryfast", "x264-params": f"keyint={GOP}:scenecut=0:bframes=0"}
    made = []
    for number, picture in enumerate(scenes(camera, size)):
        frame = av.VideoFrame.from_ndarray(picture, "rgb24")
        frame.pts = number
        made += encoder.encode(frame)
    return [bytes(packet) for packet in made + encoder.encode(None)]


def _write(path: Path, workload: Workload, start: int) -> None:
    kind = camera_types()["CompressedImage" if workload.codec == "jpeg" else "CompressedVideo"]
    with path.open("wb") as stream:
        writer = Writer(stream)
        writer.start()
        schema = writer.register_schema(kind.name, "protobuf", kind.descriptors)
        cameras = [writer.register_channel(topic, "protobuf", schema) for topic in CAMERAS]
        joints = writer.register_channel(JOINTS, "cdr", writer.register_schema(*joint_type()))
        idle = [writer.register_channel(f"/other/{n}", "json", 0) for n in range(workload.idle_channels)]
        ticks = [
            (start + -(-number * SECOND // rate), channel, number)
            for channel, rate in [
                *((one, workload.fps) for one in cameras),
                (joints, 100),
                *((one, 10) for one in idle),
            ]
            for number in range(round(workload.seconds * rate))
        ]
        for time, channel, number in sorted(ticks):
            if channel in cameras:
                packets = _packets(cameras.index(channel), workload.codec, workload.size, workload.bit_rate)
                message = kind.message(frame_id="camera", data=packets[number % len(packets)], format=workload.codec)
                message.timestamp.seconds, message.timestamp.nanos = divmod(time, SECOND)
                data = message.SerializeToString()
            else:
                data = joint_state(time) if channel == joints else b'{"value": %d}' % number
            writer.add_message(channel, time, data, time, number + 1)
        writer.finish()


def cached(name: str, fill: Callable[[Path], None]) -> str:
    folder = CACHE / "clips" / name.replace(" ", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return str(folder)


def folder_of(name: str, workload: Workload | None = None) -> str:
    chosen = workload or WORKLOADS[name]

    def fill(folder: Path) -> None:
        for number in range(chosen.files):
            _write(folder / f"{number:05}.mcap", chosen, START + number * 32_000 * SECOND)

    return cached(name, fill)


def raw_1080p() -> str:
    """10 s of one `rgb8` camera at 30 fps, in zstd chunks: 1.9 GB of pixels."""

    def fill(folder: Path) -> None:
        pictures = [picture.tobytes() for picture in islice(scenes(0, (1080, 1920)), GOP)]
        with ProtobufWriter(str(folder / "00000.mcap")) as writer:
            for number, data in zip(range(300), cycle(pictures)):
                message = RawImage(width=1920, height=1080, encoding="rgb8", step=3 * 1920, data=data)
                message.timestamp.FromNanoseconds(time := START + -(-number * SECOND // 30))
                writer.write_message(CAMERAS[0], message, time, time, number + 1)

    return cached("raw 1080p", fill)


def small_messages(files: int, count: int) -> str:
    """Joint states alone, at 1 kHz."""

    def fill(folder: Path) -> None:
        for number in range(files):
            with (folder / f"{number:05}.mcap").open("wb") as stream:
                writer = Writer(stream)
                writer.start()
                channel = writer.register_channel(JOINTS, "cdr", writer.register_schema(*joint_type()))
                for time in range(START, START + count * 1_000_000, 1_000_000):
                    writer.add_message(channel, time, joint_state(time), time)
                writer.finish()

    return cached(f"small {files} of {count}", fill)


def paged_in(folder: str) -> str:
    """Reads the files once, so that the first contender does not pay for the disk."""
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        with path.open("rb") as stream:
            while stream.read(1 << 20):
                pass
    return folder
