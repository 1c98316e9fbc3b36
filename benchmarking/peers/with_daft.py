"""`daft.read_mcap`, feeding the tuned decode step.

Its rows name no file and its batches end anywhere, so a UDF could not decode video: the rows are streamed out in order.
"""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator

import daft
import pyarrow as pa

from benchmarking.clips.by_hand import Tally, files_of
from benchmarking.clips.schemas import CAMERAS, JOINTS
from benchmarking.peers.step import Message, cores, decode


def _unescape(payload: pa.Scalar) -> bytes:
    """`data` is the text `b'…'`. This is the quickest way back to bytes."""
    return codecs.escape_decode(memoryview(payload.as_buffer())[2:-1])[0]


def _messages(folder: str, batch_size: int) -> Iterator[Message]:
    # One query for all 50 episodes never ends.
    for path in files_of(folder):
        for batch in daft.read_mcap(path, topics=[*CAMERAS, JOINTS], batch_size=batch_size).to_arrow_iter():
            yield from zip(batch["topic"].to_pylist(), batch["log_time"].to_pylist(), batch["data"], strict=True)


def clips(folder: str, codec: str, batch_size: int = 100) -> Callable[[], Tally]:
    daft.from_pydict({"n": [1]}).select(daft.col("n") + 1).to_arrow()
    pa.array([1])  # PyArrow imports pandas here.
    return lambda: decode(_messages(folder, batch_size), codec, cores(), _unescape)
