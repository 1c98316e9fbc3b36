"""A temporary file that a training process shares with its workers. It has no name, so no kill leaves it behind.

It begins with a hash table of offsets. Entries follow, each with its tag and the offset of the entry before it in its
bucket. An entry is listed only once it is whole, and is never moved or removed.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import struct
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import numpy as np

from daft_mcap.runtime import lock, per_process
from daft_mcap.storage import Buffer
from daft_mcap.temporary import folder_for_large_files, is_in_memory

with suppress(ImportError):
    import fcntl

_MOST_BYTES, _MOST_BYTES_IN_MEMORY = 16 << 30, 256 << 20
_SHARE_OF_FREE, _SHARE_OF_FREE_IF_GIVEN = 1 / 4, 7 / 8
_BUCKETS = 1 << 19
_OFFSET = struct.Struct("<Q")
_TABLE_BYTES = _BUCKETS * _OFFSET.size
_HEAD = struct.Struct("<16sQQ")
"""The tag, the offset of the bucket's next entry, and the length."""
_LONGEST_WAIT_S = 60
_POLL_S = 0.001


class ScratchSpan(NamedTuple):
    offset: int
    length: int


def tag_of(*key: object) -> bytes:
    return hashlib.blake2b(repr(key).encode(), digest_size=16).digest()


@per_process
def _open_files() -> weakref.WeakValueDictionary[int, Scratch]:
    return weakref.WeakValueDictionary()


@per_process
def _claimed() -> set[bytes]:
    """The system's locks tell processes apart, but not threads."""
    return set()


class Scratch:
    """Safe across threads and processes. Whatever goes wrong on the disk is a refusal."""

    def __init__(self, descriptor: int, most_bytes: int, least_free: int) -> None:
        self._descriptor, self.most_bytes, self._least_free = descriptor, most_bytes, least_free
        self._sent: tuple[weakref.ref[Any], Any] | None = None
        _open_files()[descriptor] = self
        weakref.finalize(self, os.close, descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        if (child := get_spawning_popen()) is None:
            return _for_copy, ()
        # A child cannot be given one descriptor twice, and each dataset is pickled apart.
        if self._sent is None or self._sent[0]() is not child:
            self._sent = weakref.ref(child), DupFd(self._descriptor)
        return _inherited, (self._sent[1], self.most_bytes, self._least_free)

    def has_room(self, share: float = 1, size: int = 0) -> bool:
        """Whether it would still be within that share of its limit, and of what it may take of the disk."""
        used = max(os.fstat(self._descriptor).st_size - _TABLE_BYTES, 0)
        return used + size < share * min(self.most_bytes, used + self.disk_left())

    def disk_left(self) -> int:
        """The bytes that it may still take. Other ranks have their own files, and all stop at the same free space."""
        disk = os.fstatvfs(self._descriptor)
        return disk.f_bavail * disk.f_frsize - self._least_free

    def find(self, tag: bytes) -> ScratchSpan | None:
        (at,) = _OFFSET.unpack(os.pread(self._descriptor, _OFFSET.size, _bucket(tag)).ljust(_OFFSET.size, b"\0"))
        while at and len(head := os.pread(self._descriptor, _HEAD.size, at)) == _HEAD.size:
            own, following, length = _HEAD.unpack(head)
            if own == tag:
                return ScratchSpan(at + _HEAD.size, length)
            at = following if following < at else 0
        return None

    def put(self, tag: bytes, parts: Sequence[Buffer], share: float = 1, blank: int = 0) -> ScratchSpan | None:
        """The parts end to end, and then `blank` bytes, which take no disk until they are written.

        None where there is no room within that share.
        """
        descriptor, length = self._descriptor, sum(map(len, parts)) + blank
        with suppress(OSError), lock("scratch"), self._locked():
            if not self.has_room(share, length):
                return None
            at, following = max(os.fstat(descriptor).st_size, _TABLE_BYTES), os.pread(descriptor, 8, _bucket(tag))
            if self.write(at, [_HEAD.pack(tag, int.from_bytes(following, "little"), length), *parts]):
                if blank:
                    os.ftruncate(descriptor, at + _HEAD.size + length)
                if self.write(_bucket(tag), [_OFFSET.pack(at)]):
                    return ScratchSpan(at + _HEAD.size, length)
        return None

    def write(self, offset: int, parts: Iterable[Buffer]) -> bool:
        """Inside an entry, whose readers must then check what they get."""
        with suppress(OSError):
            for part in parts:
                if os.pwrite(self._descriptor, part, offset) != len(part):
                    return False
                offset += len(part)
            return True
        return False

    def read(self, offset: int, length: int) -> np.ndarray:
        return self.read_into(offset, np.empty(length, np.uint8))

    def read_into(self, offset: int, out: np.ndarray) -> np.ndarray:
        done = 0
        while done < len(out):
            if not (count := os.preadv(self._descriptor, [out[done:].data], offset + done)):
                raise OSError("the temporary file of a dataset has been cut short")
            done += count
        return out

    @contextmanager
    def claims(self, tags: Iterable[bytes]) -> Iterator[set[bytes]]:
        """Those that nobody else is at work on. Others find them taken until the block ends, or its process does."""
        own = set(filter(self._claim, tags))
        try:
            yield own
        finally:
            for tag in own:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, _lock_byte(tag))
                _claimed().discard(tag)

    @contextmanager
    def turn(self, tag: bytes) -> Iterator[None]:
        """Waits for a claim. A stopped worker must not hold the others up, so in the end the block runs anyway."""
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while True:
            with self.claims([tag]) as own:
                if own or time.monotonic() > deadline:
                    yield
                    return
            time.sleep(_POLL_S)

    def _claim(self, tag: bytes) -> bool:
        with lock("scratch claims"):
            if tag in _claimed():
                return False
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _lock_byte(tag))
            except (BlockingIOError, PermissionError):
                return False
            _claimed().add(tag)
            return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, 0)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, 0)


