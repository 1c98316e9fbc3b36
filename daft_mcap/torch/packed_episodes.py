"""A dataset's episodes with no object for each. A process unpacks those that it reads, and opens no file for that."""

from __future__ import annotations

import io
import pickle
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any
from uuid import uuid4

import numpy as np

from daft_mcap.container import Channel, Recording, Settings
from daft_mcap.runtime import cache
from daft_mcap.samples.packed import PackedList
from daft_mcap.scan.episodes import Episode
from daft_mcap.storage import Buffer
from daft_mcap.storage.options import AzureOptions, GcsOptions, HttpOptions, HubOptions, S3Options

_COMMON = (Settings, S3Options, GcsOptions, AzureOptions, HttpOptions, HubOptions)
"""All recordings of a call have the same few of these. They may hold keys, and functions that pickle refuses."""
_APART = frozenset([*_COMMON, np.ndarray, dict])
_RECORDING = [field.name for field in fields(Recording)]
_EPISODE = [field.name for field in fields(Episode) if field.name != "recording"]


class _RecordingPickler(pickle.Pickler):
    """Numbers what recordings have in common, and leaves it out."""

    def __init__(self) -> None:
        self._stream, self._values = io.BytesIO(), attrgetter(*_RECORDING)
        super().__init__(self._stream)
        self.common: dict[Hashable, int] = {}
        self.channels: dict[tuple[Channel, ...], int] = {}
        self._numbers: dict[int, int] = {}

    def encode(self, recording: Recording) -> bytes:
        self._stream.seek(0)
        self._stream.truncate()
        self.clear_memo()
        self.dump(self._values(recording))
        return self._stream.getvalue()

    def persistent_id(self, value: Any) -> Any:
        if (kind := type(value)) not in _APART:
            return None
        if kind is np.ndarray:
            return self._number(value.dtype), value.shape, value.tobytes()
        if kind is not dict:
            return self._number(value)
        if type(next(iter(value.values()), None)) is Channel:
            return ~self.channels.setdefault(tuple(value.values()), len(self.channels))
        return None

    def _number(self, value: Hashable) -> int:
        # Hashing these is slow. The recordings keep them alive, so no id is used again.
        if id(value) not in self._numbers:
            self._numbers[id(value)] = self.common.setdefault(value, len(self.common))
        return self._numbers[id(value)]


class _ChannelLists:
    """Files may differ in their channels' ids or metadata, and still share the schemas, which are far larger."""

    def __init__(self, lists: Iterable[Sequence[Channel]]) -> None:
        numbers: dict[bytes, int] = {}
        self._lists = PackedList(
            [(replace(one, schema_data=b""), numbers.setdefault(one.schema_data, len(numbers))) for one in channels]
            for channels in lists
        )
        self._schemas, self._token = PackedList(numbers), uuid4().hex

    def channels(self, number: int) -> dict[int, Channel]:
        key = self._token, number
        return cache("packed_values").load(key, lambda: self._unpack(number), lambda own: 512 * len(own))

    def _unpack(self, number: int) -> dict[int, Channel]:
        return {one.id: replace(one, schema_data=self._schemas[schema]) for one, schema in self._lists[number]}


class _RecordingDecoder:
    common: list[Any]
    lists: _ChannelLists

    def __call__(self, data: Buffer) -> Recording:
        return Recording(*_RecordingUnpickler(data, self).load())


class _RecordingUnpickler(pickle.Unpickler):
    def __init__(self, data: Buffer, decoder: _RecordingDecoder) -> None:
        super().__init__(io.BytesIO(data))
        self._decoder = decoder

    def persistent_load(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return np.frombuffer(key[2], self._decoder.common[key[0]]).reshape(key[1])
        return self._decoder.common[key] if key >= 0 else self._decoder.lists.channels(~key)


class PackedEpisodes(Sequence[Episode]):
    def __init__(self, rows: PackedList[tuple[Any, ...]], recordings: PackedList[Recording]) -> None:
        self._rows, self._recordings = rows, recordings

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[one] for one in range(len(self))[number]]
        recording, values = self._rows[number]
        return Episode(self._recordings[recording], **dict(zip(_EPISODE, values, strict=True)))


def pack_episodes(lists: Sequence[Sequence[Episode]]) -> list[PackedEpisodes]:
    """Each recording is packed once, however many episodes of whichever lists it has."""
    recordings = dict.fromkeys(episode.recording for episodes in lists for episode in episodes)
    pickler, decoder = _RecordingPickler(), _RecordingDecoder()
    packed = PackedList(recordings, pickler.encode, decoder)
    decoder.common, decoder.lists = list(pickler.common), _ChannelLists(pickler.channels)
    numbers, values = {recording: number for number, recording in enumerate(recordings)}, attrgetter(*_EPISODE)
    rows = (PackedList((numbers[one.recording], values(one)) for one in episodes) for episodes in lists)
    return [PackedEpisodes(own, packed) for own in rows]
