"""Gathers Arrow arrays from positions in a buffer. Callers check the bounds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from daft_mcap.container.messages import binary_array, offsets_of
from daft_mcap.messages.errors import MalformedPayload

Ints: TypeAlias = npt.NDArray[np.int64]
Bytes: TypeAlias = npt.NDArray[np.uint8]
Mask: TypeAlias = npt.NDArray[np.bool_]

# With fewer messages than this left to step through, a Python loop costs less than NumPy's calls.
FEW = 24


def unpack(payloads: pa.LargeBinaryArray) -> tuple[Bytes, Ints, Ints]:
    """The bytes behind `payloads`, with the start and the end of each in them."""
    _, offsets, data = payloads.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(payloads) + 1, 8 * payloads.offset)
    return np.frombuffer(data or b"", np.uint8), bounds[:-1], bounds[1:]


def gather(data: Bytes, at: Ints, dtype: np.dtype) -> np.ndarray:
    """The value at each byte position, whatever its alignment."""
    if not len(at):
        return np.empty(0, dtype)
    return np.ndarray((len(data) - dtype.itemsize + 1,), dtype, data, strides=(1,))[at]


def gather_spans(data: Bytes, starts: Ints, lengths: Ints) -> pa.LargeBinaryArray:
    if len(starts) and lengths[0] and (lengths == lengths[0]).all():
        joined = gather(data, starts, np.dtype((np.void, int(lengths[0])))).view(np.uint8)
        return binary_array(offsets_of(lengths), joined)
    # Every second value of this array is a wanted span, and `take` looks at no other.
    bounds = np.empty(2 * len(starts) + 2, np.int64)
    bounds[0], bounds[1:-1:2], bounds[2:-1:2], bounds[-1] = 0, starts, starts + lengths, int(lengths.sum())
    return binary_array(bounds, data).take(pa.array(np.arange(1, 2 * len(starts), 2)))


def gather_runs(data: Bytes, starts: Ints, counts: Ints, dtype: np.dtype) -> np.ndarray:
    """`counts[i]` values from each `starts[i]`, end to end."""
    joined = gather_spans(data, starts, counts * dtype.itemsize).buffers()[2]
    return np.frombuffer(joined or b"", dtype, int(counts.sum()))


def numbers(values: np.ndarray) -> pa.Array:
    if values.dtype == np.bool_:
        return pa.array(values.view(np.uint8) != 0)
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def text(spans: pa.LargeBinaryArray) -> pa.LargeStringArray:
    try:
        return spans.cast(pa.large_string())
    except pa.ArrowInvalid:
        raise MalformedPayload("a string is not UTF-8") from None


def tile(strings: pa.LargeStringArray, times: int) -> pa.LargeStringArray:
    data, starts, ends = unpack(strings)
    joined = data[starts[0] : ends[-1]] if len(strings) else data[:0]
    offsets = np.zeros(len(strings) * times + 1, np.int64)
    np.add.outer(np.arange(times) * len(joined), ends - starts[:1], out=offsets[1:].reshape(times, len(strings)))
    return binary_array(offsets, np.tile(joined, times)).view(strings.type)


def ranks(counts: Ints) -> Ints:
    """Each element's index in its own list: 0, 1, 0, 1, 2 for counts of 2 and 3."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)


def lists(counts: Ints, values: pa.Array) -> pa.LargeListArray:
    return pa.LargeListArray.from_arrays(pa.array(offsets_of(counts)), values)


def struct_type(fields: Mapping[str, pa.DataType]) -> pa.DataType:
    """Daft and Parquet have no struct without fields, so such a message is `true` where it is present."""
    return pa.struct(fields.items()) if fields else pa.bool_()


def structs(columns: Mapping[str, pa.Array], count: int) -> pa.Array:
    if not columns:
        return pa.array(np.ones(count, np.bool_))
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def spread(values: pa.Array, present: Mask) -> pa.Array:
    """`values` at the rows where `present` is true, and nulls between them."""
    if len(values) == len(present):
        return values
    return values.take(pa.array(np.cumsum(present) - 1, mask=~present))
