"""daft-mcap as a contender. Imports and Daft's first query are set-up; planning is timed."""

from __future__ import annotations

import sys
import time
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

import daft
import pyarrow as pa
import pyarrow.compute as pc
from daft import DataType, Series, col

import daft_mcap as dm
from benchmarking.clips.schemas import CAMERAS, FPS, JOINTS, SIZE, WINDOW_NS, fingerprint
from benchmarking.gil import GilSampler
from daft_mcap.container import chunks
from daft_mcap.dataframe.tensors import array_views
from daft_mcap.scan import reading
from daft_mcap.video import stream
from daft_mcap.work import measure


def _warm_up() -> None:
    identity = daft.func.batch(return_dtype=DataType.int64())(lambda numbers: numbers)
    daft.from_pydict({"n": [1]}).select(identity(col("n"))).to_arrow()
    pa.array([1])  # PyArrow imports pandas here, where it is installed.
    assert dm.read


def clips(folder: str, pause_s: float = 0, time_checks: bool = False) -> Callable[[], dict[str, float]]:
    """`pause_s` is spent on each row, as by a slow model. `time_checks` adds the CPU time of the integrity checks."""

    @daft.func.batch(return_dtype=DataType.list(DataType.float64()))
    def use(front: Series, wrist: Series, joints: Series) -> list[list[float]]:
        time.sleep(pause_s * len(joints))
        rows = zip(array_views(front), array_views(wrist), strict=True)
        return [[sum(map(len, row)), sum(map(fingerprint, row))] for row in rows]

    spent: list[float] = []
    if time_checks:
        chunks.zlib_ng = type("Timed", (), {"crc32": staticmethod(_timed(chunks.zlib_ng.crc32, spent))})
        stream.PacketStream._check = _timed(stream.PacketStream._check, spent)
    _warm_up()
    gil = GilSampler()

    def work() -> dict[str, float]:
        with measure() as done, gil.sampling():
            df = dm.read(folder, [*CAMERAS, JOINTS], dm.WindowSpec(WINDOW_NS / 1e9), dm.VideoOptions(FPS, SIZE))
            used = use(*(col(f"frames:{topic}") for topic in CAMERAS), col("data"))
            frames, level = map(sum, zip(*df.select(used.alias("used")).to_pydict()["used"], strict=True))
        return {
            "frames": frames,
            "level": level,
            "packets": done["packets"],
            "chunks": done["chunks"],
            "checks": sum(spent),
            **gil.ticks(),
        }

    return work


def checksums(folder: str, end_ns: int) -> Callable[[], list[int]]:
    """Of every pixel of each frame before `end_ns`, in ascending order."""
    window, video = dm.WindowSpec(WINDOW_NS / 1e9), dm.VideoOptions(FPS, SIZE)
    df = dm.read(folder, CAMERAS, window, video, time_range=(None, end_ns))
    cameras = df.select(*(f"frames:{topic}" for topic in CAMERAS))
    return lambda: sorted(
        zlib.crc32(frame) for clips in cameras.to_pydict().values() for clip in clips for frame in clip
    )


def raw_window(folder: str) -> Callable[[], list[list[int]]]:
    """Every frame of 10 s, at 224×224. Gives the shapes of the clips."""
    _warm_up()

    def work() -> list[list[int]]:
        df = dm.read(folder, CAMERAS[:1], dm.WindowSpec(10), dm.VideoOptions(resize=(224, 224)))
        return [list(clip.shape) for clip in df.select(f"frames:{CAMERAS[0]}").to_pydict()[f"frames:{CAMERAS[0]}"]]

    return work


def _timed(function: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        began = time.thread_time()
        result = function(*arguments)
        spent.append(time.thread_time() - began)
        return result

    return timed


def count_messages(folder: str) -> Callable[[], int]:
    """Every column is made, `row_id` too."""
    _warm_up()
    return lambda: sum(
        pc.sum(pc.binary_length(batch["data"])).as_py() or 0 for batch in dm.read(folder).to_arrow_iter()
    )


def plan(folder: str) -> Callable[[], int]:
    """Up to the list of tasks, which `explain` makes without running them. Gives the files that it opened."""
    # So many files would otherwise be planned only as the work reaches them.
    reading.PLANNED_AT_THE_CALL = sys.maxsize
    _warm_up()

    def work() -> int:
        with measure() as done:
            dm.read(folder, window=dm.WindowSpec(3.2), video=dm.VideoOptions()).explain(True)
        return done["summaries"]

    return work


def first_show(folder: str, imports: list[str]) -> Callable[[], None]:
    """With no warm-up, beyond this package's imports and the given ones."""
    assert dm.read and all(map(import_module, imports))
    return lambda: dm.read(folder, video=dm.VideoOptions()).show()
