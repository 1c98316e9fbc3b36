"""Digests of row ids: the names of samples, and a compact set of them."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import daft
import numpy as np
import pyarrow as pa

from daft_mcap.errors import McapError

KEY_BYTES = 16
KEY_TYPE = pa.binary(KEY_BYTES)
_DTYPE = f"S{KEY_BYTES}"
_LARGEST_IN_A_PLAN = 10_000


def row_key(row_id: str | None) -> bytes:
    if row_id is None:
        raise McapError("A row's row_id is null, so a rerun could not know it. Give every row an id of its own.")
    return sha256(row_id.encode()).digest()[:KEY_BYTES]


def row_keys(row_ids: Iterable[str | None]) -> np.ndarray:
    return np.frombuffer(b"".join(map(row_key, row_ids)), _DTYPE)


def key_array(keys: pa.ChunkedArray) -> np.ndarray:
    parts = [
        np.frombuffer(chunk.buffers()[1], _DTYPE, len(chunk), chunk.offset * KEY_BYTES)
        for chunk in keys.chunks
        if len(chunk)
    ]
    return np.concatenate([np.empty(0, _DTYPE), *parts])


class KeySet:
    """Row ids at 16 bytes each. A large set reaches Ray's workers once, through the object store, not in each task."""

    def __init__(self, keys: np.ndarray) -> None:
        self._sorted: np.ndarray | None = np.sort(keys)
        self._count = len(keys)
        self._shared = b""

    def __len__(self) -> int:
        return self._count

    def __getstate__(self) -> dict[str, Any]:
        if self._count <= _LARGEST_IN_A_PLAN or daft.get_or_infer_runner_type() != "ray":
            return self.__dict__
        import ray

        if not self._shared:
            daft.get_or_create_runner()
            # Only Ray's own pickler tells a reference who owns its object. Without that, a worker waits forever.
            self._shared = ray.cloudpickle.dumps(ray.put(self._sorted))
        return {**self.__dict__, "_sorted": None}

    def has_keys(self, keys: np.ndarray) -> np.ndarray:
        if not self._count:
            return np.zeros(len(keys), bool)
        if self._sorted is None:
            import ray

            self._sorted = ray.cloudpickle.loads(self._shared).future().result()
        return self._sorted[np.searchsorted(self._sorted, keys).clip(max=self._count - 1)] == keys

    def has(self, row_ids: Iterable[str | None]) -> np.ndarray:
        return self.has_keys(row_keys(row_ids))
