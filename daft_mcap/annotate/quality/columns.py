"""The columns that every kind of quality check takes and gives."""

from __future__ import annotations

from dataclasses import fields

import numpy as np
import pyarrow as pa
from daft import Series

from daft_mcap.dataframe.tensors import array_views, is_tensor


def quality_type(result: type) -> pa.DataType:
    """Of a dataclass of metrics and `problems`."""
    metrics = {field.name: pa.float64() for field in fields(result)}
    return pa.struct(metrics | {"problems": pa.large_list(pa.large_string())})


def row_arrays(series: Series | None, rows: int) -> list[np.ndarray | None]:
    if series is None:
        return [None] * rows
    if is_tensor(series.datatype()):
        return array_views(series)
    try:
        arrays = [None if row is None else np.array(row, np.float64) for row in series.to_pylist()]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Column {series.name()!r} must hold tensors or rectangular lists of numbers, not {series.datatype()}."
        ) from error
    # Daft gives a literal as a column of one row.
    return arrays if len(arrays) == rows else arrays * rows


def missing_share(real: np.ndarray, expected: np.ndarray | None) -> float:
    """Of the expected entries. `expected` covers the leading axes of `real`, and a real entry is always expected."""
    if expected is None:
        return float(np.mean(~real))
    if expected.shape != real.shape[: expected.ndim]:
        raise ValueError(f"expected has shape {expected.shape}, but the clip has {real.shape}.")
    counted = real | expected.astype(bool).reshape(expected.shape + (1,) * (real.ndim - expected.ndim))
    return float(np.mean(~real[counted]))
