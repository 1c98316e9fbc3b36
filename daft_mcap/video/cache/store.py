"""Checksummed entries on disk, which any number of processes append and read without a lock.

A group is a folder, and each of its segments two files. `N.data` has the entries end to end. `N.index` has a record for
each, which is written after it. Of records with one tag, the last counts, so a damaged entry is mended by another.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import struct
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import PIL
from zlib_ng.zlib_ng import crc32

from daft_mcap.container import Recording
from daft_mcap.runtime import buffers
from daft_mcap.runtime.release import RELEASE
from daft_mcap.video.cache.space import ABOUT, UNUSED_S, DiskSpace, locked

Key = tuple[int, int]
"""Of an entry in its group: a time, and a number that tells entries of one time apart."""

PADDING = 64
"""FFmpeg may read this far past the end of a picture."""

_RECORD = struct.Struct("<16sQII")
"""The tag, and the entry's offset, length and CRC."""
_SEGMENT_BITS = 33
"""A segment spans 8.6 s, so its index is small enough to read for every entry."""
_RELEASE = str([RELEASE, av.__version__, av.library_versions, PIL.__version__, platform.machine()])
_LOCKS = 4096
_LONGEST_WAIT_S = 30


@dataclass(frozen=True, slots=True)
class Group:
    """The entries that one recording gives under one set of options. `path` and `content` are for people."""

    name: str
    path: str
    content: str

    @staticmethod
    def of(recording: Recording, content: str, options: object) -> Group:
        """`options` is a JSON value of all else that changes the entries."""
        # A fingerprint only samples the data, so it takes the files' places and versions to tell every change.
        files = [(part.index.file.real_path, part.index.file.version) for part in recording.parts]
        settings = recording.settings
        covered = [_RELEASE, recording.fingerprint.hex(), files, repr(settings.limits), settings.skip_errors, options]
        name = hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()[:32]
        return Group(name, recording.path, content)

    def tag(self, key: Key) -> bytes:
        return hashlib.blake2b(f"{self.name} {key[0]} {key[1]}".encode(), digest_size=16).digest()


class EntryPlace(NamedTuple):
    path: str
    tag: bytes
    offset: int
    length: int
    crc: int

    def prefetch(self) -> None:
        """Has the system start to read it, so that a batch's entries come from the disk at once, and not in turn."""
        if hasattr(os, "posix_fadvise"):
            with suppress(OSError, OverflowError), open(self.path, "rb", buffering=0) as file:
                # The advice goes through every page, also where all are in memory.
                with suppress(OSError, AttributeError):
                    if os.preadv(file.fileno(), [bytearray(1)], self.offset + self.length // 2, os.RWF_NOWAIT):
                        return
                os.posix_fadvise(file.fileno(), self.offset, self.length, os.POSIX_FADV_WILLNEED)

    def read(self) -> np.ndarray | None:
        """The entry's bytes, which are the caller's own, with `PADDING` after them in memory. None if it is damaged."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                if self.offset + self.length > file.seek(0, os.SEEK_END):
                    return None
                file.seek(self.offset)
                data = buffers.empty((self.length + PADDING,), "uint8")[: self.length]
                whole = file.readinto(data.data) == self.length
        except OSError:
            return None
        return data if whole and crc32(data.data, crc32(self.tag)) == self.crc else None


class EntryStore:
    """Picklable, and safe across threads. Whatever goes wrong on the disk is a miss, or a refusal."""

    def __init__(self, folder: Path, max_bytes: int | None, share: float = 1) -> None:
        self.space = DiskSpace(folder, max_bytes, share)
        self._entries = f"{self.space.root}/entries"

    def find(self, group: Group, keys: Iterable[Key]) -> dict[Key, EntryPlace]:
        """Those that were stored. One may still turn out to be damaged."""
        indexes, found = dict[str, bytes](), {}
        for key in keys:
            segment, tag = self._segment(group, key), group.tag(key)
            index = indexes[segment] = indexes.get(segment) or _index(segment)
            if 0 <= (at := index.rfind(tag)) <= len(index) - _RECORD.size:
                found[key] = EntryPlace(f"{segment}.data", *_RECORD.unpack_from(index, at))
        return found

    def get(self, group: Group, key: Key) -> np.ndarray | None:
        return None if (place := self.find(group, [key]).get(key)) is None else place.read()

    def put(self, group: Group, key: Key, data: np.ndarray) -> bool:
        """False where there is no room."""
        if not self.space.reserve(data.nbytes + _RECORD.size):
            return False
        segment, tag = self._segment(group, key), group.tag(key)
        try:
            try:
                offset = _append(f"{segment}.data", data.data)
            except FileNotFoundError:
                self._begin(group)
                offset = _append(f"{segment}.data", data.data)
            _append(f"{segment}.index", _RECORD.pack(tag, offset, data.nbytes, crc32(data.data, crc32(tag))))
        except OSError:
            self.space.refuse()
            return False
        return True

    def filling(self, kind: str, group: Group, number: int) -> AbstractContextManager[bool]:
        """Has others wait who would do the same work. Locks of one `kind` must not be nested."""
        with suppress(OSError):
            self.space.create()
        stripe = int.from_bytes(group.tag((number, 0))) % _LOCKS
        return locked(self.space.root / "locks" / f"{kind}-{stripe}", _LONGEST_WAIT_S)

    def touch(self, names: Iterable[str], touched: float) -> float:
        """Saves these groups from eviction. `touched` is what the last call returned, or 0: most calls do nothing."""
        if time.time() - touched < UNUSED_S / 4:
            return touched
        for name in names:
            with suppress(OSError):
                os.utime(f"{self._entries}/{name}")
        return time.time()

    def _segment(self, group: Group, key: Key) -> str:
        return f"{self._entries}/{group.name}/{key[0] >> _SEGMENT_BITS}"

    def _begin(self, group: Group) -> None:
        self.space.create()
        (folder := Path(self._entries, group.name)).mkdir(parents=True, exist_ok=True)
        about = json.dumps({"path": group.path, "content": group.content})
        if self.space.reserve(len(about)):
            (folder / ABOUT).write_text(about)


def about(folder: Path) -> Mapping[str, str]:
    """The `path` and `content` of the group in a folder, or "?" for each."""
    try:
        stored = json.loads((folder / ABOUT).read_bytes())
        return {name: str(stored[name]) for name in ("path", "content")}
    except (OSError, ValueError, LookupError, TypeError):
        return {"path": "?", "content": "?"}


def _index(segment: str) -> bytes:
    try:
        with open(f"{segment}.index", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _append(path: str, data: bytes | memoryview) -> int:
    """The offset at which it landed."""
    with open(path, "ab", buffering=0) as file:
        if file.write(data) != len(data):
            raise OSError("the disk is full")
        return file.tell() - len(data)
