"""A field's `dtype`, between Python's, NumPy's and Arrow's ways to say it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def numpy_dtype(kind: pa.DataType) -> np.dtype[Any]:
    """Arrow's own way to say it needs pandas."""
    return np.dtype(pa.array([], kind).to_numpy(zero_copy_only=False).dtype)


def arrow_type(name: str, dtype: Any) -> pa.DataType | None:
    """Of a field's `object_type` that is not Daft's. None is any Python object."""
    if isinstance(dtype, pa.DataType):
        return dtype
    with suppress(TypeError):
        if dtype in (str, bytes, object, "str", "string"):
            return None if dtype in (object,) else pa.large_binary() if dtype in (bytes,) else pa.large_string()
        if dtype is not None and (kind := np.dtype("int64" if dtype is int else dtype)).kind in "biuf":
            return pa.from_numpy_dtype(kind)
    raise TypeError(
        f"The dtype of the field {name!r} must be a daft.DataType, an Arrow or NumPy type, or str, int, float, bool or "
        f"bytes, not {dtype!r}."
    )
