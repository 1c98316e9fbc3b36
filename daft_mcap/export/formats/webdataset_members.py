"""Turns columns into the bytes of a sample's members."""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import daft
import numpy as np
import pyarrow as pa

from daft_mcap.errors import McapError
from daft_mcap.samples.dtypes import numpy_dtype

# With the key and a dot, the longest name fills a tar header's 100 characters.
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,66}", re.IGNORECASE)


@dataclass(frozen=True)
class Member:
    """One file of each sample. `source` is a column, or several."""

    name: str
    source: str | tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.source,) if isinstance(self.source, str) else self.source

    @property
    def extension(self) -> str:
        return self.name.rpartition(".")[2].lower()

    def encode(self, row: Mapping[str, Any]) -> bytes | None:
        """None where the row has no value for it."""
        try:
            if isinstance(self.source, str):
                value = row[self.source]
            elif self.extension == "json":
                value = {name: row[name] for name in self.source}
            else:
                value = _stacked([row[name] for name in self.source])
            if value is None or isinstance(value, bytes):
                return value
            if self.extension == "npy":
                return _npy(value)
            if self.extension == "json":
                return json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":")).encode()
            return str(value).encode()
        except (ValueError, TypeError) as error:
            raise McapError(
                f"{row['row_id']}: member {self.name!r} cannot be made of {', '.join(self.columns)}: {error}. "
                "Change those columns, or give each a member of its own."
            ) from error


def check_members(members: Mapping[str, str | Sequence[str]], schema: daft.Schema) -> tuple[Member, ...]:
    if not isinstance(members, Mapping):
        raise TypeError(f"members must map each member's name to a column, not {members!r}.")
    checked: dict[str, Member] = {}
    for name, source in {**members, "row_id": members.get("row_id", "row_id")}.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"The member name {name!r} must be up to 67 letters, digits, '.', '_' or '-'.")
        if name.lower() in checked:
            raise ValueError(f"The member {name!r} is given twice: readers of shards ignore letter case.")
        parts = [source] if isinstance(source, str) else source
        if not isinstance(parts, list | tuple) or not parts or not all(isinstance(part, str) for part in parts):
            raise TypeError(f"The member {name!r} needs a column's name or a list of names, not {source!r}.")
        if name == "row_id" and source != "row_id":
            raise ValueError("The member 'row_id' always holds the column row_id. Choose another name.")
        checked[name.lower()] = Member(name, source if isinstance(source, str) else tuple(source))
        _check_types(checked[name.lower()], schema)
    return tuple(checked[name] for name in sorted(checked))


def _check_types(member: Member, schema: daft.Schema) -> None:
    alone = isinstance(member.source, str)
    if not alone and member.extension not in ("npy", "json"):
        raise ValueError(f"The member {member.name!r} cannot hold several columns: only .npy and json can.")
    for column in member.columns:
        if column not in schema.column_names():
            raise ValueError(f"The member {member.name!r} needs column {column!r}. df has {schema.column_names()}.")
        dtype = schema[column].dtype
        if dtype.is_null() or dtype.is_python() or (alone and dtype.is_binary()):
            continue
        if member.extension == "npy":
            fits, wanted = _is_array(dtype), "numbers, or lists or tensors of them"
        elif member.extension == "json":
            fits, wanted = not _holds_bytes(dtype), "values without bytes in them"
        else:
            fits = dtype.is_string() or dtype.is_numeric()
            wanted = "bytes, text or a number. Encode it first, as encode_mp4 does, or end the name in .npy or json"
        if not fits:
            raise TypeError(f"Column {column!r} is {dtype}, but the member {member.name!r} takes {wanted}.")


def _is_array(dtype: daft.DataType) -> bool:
    if dtype.is_list() or dtype.is_fixed_size_list():
        return _is_array(dtype.dtype)
    is_tensor = dtype.is_tensor() or dtype.is_fixed_shape_tensor() or dtype.is_embedding()
    return dtype.is_numeric() or dtype.is_boolean() or is_tensor or dtype.is_image() or dtype.is_fixed_shape_image()


def _holds_bytes(dtype: daft.DataType) -> bool:
    if dtype.is_list() or dtype.is_fixed_size_list():
        return _holds_bytes(dtype.dtype)
    if dtype.is_struct():
        return any(map(_holds_bytes, dtype.fields.values()))
    return dtype.is_binary() or dtype.is_fixed_size_binary()


def column_values(series: daft.Series) -> list[Any]:
    """Numbers and lists of them come as NumPy's, so that `.npy` keeps the column's own type."""
    values, inner = series.to_pylist(), series.datatype()
    while inner.is_list() or inner.is_fixed_size_list():
        inner = inner.dtype
    if not (inner.is_numeric() or inner.is_boolean()) or pa.types.is_decimal(inner.to_arrow_dtype()):
        return values
    dtype = numpy_dtype(inner.to_arrow_dtype())
    return [_typed(value, dtype) for value in values]


def _typed(value: Any, dtype: np.dtype) -> Any:
    try:
        array = np.asarray(value)
    except ValueError:  # Ragged lists are fine as JSON.
        return value
    return value if array.dtype == object else array.astype(dtype)


def _stacked(values: Sequence[Any]) -> np.ndarray | None:
    arrays = [np.asarray(value) for value in values if value is not None]
    if len(arrays) == len(values):
        return np.stack(arrays, axis=-1)
    if arrays and all(array.dtype == bool for array in arrays):
        return np.stack([np.zeros_like(arrays[0]) if value is None else value for value in values], axis=-1)
    return None


def _npy(value: Any) -> bytes:
    array = np.asarray(value, order="C")
    if array.dtype == object:
        raise ValueError("the value holds nulls or objects")
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == np.float32:
            value = value.astype(str).astype(float)  # The shortest digits that give the same float32.
        return value.tolist() if value.dtype.kind == "f" and np.isfinite(value).all() else _plain(value.tolist())
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, Decimal) else value
