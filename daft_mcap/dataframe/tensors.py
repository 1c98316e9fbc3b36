"""Moves pixels and numbers between NumPy and Daft's tensor and image columns without copying them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from daft import DataType, Series
from daft.daft import PySeries

from daft_mcap.video.batches import Clip

Shape = tuple[int, ...]

IMAGE = DataType.image("RGB")
_RGB = 3  # daft.ImageMode.RGB, as it is stored


@cache
def tensor_type(dtype: str) -> DataType:
    return DataType.tensor(DataType.from_numpy_dtype(np.dtype(dtype)))


@cache
def clip_type(dtype: str) -> DataType:
    return DataType.struct({"frames": tensor_type(dtype), "frame_times": DataType.list(DataType.int64())})


def series_of(array: pa.Array, name: str = "values") -> Series:
    """As `Series.from_arrow` for a type that Daft has, whose check in Python takes longer than the conversion."""
    return Series._from_pyseries(PySeries.from_arrow(name, array))


def tensor_series(flat: np.ndarray, shapes: Sequence[Shape | None]) -> Series:
    """A variable-shape tensor column over `flat`, which holds the rows end to end. A shape of None is a null row."""
    return series_of(_tensor_rows(flat, shapes)).cast(tensor_type(flat.dtype.name))


def image_series(flat: np.ndarray, shapes: Sequence[Shape | None]) -> Series:
    """An RGB image column over the uint8 `flat`. Each shape is `(height, width, 3)`, or None for a null row."""
    height, width, channels = np.array([shape or (0, 0, 3) for shape in shapes], np.uint32).reshape(-1, 3).T
    if flat.dtype != np.uint8 or (channels != 3).any():
        raise ValueError(f"An image column takes uint8 pictures of 3 channels, not {flat.dtype} of {set(channels)}.")
    children = {
        "data": _data(flat, shapes),
        "channel": pa.array(channels, pa.uint16()),
        "height": pa.array(height),
        "width": pa.array(width),
        "mode": pa.array(np.full(len(shapes), _RGB, np.uint8)),
    }
    return series_of(_rows(children, shapes)).cast(IMAGE)


def picture_series(flat: np.ndarray, images: Sequence[np.ndarray | None]) -> Series:
    return image_series(flat, [None if image is None else image.shape for image in images])


def clip_series(flat: np.ndarray, clips: Sequence[Clip | None]) -> Series:
    """`flat` holds the clips end to end."""
    shapes = [clip.frames.shape if clip else None for clip in clips]
    values = np.concatenate([np.empty(0, np.int64), *(clip.times for clip in clips if clip)])
    times = _lists(values, [len(clip.times) if clip else 0 for clip in clips])
    children = {"frames": _tensor_rows(flat, shapes), "frame_times": times}
    return series_of(_rows(children, shapes)).cast(clip_type(flat.dtype.name))


@cache
def no_clips(dtype: str) -> Series:
    """For the empty batches that begin and end each task."""
    return clip_series(np.empty(0, dtype), [])


def flatten(arrays: Sequence[np.ndarray | None], dtype: np.typing.DTypeLike) -> tuple[np.ndarray, list[Shape | None]]:
    """The first two arguments of `tensor_series` or `image_series`, for rows that are separate arrays.

    They are copied, unless they already lie end to end in one array.
    """
    parts = [np.asarray(array, dtype).reshape(-1) for array in arrays if array is not None and array.size]
    flat = _joined(parts) if _lie_end_to_end(parts) else np.concatenate([np.empty(0, dtype), *parts])
    return flat, [None if array is None else array.shape for array in arrays]


def array_views(series: Series) -> list[np.ndarray | None]:
    """Each row of a tensor or image column as a read-only view, or None where it is null.

    An image is `(height, width, channels)`. Booleans, which Arrow packs into bits, are the one type that is copied.
    """
    dtype = series.datatype()
    if dtype.is_null() or (not len(series) and (is_image(dtype) or is_tensor(dtype))):
        return [None] * len(series)
    if not (is_image(dtype) or is_tensor(dtype)):
        raise TypeError(f"Column {series.name()!r} must hold tensors or images, not {dtype}.")
    rows = series.to_arrow().storage
    if dtype.is_tensor():
        data, shapes = rows.field("data"), rows.field("shape").to_pylist()
    elif dtype.is_image():
        sizes = [rows.field(axis).to_pylist() for axis in ("height", "width", "channel")]
        data, shapes = rows.field("data"), list(zip(*sizes, strict=True))
    else:
        data, shapes = rows, [dtype.shape if is_tensor(dtype) else (*dtype.shape, -1)] * len(rows)
    return [
        data[row].values.to_numpy(zero_copy_only=False).reshape(shapes[row]) if valid else None
        for row, valid in enumerate(rows.is_valid().to_pylist())
    ]


def is_image(dtype: DataType) -> bool:
    return dtype.is_image() or dtype.is_fixed_shape_image()


def is_tensor(dtype: DataType) -> bool:
    return dtype.is_tensor() or dtype.is_fixed_shape_tensor()


def _lie_end_to_end(parts: Sequence[np.ndarray]) -> bool:
    adjacent = (
        part.base is before.base is not None and part.ctypes.data == before.ctypes.data + before.nbytes
        for before, part in pairwise(parts)
    )
    return bool(parts) and all(part.flags.c_contiguous for part in parts) and all(adjacent)


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A view of the first part that runs on through the others, which share its base and so its lifetime."""
    return np.lib.stride_tricks.as_strided(parts[0], (sum(part.size for part in parts),), (parts[0].itemsize,))


def _data(flat: np.ndarray, shapes: Sequence[Shape | None]) -> pa.Array:
    sizes = [0 if shape is None else math.prod(shape) for shape in shapes]
    if sum(sizes) > flat.size:
        raise ValueError(f"The shapes take {sum(sizes):,} values, and the array has {flat.size:,}.")
    return _lists(flat.reshape(-1)[: sum(sizes)], sizes)


def _lists(values: np.ndarray, sizes: Sequence[int]) -> pa.Array:
    return pa.LargeListArray.from_arrays(pa.array([0, *accumulate(sizes)], pa.int64()), pa.array(values))


def _tensor_rows(flat: np.ndarray, shapes: Sequence[Shape | None]) -> pa.Array:
    axes = np.array([size for shape in shapes if shape is not None for size in shape], np.uint64)
    return _rows({"data": _data(flat, shapes), "shape": _lists(axes, [len(shape or ()) for shape in shapes])}, shapes)


def _rows(children: dict[str, pa.Array], shapes: Sequence[Shape | None]) -> pa.Array:
    nulls = pa.array([shape is None for shape in shapes], pa.bool_()) if None in shapes else None
    return pa.StructArray.from_arrays(list(children.values()), list(children), mask=nulls)