def _bucket(tag: bytes) -> int:
    return int.from_bytes(tag[:4]) % _BUCKETS * _OFFSET.size


def _lock_byte(tag: bytes) -> int:
    return 1 + int.from_bytes(tag[4:11])


def open_scratch() -> Scratch | None:
    """The file that this process's other datasets use, unless they have filled much of it. None where there is none."""
    if (given := _given_limit()) == 0 or not hasattr(os, "preadv"):
        return None
    # Some network file systems have no locks.
    with suppress(OSError):
        folder = folder_for_large_files()
        most_bytes = given or (_MOST_BYTES_IN_MEMORY if is_in_memory(folder) else _MOST_BYTES)
        alike = [scratch for scratch in _open_files().values() if scratch.most_bytes == most_bytes]
        if roomy := next((scratch for scratch in alike if scratch.has_room(1 / 8)), None):
            return roomy
        free, share = shutil.disk_usage(folder).free, _SHARE_OF_FREE_IF_GIVEN if given else _SHARE_OF_FREE
        # A share of what the earlier files have left would, dataset by dataset, fill the disk.
        least_free = max([int(free * (1 - share)), *(scratch._least_free for scratch in alike)])
        with tempfile.TemporaryFile(prefix="daft-mcap-", dir=folder) as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return Scratch(os.dup(file.fileno()), most_bytes, least_free)
    return None


def _for_copy() -> Scratch:
    """Where there is no file to be had, one that holds and admits nothing."""
    return open_scratch() or Scratch(os.open(os.devnull, os.O_RDWR), 0, 0)


def _inherited(sent: Any, most_bytes: int, least_free: int) -> Scratch:
    descriptor = sent.detach()
    os.set_inheritable(descriptor, False)
    return _open_files().get(descriptor) or Scratch(descriptor, most_bytes, least_free)


def _given_limit() -> int | None:
    if not (text := os.environ.get("DAFT_MCAP_SCRATCH", "").strip()):
        return None
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise ValueError(f"DAFT_MCAP_SCRATCH must be a size, such as 200GB, or 0 for none, not {text!r}.") from None
