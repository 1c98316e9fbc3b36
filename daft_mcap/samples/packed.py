"""Values for each of a fleet's episodes, as bytes that a process shares with its workers and unpacks on demand."""

from __future__ import annotations

import hashlib
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.runtime import cache
from daft_mcap.storage import Buffer

T = TypeVar("T")

_IN_MEMORY_BYTES = 1 << 20
_COPIED_BYTES = 256 << 10
_OBJECT_BYTES = 1024
_PLAIN_ENTRIES = 1000


class SharedBytes:
    """Over 1 MiB, they lie in a nameless temporary file that workers inherit. Any other pickle holds them whole."""

    def __init__(self, parts: Iterable[Buffer]) -> None:
        self._data: bytes | mmap.mmap
        self._descriptor: int | None = None
        try:
            with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
                if sum(map(file.write, parts)) <= _IN_MEMORY_BYTES:
                    file.seek(0)
                    self._data = file.read()
                else:
                    file.flush()
                    self._adopt(os.dup(file.fileno()))
        except OSError as error:
            raise McapError(
                f"cannot keep the dataset's plan there: {error.strerror}. Set TMPDIR to another folder.",
                path=tempfile.gettempdir(),
            ) from error

    def _adopt(self, descriptor: int) -> None:
        self._descriptor, self._data = descriptor, mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        weakref.finalize(self, os.close, descriptor).atexit = False

    def read(self, start: int, stop: int) -> Buffer:
        # A small part is copied, so that an epoch does not leave the whole file in each worker's resident memory.
        if self._descriptor is not None and stop - start <= _COPIED_BYTES:
            return os.pread(self._descriptor, stop - start, start)
        return memoryview(self._data)[start:stop]

    def __reduce__(self) -> tuple[Any, ...]:
        if self._descriptor is None or (child := get_spawning_popen()) is None:
            return SharedBytes, ([self._data[:]],)
        # A child cannot be given one descriptor twice.
        weakref.finalize(child, os.close, own := os.dup(self._descriptor))
        return _inherited, (reduction.DupFd(own),)


def _inherited(descriptor: Any) -> SharedBytes:
    shared = SharedBytes(())
    os.set_inheritable(own := descriptor.detach(), False)
    shared._adopt(own)
    return shared


class PackedList(Sequence[T]):
    """It costs each process 8 bytes a value, and a bounded cache. `decode` must be picklable."""

    def __init__(
        self,
        values: Iterable[T],
        encode: Callable[[T], Buffer] = pickle.dumps,
        decode: Callable[[Buffer], T] = pickle.loads,
    ) -> None:
        lengths = [0]

        def encoded(value: T) -> Buffer:
            lengths.append(len(data := encode(value)))
            return data

        self._bytes, self._decode, self._token = SharedBytes(map(encoded, values)), decode, uuid4().hex
        self._offsets = np.cumsum(lengths)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, number: Any) -> Any:
        if (kept := cache("packed_values").get((self._token, number := range(len(self))[number]))) is None:
            if isinstance(number, range):
                return [self[one] for one in number]
            data = self._bytes.read(*self._offsets[number : number + 2].tolist())
            weight = _OBJECT_BYTES + len(data) + min(3 * len(data), 4 * _OBJECT_BYTES)
            kept = cache("packed_values").put((self._token, number), (self._decode(data),), weight)
        return kept[0]


class PackedMapping(Mapping[str, T]):
    """It costs each process 16 bytes a key. The keys come in no set order."""

    def __init__(self, values: Mapping[str, T]) -> None:
        items, hashes = list(values.items()), np.array([_hash(key) for key in values], np.int64)
        order = np.argsort(hashes)
        self._hashes, self._items = hashes[order], PackedList(items[number] for number in order.tolist())

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self._items)

    def __getitem__(self, key: str) -> T:
        hashed = _hash(key)
        for number in range(self._hashes.searchsorted(hashed), self._hashes.searchsorted(hashed, "right")):
            item: tuple[str, T] = self._items[number]
            if item[0] == key:
                return item[1]
        raise KeyError(key)


def compact(values: Mapping[str, T]) -> Mapping[str, T]:
    """Packed, where they are many."""
    return PackedMapping(values) if len(values) > _PLAIN_ENTRIES else values


def _hash(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), "little", signed=True)
