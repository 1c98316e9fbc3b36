"""Messages as arrays, with their payloads left where they lie in the chunks."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

ROW = np.dtype(
    [
        ("log_time", "i8"),
        ("publish_time", "i8"),
        ("position", "i8"),
        ("offset", "i8"),
        ("length", "i8"),
        ("chunk", "i8"),
        ("sequence", "u4"),
        ("channel_id", "u2"),
    ],
    align=True,
)
_OPAQUE = np.dtype((np.void, ROW.itemsize))
_LARGE_PAYLOAD = 2048
_CHUNK_STRIDE = 1 << 36
_copies = itertools.count(1)


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Arrow's 64-bit offsets for values of these lengths."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def binary_array(offsets: np.ndarray, data: bytes | memoryview | np.ndarray) -> pa.LargeBinaryArray:
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


@dataclass(frozen=True, slots=True)
class Messages:
    """Index with a slice, a mask or an array of indexes. Holding these holds their chunks in memory."""

    rows: np.ndarray
    chunks: Mapping[int, memoryview]

    @staticmethod
    def join(parts: Sequence[Messages]) -> Messages:
        """Parts of one recording, one after another."""
        if len(parts) == 1:
            return parts[0]
        # NumPy moves opaque rows several times as fast as structured ones.
        rows = np.concatenate([part.rows.view(_OPAQUE) for part in parts] or [np.empty(0, _OPAQUE)]).view(ROW)
        return Messages(rows, {number: data for part in parts for number, data in part.chunks.items()})

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> Messages:
        rows = self.rows[which] if isinstance(which, slice) else self.rows.view(_OPAQUE)[which].view(ROW)
        return Messages(rows, self.chunks)

    @property
    def log_time(self) -> np.ndarray:
        return self.rows["log_time"]

    @property
    def sequence(self) -> np.ndarray:
        return self.rows["sequence"]

    @property
    def channel_id(self) -> np.ndarray:
        return self.rows["channel_id"]

    @property
    def length(self) -> np.ndarray:
        """Of each payload."""
        return self.rows["length"]

    @property
    def position(self) -> np.ndarray:
        """Unique in the recording, and rising in file order: the offset in its uncompressed chunks."""
        return self.rows["position"]

    @property
    def held_bytes(self) -> int:
        return self.rows.nbytes + sum(map(len, self.chunks.values()))

    def on(self, channel_ids: Collection[int]) -> Messages:
        """Those of some channels."""
        return self.where(self.mask(channel_ids))

    def mask(self, channel_ids: Collection[int]) -> np.ndarray:
        if len(ids := list(channel_ids)) == 1:
            return np.asarray(self.channel_id == ids[0])
        wanted = np.zeros(max(ids, default=0) + 2, bool)
        wanted[ids] = True
        return wanted.take(self.channel_id, mode="clip")

    def where(self, mask: np.ndarray) -> Messages:
        return self if np.count_nonzero(mask) == len(mask) else self[mask]

    def in_time_order(self) -> Messages:
        """Ties keep their order."""
        times = self.log_time
        return self[np.argsort(times, kind="stable")] if np.count_nonzero(times[1:] < times[:-1]) else self

    def detached(self) -> Messages:
        """A copy that holds its own payloads, and none of the chunks around them."""
        if not len(self):
            return Messages(self.rows, {})
        rows, number = self.rows.copy(), -next(_copies)
        rows["chunk"], rows["offset"] = number, offsets_of(self.length)[:-1]
        return Messages(rows, {number: memoryview(b"".join(self.views()))})

    def views(self) -> list[memoryview]:
        """Each payload, without a copy."""
        spans = zip(self.rows["chunk"].tolist(), self.rows["offset"].tolist(), self.length.tolist(), strict=True)
        return [self.chunks[chunk][offset : offset + length] for chunk, offset, length in spans]

    def payloads(self) -> pa.LargeBinaryArray:
        """The payloads, copied into one array."""
        if len(self) <= 32 * len(self.chunks) or self.length.mean() > _LARGE_PAYLOAD:
            return binary_array(offsets_of(self.length), b"".join(self.views()))
        # The last bit tells an empty payload from the one that begins at the same offset.
        addresses = self.rows["chunk"] * _CHUNK_STRIDE + 2 * self.rows["offset"] + (self.length > 0)
        if not (addresses[1:] > addresses[:-1]).all():
            _, first, indexes = np.unique(addresses, return_index=True, return_inverse=True)
            return self[first].payloads().take(indexes)
        parts = []
        for rows in np.split(self.rows, np.flatnonzero(np.diff(self.rows["chunk"])) + 1):
            # Seen as an array whose values are payloads and the gaps between them, a chunk is gathered in one call.
            edges = np.empty(2 * len(rows), np.int64)
            edges[0::2], edges[1::2] = rows["offset"], rows["offset"] + rows["length"]
            parts.append(binary_array(edges, self.chunks[int(rows["chunk"][0])][:]).take(np.arange(0, len(edges), 2)))
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
