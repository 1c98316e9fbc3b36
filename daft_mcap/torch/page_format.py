"""A page: the resolved fields of consecutive samples, as arrays that take a few lookups and can be kept on disk."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daft_mcap.samples.entries import Entries
from daft_mcap.samples.streams import as_objects

_ALIGNMENT = 8
_JSON_TYPES = (str, int, float, bool, type(None))


@dataclass(frozen=True)
class KeyedFrames(Entries):
    """A camera's entries with no track. Each of `values` is a frame's key in the cache."""

    size: tuple[int, int]


@dataclass(frozen=True)
class Page:
    """`first` is the number, in its episode, of the first sample. With no `fields`, the samples must be resolved.

    Each field has the arrays `mask`, `present` and `index`, by row. `index` points into `values`, `times` and any
    extras, which hold each distinct entry once: the offsets of neighbouring rows share nearly all of theirs.
    """

    first: int = 0
    row_ids: np.ndarray = field(default_factory=lambda: np.empty(0, "S1"))
    fields: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)

    @staticmethod
    def of(first: int, row_ids: Sequence[str], resolved: Mapping[str, Entries]) -> Page:
        """Leaves out the fields whose values are objects that JSON would change."""
        ids = np.array([one.encode(errors="surrogatepass") for one in row_ids])
        kept = {name: _arrays(entries) for name, entries in resolved.items() if _can_be_stored(entries)}
        return Page(first, ids, kept)

    @property
    def nbytes(self) -> int:
        return 1024 + self.row_ids.nbytes + sum(one.nbytes for own in self.fields.values() for one in own.values())

    def ids(self, rows: np.ndarray) -> list[str]:
        return [one.decode(errors="surrogatepass") for one in self.row_ids[rows].tolist()]

    def entries(self, name: str, rows: np.ndarray) -> Entries:
        own = self.fields[name]
        index = own["index"][rows]
        parts = own["values"][index], own["mask"][rows], own["times"][index], own["present"][rows]
        if "size" in own:
            return KeyedFrames(*parts, tuple(own["size"].tolist()))
        return Entries(*parts, extras={key[:-1]: array[index] for key, array in own.items() if key.endswith(":")})

    def to_bytes(self) -> np.ndarray:
        """The length of a JSON header, the header, and then the arrays that it describes."""
        parts: list[bytes] = []

        def described(array: np.ndarray) -> list[Any]:
            if array.dtype == object:
                return ["object", array.tolist(), 0]
            offset = sum(map(len, parts))
            parts.append(_aligned(array.tobytes()))
            return [array.dtype.str, array.shape, offset]

        fields = {name: {key: described(one) for key, one in own.items()} for name, own in self.fields.items()}
        header = _aligned(json.dumps([self.first, described(self.row_ids), fields]).encode())
        return np.frombuffer(b"".join([len(header).to_bytes(_ALIGNMENT, "little"), header, *parts]), np.uint8)

    @staticmethod
    def from_bytes(data: np.ndarray) -> Page:
        start = _ALIGNMENT + int.from_bytes(data[:_ALIGNMENT].tobytes(), "little")
        first, ids, fields = json.loads(data[_ALIGNMENT:start].tobytes())

        def array(dtype: str, shape: list[Any], offset: int) -> np.ndarray:
            return as_objects(shape) if dtype == "object" else np.ndarray(shape, dtype, data, start + offset)

        arrays = {name: {key: array(*one) for key, one in own.items()} for name, own in fields.items()}
        return Page(first, array(*ids), arrays)


def concatenated(parts: Sequence[Entries]) -> Entries | None:
    """The rows of neighbouring pages. None where their values differ in shape or type."""
    if len(parts) == 1:
        return parts[0]
    if len({(one.values.shape[1:], one.values.dtype, *one.extras) for one in parts}) > 1:
        return None
    names = "values", "mask", "times", "present"
    joined: dict[str, Any] = {name: np.concatenate([getattr(one, name) for one in parts]) for name in names}
    joined["extras"] = {prefix: np.concatenate([one.extras[prefix] for one in parts]) for prefix in parts[0].extras}
    # A page with no frame has no size.
    return replace(max(parts, key=lambda one: getattr(one, "size", 0)), **joined)


def _can_be_stored(entries: Entries) -> bool:
    values = entries.values
    if values.dtype != object:
        return True
    return values.shape == entries.mask.shape and all(type(value) in _JSON_TYPES for value in values.flat)


def _arrays(entries: Entries) -> dict[str, np.ndarray]:
    mask, extras = entries.mask, {f"{prefix}:": own for prefix, own in entries.extras.items()}
    by_entry = {"values": entries.values, "times": entries.times, **extras}
    flat = {key: one.reshape(mask.size, *one.shape[mask.ndim :]) for key, one in by_entry.items()}
    _, firsts, index = np.unique(flat["times"], return_index=True, return_inverse=True)
    # Entries with one time are mostly one message, but not if they are interpolated or relative. Equal objects have
    # equal bytes only where they are the same object, which is enough.
    if all(_same_bytes(one[firsts].take(index, 0), one) for one in flat.values()):
        flat = {key: one[firsts] for key, one in flat.items()}
    else:
        index = np.arange(mask.size)
    index = index.astype(np.min_scalar_type(len(flat["times"]))).reshape(mask.shape)
    size = {"size": np.array(entries.size)} if isinstance(entries, KeyedFrames) else {}
    return {"mask": mask, "present": entries.present, "index": index, **flat, **size}


def _same_bytes(one: np.ndarray, other: np.ndarray) -> bool:
    if one.dtype.kind not in "biuf" or one.itemsize > 8:
        return one.tobytes() == other.tobytes()
    return np.array_equal(one.view(f"u{one.itemsize}"), other.view(f"u{one.itemsize}"))


def _aligned(data: bytes) -> bytes:
    return data.ljust(len(data) + -len(data) % _ALIGNMENT)
