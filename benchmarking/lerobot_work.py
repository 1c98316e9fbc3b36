"""The contenders of the LeRobot suite. Each imports what it needs itself, since LeRobot's run in its environment."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

CAMERA = "observation.images.front"
FPS = 30


def _io_config(endpoint: str | None) -> Any:
    from daft.io import IOConfig, S3Config

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    keys = {"key_id": "id", "access_key": "secret", "region_name": "us-east-1"}
    return IOConfig(s3=S3Config(endpoint_url=endpoint, use_ssl=False, **keys)) if endpoint else None


def _drain(frames: Any) -> list[int]:
    """The number of frames, and a checksum of a row of pixels from each."""
    from daft_mcap.dataframe.tensors import array_views

    count = checksum = 0
    for part in frames.select(CAMERA).iter_partitions(results_buffer_size=2):
        for batch in part.get_record_batches():
            for image in array_views(batch.get_column(0)):
                count, checksum = count + 1, checksum + zlib.crc32(image[len(image) // 2])
    return [count, checksum]


def _warm() -> None:
    import av  # noqa: F401
    import daft
    import PIL.Image  # noqa: F401
    import pyarrow as pa

    import daft_mcap.dataframe.tensors  # noqa: F401

    daft.from_pydict({"x": [1]}).select(daft.col("x") + 1).collect()
    pa.array([1])  # PyArrow imports pandas here, where it is installed.


def read_ours(root: str, endpoint: str | None) -> Callable[[], Any]:
    from daft_mcap import read_lerobot

    _warm()
    return lambda: _drain(read_lerobot(root, CAMERA, io_config=_io_config(endpoint)))


def read_daft(root: str, endpoint: str | None, rows: int | None = None) -> Callable[[], Any]:
    """Where only the first `rows` are read, opening the dataset is not timed."""
    from daft.datasets import lerobot

    def opened() -> Any:
        return lerobot.read(root, _io_config(endpoint), load_video_frames=CAMERA)

    _warm()
    if rows is None:
        return lambda: _drain(opened())
    return partial(_drain, opened().limit(rows))


def read_each_row(root: str, endpoint: str | None, rows: int) -> Callable[[], Any]:
    import av
    import daft

    shard, io_config = f"{root}/videos/{CAMERA}/chunk-000/file-000.mp4", _io_config(endpoint)

    @daft.func(return_dtype=daft.DataType.image("RGB"))
    def frame_at(index: int) -> Any:
        with daft.File(shard, io_config=io_config).open() as file, av.open(file) as container:
            container.seek(int(index / FPS * av.time_base))
            frame = next(one for one in container.decode(video=0) if one.time > (index - 0.5) / FPS)
            return frame.to_ndarray(format="rgb24")

    _warm()
    indices = daft.from_pydict({"index": list(range(rows))}).into_batches(4)
    return lambda: _drain(indices.select(frame_at(daft.col("index")).alias(CAMERA)))


def decode_alone(root: str) -> Callable[[], list[int]]:
    import av

    from benchmarking.all_cores import on_all_cores
    from daft_mcap.video.scaler import Scaler

    with av.open(f"{root}/videos/{CAMERA}/chunk-000/file-000.mp4") as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
    keys = [place for place, packet in enumerate(packets) if packet.is_keyframe]

    def make_worker() -> Callable[[list[av.Packet]], list[int]]:
        decoder, scaler = av.CodecContext.create("libdav1d", "r"), Scaler()
        decoder.thread_count, decoder.options = 1, {"max_frame_delay": "1"}

        def checksums(job: list[av.Packet]) -> list[int]:
            images = (scaler.scale(frame, "rgb24").to_ndarray() for packet in job for frame in decoder.decode(packet))
            return [zlib.crc32(image[len(image) // 2]) for image in images]

        return checksums

    parts = on_all_cores([packets[start:stop] for start, stop in pairwise([*keys[::2], len(packets)])], make_worker)

    def work() -> list[int]:
        sums = [one for part in parts() for one in part]
        return [len(sums), sum(sums)]

    return work


def _in_scratch(write: Callable[[str], int]) -> Callable[[], int]:
    def work() -> int:
        scratch = tempfile.mkdtemp()
        try:
            return write(f"{scratch}/dataset")
        finally:
            shutil.rmtree(scratch)

    return work


def write_ours(folder: str) -> Callable[[], int]:
    import daft_mcap as dm

    write_lerobot = dm.write_lerobot
    fields = {
        "front": dm.VideoField("/camera", match="nearest"),
        "state": dm.NumericField("/state", "position", match="nearest"),
        "action": dm.NumericField("/command", "position", match="nearest"),
    }
    _warm()
    return _in_scratch(lambda out: sum(write_lerobot(folder, fields, out, FPS, "move").to_pydict()["length"]))


def _decoded(path: Path) -> Any:
    """Each frame of a recording with its state and command, as a conversion script reads them."""
    import av
    import numpy as np
    from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
    from mcap.reader import make_reader
    from rosbags.typesys import Stores, get_typestore

    store, decoder, latest = get_typestore(Stores.ROS2_HUMBLE), av.CodecContext.create("h264", "r"), {}
    with path.open("rb") as file:
        for _, channel, message in make_reader(file).iter_messages():
            if channel.topic == "/camera":
                latest["/camera"] = decoder.decode(av.Packet(CompressedVideo.FromString(message.data).data))[0]
            else:
                joints = store.deserialize_cdr(message.data, "sensor_msgs/msg/JointState")
                latest[channel.topic] = joints.position.astype(np.float32)
            if len(latest) == 3:
                yield latest.pop("/camera"), latest.pop("/state"), latest.pop("/command")


def write_add_frame(folder: str, size: list[int], streaming: bool) -> Callable[[], int]:
    from tests.support.lerobot_env import environment

    os.environ.update(environment())
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    joints = {"dtype": "float32", "shape": (6,), "names": None}
    camera = {"dtype": "video", "shape": (*size, 3), "names": ["height", "width", "channels"]}
    features = {CAMERA: camera, "observation.state": joints, "action": joints}
    how = {"streaming_encoding": True, "encoder_drop_on_full": False} if streaming else {"image_writer_threads": 4}
    paths = sorted(Path(folder).glob("*.mcap"))
    next(_decoded(paths[0]))

    def write(out: str) -> int:
        dataset = LeRobotDataset.create("local/bench", FPS, features, out, **how)
        for path in paths:
            for frame, state, action in _decoded(path):
                pixels = frame.to_ndarray(format="rgb24")
                dataset.add_frame({CAMERA: pixels, "observation.state": state, "action": action, "task": "move"})
            dataset.save_episode()
        dataset.finalize()
        return dataset.meta.total_frames

    return _in_scratch(write)


def encode_alone(folder: str, side_by_side: bool) -> Callable[[], int]:
    import av

    os.environ["SVT_LOG"] = "1"
    episodes = [[frame for frame, *_ in _decoded(path)] for path in sorted(Path(folder).glob("*.mcap"))]

    def encode(frames: list[av.VideoFrame]) -> int:
        options = {"g": "2", "crf": "30", "preset": "12", "svtav1-params": f"lp={int(side_by_side)}"}
        with av.open(io.BytesIO(), "w", format="mp4") as container:
            stream = container.add_stream("libsvtav1", FPS, options=options)
            stream.height, stream.width, stream.pix_fmt = frames[0].height, frames[0].width, "yuv420p"
            for number, frame in enumerate(frames):
                frame.pts, frame.pict_type = number, 0
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return len(frames)

    return lambda: sum(ThreadPoolExecutor(len(os.sched_getaffinity(0)) if side_by_side else 1).map(encode, episodes))
