"""Decoded clips and images as Daft columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from daft import DataType, Series

from daft_mcap.container import offsets_of
from daft_mcap.dataframe.tensors import image_series, tensor_series
from daft_mcap.video.batches import Clip

IMAGE = DataType.image("RGB")


def tensor_type(dtype: str) -> DataType:
    return DataType.tensor(DataType.from_numpy_dtype(np.dtype(dtype)))


def clip_type(dtype: str) -> DataType:
    return DataType.struct({"frames": tensor_type(dtype), "frame_times": DataType.list(DataType.int64())})


def clip_series(flat: np.ndarray, clips: Sequence[Clip | None]) -> Series:
    """`flat` holds the clips end to end."""
    frames = tensor_series(flat, [clip.frames.shape if clip else None for clip in clips]).to_arrow()
    values = np.concatenate([np.empty(0, np.int64), *(clip.times for clip in clips if clip)])
    times = pa.LargeListArray.from_arrays(offsets_of([len(clip.times) if clip else 0 for clip in clips]), values)
    nulls = pa.array([clip is None for clip in clips], pa.bool_())
    rows = pa.StructArray.from_arrays([frames.storage, times], ["frames", "frame_times"], mask=nulls)
    return Series.from_arrow(rows).cast(clip_type(flat.dtype.name))


def picture_series(flat: np.ndarray, images: Sequence[np.ndarray | None]) -> Series:
    return image_series(flat, [None if image is None else image.shape for image in images])
