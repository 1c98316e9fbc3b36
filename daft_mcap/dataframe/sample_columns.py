"""A field's entries as columns of Daft."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
from daft import DataType, Series

from daft_mcap.container import offsets_of
from daft_mcap.dataframe.tensors import flatten, is_image, is_tensor, tensor_series
from daft_mcap.samples.dtypes import arrow_type
from daft_mcap.samples.entries import Entries


def number_type(dtype: str, scalar: bool = False) -> DataType:
    element = DataType.from_numpy_dtype(np.dtype(dtype))
    return element if scalar else DataType.tensor(element)


def numbers(values: np.ndarray, dtype: str, present: np.ndarray | None = None) -> pa.Array:
    """A scalar or a tensor for each row of `values`, and null where it is not `present`."""
    present = np.ones(len(values), bool) if present is None else present
    if values.dtype == object:
        return tensor_series(
            *flatten([row if ok else None for row, ok in zip(values, present, strict=True)], dtype)
        ).to_arrow()
    if values.ndim == 1:
        return pa.array(values, mask=~present)
    kept, shape = values if present.all() else values[present], values.shape[1:]
    children = [
        pa.LargeListArray.from_arrays(offsets_of(present * math.prod(shape)), pa.array(kept.reshape(-1))),
        pa.LargeListArray.from_arrays(offsets_of(present * len(shape)), np.tile(np.array(shape, np.uint64), len(kept))),
    ]
    rows = pa.StructArray.from_arrays(children, ["data", "shape"], mask=pa.array(~present))
    return pa.ExtensionArray.from_storage(number_type(dtype).to_arrow_dtype(), rows)


def custom_type(name: str, dtype: Any) -> DataType:
    """A field's `object_type`, however it was given."""
    if isinstance(dtype, DataType):
        return dtype
    return DataType.python() if (kind := arrow_type(name, dtype)) is None else DataType.from_arrow_type(kind)


def listed_type(dtype: DataType, axes: tuple[int, ...]) -> DataType:
    return dtype if not axes or dtype.is_python() else DataType.list(listed_type(dtype, axes[1:]))


def custom_values(name: str, entries: Entries, dtype: DataType) -> pa.Array | list[object]:
    """A list for each axis of the mask."""
    if dtype.is_python():
        return [row if present else None for row, present in zip(entries.values.tolist(), entries.present, strict=True)]
    kept = entries.values[entries.present]
    column = _converted(name, kept.reshape(-1).tolist(), dtype)
    for size in reversed(kept.shape[1:]):
        column = pa.LargeListArray.from_arrays(np.arange(0, len(column) + 1, size), column)
    return column.take(pa.array(np.cumsum(entries.present) - 1, mask=~entries.present))


def _converted(name: str, values: list[Any], dtype: DataType) -> pa.Array:
    """Daft would turn a value of the wrong type into a null, so Arrow and NumPy convert what they can."""
    try:
        if is_tensor(dtype) or dtype.is_embedding():
            values = [np.asarray(value) for value in values]
            if dtype.is_fixed_shape_tensor() or dtype.is_embedding():
                values = [value.reshape(dtype.shape if is_tensor(dtype) else dtype.size) for value in values]
        elif not is_image(dtype):
            if dtype.is_integer() and any(value % 1 for value in values):
                raise ValueError("it has a fraction")
            return pa.array(values, dtype.to_arrow_dtype())
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as cause:
        raise TypeError(
            f"decode of the field {name!r} gave a value that is not of its dtype, {dtype}: {cause}"
        ) from None
    return Series.from_pylist(values, dtype=dtype).to_arrow()
