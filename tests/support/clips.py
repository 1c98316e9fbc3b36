"""Clips as arrays and as dataframe columns, for the UDFs that take them."""

import io
import itertools

import av
import daft
import numpy as np
import pyarrow as pa
from daft import DataType, Series

CLIP = DataType.tensor(DataType.uint8())
MASK = DataType.tensor(DataType.bool())


def table(**columns):
    """A dataframe from `name=(rows, dtype)`."""
    return daft.from_pydict({name: series(*column) for name, column in columns.items()})


def series(rows, dtype):
    if all(row is None for row in rows):
        return Series.from_arrow(pa.nulls(len(rows))).cast(dtype)
    return Series.from_pylist(rows, dtype=dtype)


def results(expression, **columns):
    return table(**columns).select(expression.alias("result")).to_pydict()["result"]


def counting_clip(count, height=32, width=64):
    """Frame k is grey, at level 7k."""
    return np.tile((7 * np.arange(count, dtype=np.uint8))[:, None, None, None], (1, height, width, 3))


def number_of(frame):
    return round(float(np.mean(frame)) / 7)


def moving_clip(count=16, height=96, width=128):
    """Sharp tiles of random colours that slide by two pixels a frame."""
    tiles = np.random.default_rng(0).integers(30, 220, (height // 20 + 1, width // 20 + 1, 3), np.uint8)
    picture = tiles.repeat(20, 0).repeat(20, 1)[:height, :width]
    return np.stack([np.roll(picture, 2 * k, axis=1) for k in range(count)])


def real_clip(path, frames, size=256):
    with av.open(str(path)) as container:
        decoded = itertools.islice(container.decode(video=0), frames.start, frames.stop, frames.step)
        return np.stack([frame.reformat(size, size, "rgb24", interpolation="AREA").to_ndarray() for frame in decoded])


def mp4_frames(mp4):
    with av.open(io.BytesIO(mp4)) as container:
        return list(container.decode(video=0))
