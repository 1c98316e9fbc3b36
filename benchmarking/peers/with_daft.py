"""`daft.read_mcap`, feeding the tuned decode step.

Its rows name no file and its batches end anywhere, so a UDF could not decode video: the rows are streamed out in order.
"""

from __future__ import annotations

import codecs
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import daft
import pyarrow as pa

from benchmarking.clips.by_hand import Tally, files_of, total
from benchmarking.clips.schemas import CAMERAS, JOINTS
from benchmarking.peers.step import Message, cores, decode

_BATCH_SIZE = 100


def _unescape(payload: pa.Scalar) -> bytes:
    """`data` is the text `b'…'`. This is the quickest way back to bytes."""
    return codecs.escape_decode(memoryview(payload.as_buffer())[2:-1])[0]


def _messages(folder: str, topics: Sequence[str]) -> Iterator[Message]:
    # One query for all 50 episodes never ends.
    for path in files_of(folder):
        for batch in daft.read_mcap(path, topics=list(topics), batch_size=_BATCH_SIZE).to_arrow_iter():
            yield from zip(batch["topic"].to_pylist(), batch["log_time"].to_pylist(), batch["data"], strict=True)


def _job(folder: str, codec: str, topics: Sequence[str], threads: int) -> Tally:
    return decode(_messages(folder, topics), codec, threads, _unescape)


def _warm_up(ready: Any = None) -> None:
    daft.from_pydict({"n": [1]}).select(daft.col("n") + 1).to_arrow()
    pa.array([1])  # PyArrow imports pandas here.
    if ready:
        ready.wait()


def clips(folder: str, codec: str) -> Callable[[], Tally]:
    """Making text of JPEG's large payloads holds the GIL most of the time, so there each camera has a process."""
    if codec != "jpeg":
        _warm_up()
        return lambda: _job(folder, codec, [*CAMERAS, JOINTS], cores())
    context, selections = multiprocessing.get_context("spawn"), [[CAMERAS[0], JOINTS], [CAMERAS[1]]]
    ready = context.Barrier(len(selections) + 1)
    pool = context.Pool(len(selections), _warm_up, (ready,))
    ready.wait(300)
    jobs = [(folder, codec, topics, max(1, cores() // len(selections))) for topics in selections]
    return lambda: total(pool.starmap(_job, jobs, chunksize=1))
