"""Keeps the chunks from which a dataset learns its fields' types and names, so that a later build opens no file."""

from __future__ import annotations

import struct
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from daft_mcap.container import Recording
from daft_mcap.container.facts import load_facts, save_facts
from daft_mcap.storage import Buffer, File

_NAME = "probed ranges 1"
_HEAD = struct.Struct("<4q")
_MOST_BYTES = 64 << 20

PartRange = tuple[int, int, int]
"""The number of a recording's file, an offset and a length."""


class ProbedRanges:
    """It keeps bytes, and not what was made of them, so every check and warning comes again. For one thread."""

    def __init__(self) -> None:
        self._recordings: dict[Recording, _RangesOfRecording] = {}
        self.room = _MOST_BYTES

    def through(self, recording: Recording) -> Recording:
        """The same recording, which reads from its files only what is not kept."""
        if recording not in self._recordings:
            self._recordings[recording] = _RangesOfRecording(recording, self)
        return self._recordings[recording].replaying

    def save(self) -> list[tuple[Recording, str]]:
        """Gives the facts that were used."""
        used = {recording: ranges for recording, ranges in self._recordings.items() if ranges.used}
        save_facts((recording, _NAME, ranges.to_bytes()) for recording, ranges in used.items() if ranges.grew)
        return [(recording, _NAME) for recording in used]


class _RangesOfRecording:
    def __init__(self, recording: Recording, owner: ProbedRanges) -> None:
        self._recording, self._owner, self.grew = recording, owner, False
        self.used: dict[PartRange, Buffer] = {}
        parts = (
            replace(part, index=replace(part.index, file=_ReplayingFile(part.index.file, number, self)))
            for number, part in enumerate(recording.parts)
        )
        self.replaying = replace(recording, parts=tuple(parts))

    @cached_property
    def kept(self) -> dict[PartRange, Buffer]:
        data, at, ranges = memoryview(load_facts([(self._recording, _NAME)])[0] or b""), 0, dict[PartRange, Buffer]()
        while at < len(data):
            part, offset, length, size = _HEAD.unpack_from(data, at)
            at += _HEAD.size + size
            ranges[part, offset, length] = data[at - size : at]
        return ranges

    def keep(self, key: PartRange, data: Buffer) -> None:
        if key not in self.used and len(data) <= self._owner.room:
            self._owner.room -= len(data)
            self.grew |= key not in self.kept
            self.used[key] = self.kept[key] = data

    def to_bytes(self) -> bytes:
        """With those of datasets that have other fields, where there is room."""
        ranges = self.kept if sum(map(len, self.kept.values())) <= _MOST_BYTES else self.used
        return b"".join(part for key, data in ranges.items() for part in (_HEAD.pack(*key, len(data)), data))


class _ReplayingFile(File):
    def __init__(self, file: File, number: int, ranges: _RangesOfRecording) -> None:
        self.path, self._file, self._number, self._ranges = file.path, file, number, ranges
        vars(self)["remote"] = file.remote

    @property
    def name(self) -> str:
        return self._file.name

    @property
    def size(self) -> int:
        return self._file.size

    @property
    def version(self) -> str:
        return self._file.version

    def read(self, offset: int, length: int) -> Buffer:
        return next(self.read_ranges([(offset, length)]))

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> Generator[Buffer, None, None]:
        keys = [(self._number, int(offset), int(length)) for offset, length in ranges]
        kept = [self._ranges.kept.get(key) for key in keys]
        wanted = [key[1:] for key, data in zip(keys, kept, strict=True) if data is None]
        with closing(self._file.read_ranges(wanted)) as fetched:
            for key, known in zip(keys, kept, strict=True):
                self._ranges.keep(key, data := next(fetched) if known is None else known)
                yield data
