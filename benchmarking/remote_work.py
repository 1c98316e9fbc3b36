"""The contenders of the remote suite. Each does its untimed set-up, and returns the work."""

from __future__ import annotations

import gc
import tracemalloc

import daft
import numpy as np
import pyarrow as pa
from daft import col
from daft.io import IOConfig, S3Config

import daft_mcap as dm
from benchmarking.fleet import SECOND
from daft_mcap.dataframe.tensors import array_views
from daft_mcap.demo.recordings import CAMERAS

FRONT = CAMERAS["front"]
_KEYS = {"access_key_id": "benchmark", "secret_access_key": "benchmark"}


def io_config(endpoint: str) -> IOConfig:
    return IOConfig(s3=S3Config(endpoint_url=endpoint, key_id="benchmark", access_key="benchmark"))


def clips(paths: str | list[str], endpoint: str) -> daft.DataFrame:
    video = dm.VideoOptions(fps=10, resize=(256, 256))
    return dm.read(paths, window=dm.WindowSpec(3.2), video=video, io_config=io_config(endpoint))


def _warm_up() -> None:
    """Imports what every contender will use, so that none is timed on it."""
    import obstore  # noqa: F401
    import urllib3  # noqa: F401

    _ = dm.read, dm.decode_frame
    daft.from_pydict({"a": [1]}).select(col("a") + 1).to_arrow()
    pa.array([1])  # PyArrow imports pandas here, where it is installed.


def decode(paths: str | list[str], endpoint: str):
    _warm_up()

    def work() -> int:
        frames = 0
        for batch in clips(paths, endpoint).to_arrow_iter():
            for topic in CAMERAS.values():
                frames += len(batch[f"frames:{topic}"].storage.field("data").flatten()) // (256 * 256 * 3)
        return frames

    return work


def show(paths: str, endpoint: str):
    return lambda: clips(paths, endpoint).show()


def prepare(paths: str, out: str, endpoint: str):
    from daft_mcap.preparation import job

    daft.set_planning_config(default_io_config=io_config(endpoint))

    def work() -> None:
        job.prepare(paths, out)

    return work


def plan(paths: list[str], endpoint: str, together: bool):
    _warm_up()
    return lambda: len([clips(group, endpoint) for group in ([paths] if together else paths)])


def plan_memory(paths: list[str], endpoint: str):
    """The bytes that the driver holds for a plan and its tasks."""
    from daft.io.pushdowns import Pushdowns

    from daft_mcap.dataframe.daft_source import Scan

    _warm_up()
    clips(paths[:1], endpoint)

    def work() -> int:
        scans = []
        Scan.read = lambda self: scans.append(self) or daft.io.DataSource.read(self)
        tracemalloc.start()
        held = clips(paths, endpoint), scans[0].tasks(Pushdowns())
        gc.collect()
        return tracemalloc.get_traced_memory()[0] if held else 0

    return work


def frames_together(paths: list[str], times: list[int], endpoint: str):
    _warm_up()

    def work() -> list[int]:
        frame = dm.decode_frame(col("path"), col("time"), FRONT, io_config=io_config(endpoint))
        found = daft.from_pydict({"path": paths, "time": times}).select(frame.alias("frame"))
        parts = found.iter_partitions()
        return [_brightness(picture) for part in parts for picture in array_views(part.get_column(0))]

    return work


def frames_one_by_one(paths: list[str], times: list[int], endpoint: str):
    import av
    import obstore
    from mcap.reader import SeekingReader
    from mcap_protobuf.decoder import DecoderFactory

    bucket = paths[0].split("/")[2]
    store = obstore.store.S3Store(bucket, endpoint=endpoint, client_options={"allow_http": True}, **_KEYS)

    class Stream:
        def __init__(self, key: str) -> None:
            self._file = obstore.open_reader(store, key, buffer_size=1 << 20)

        def read(self, size: int) -> bytes:
            data = b""
            while len(data) < size and (more := bytes(self._file.read(size - len(data)))):
                data += more
            return data

        def seek(self, offset: int, whence: int = 0) -> int:
            return self._file.seek(offset, whence)

        def tell(self) -> int:
            return self._file.tell()

    def frame_at(path: str, time_ns: int) -> int:
        reader = SeekingReader(Stream(path.split("/", 3)[3]), decoder_factories=[DecoderFactory()])
        decoder, frames = av.CodecContext.create("h264", "r"), []
        keyframe_ns = time_ns - time_ns % SECOND
        for *_, message in reader.iter_decoded_messages([FRONT], starting_at=keyframe_ns, ending_at=time_ns):
            frames += decoder.decode(av.Packet(message.data))
        return _brightness((frames + decoder.decode(None))[-1].to_ndarray(format="rgb24"))

    return lambda: list(map(frame_at, paths, times))


def _brightness(picture: np.ndarray) -> int:
    """Of one corner, coarsely: enough to tell that two contenders found the same frame."""
    return int(picture[:8, :8].mean())
