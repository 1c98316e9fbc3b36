"""A reader for spans that are too large to hold: it keeps what choosing frames takes, and lets the pictures go."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from daft_mcap.container import Channel, Messages, Reader, Recording
from daft_mcap.container.spill import ChunkSpill
from daft_mcap.errors import McapError
from daft_mcap.messages.cameras.envelopes import unwrap
from daft_mcap.messages.cameras.packet import Packet
from daft_mcap.runtime import split_by_weight
from daft_mcap.video.stills.pictures import CheckedStill, is_still

# About ten tasks hold this much at once. It is more for a store, whose other chunks are written to disk.
LOCAL_BYTES, REMOTE_BYTES = 48 << 20, 96 << 20
_LARGE_PAYLOAD = 64 << 10
_LARGE_PAYLOADS_BYTES = 256 << 20


@dataclass(frozen=True, slots=True)
class _UnheldChunk:
    """Stands for a chunk's content, and reads it again for whoever takes a slice."""

    spill: ChunkSpill
    number: int

    def __len__(self) -> int:
        return 0

    def __getitem__(self, which: slice) -> memoryview:
        ((_, messages),) = self.spill.fetch([self.number])
        if messages is None:
            path = self.spill.recording.path
            raise McapError("a chunk could be read once, but not again. Run the query again.", path=path)
        return memoryview(bytes(messages.chunks[self.number][which]))


class BoundedReader(Reader):
    """Gives the same messages as any `Reader`, but holds whole chunks only up to `most_bytes`.

    Of further chunks it keeps every message's header, and copies of the payloads of `channel_ids`. The stills of
    `camera_ids` are checked instead, and read again only to be decoded. So is any other payload, if asked for.
    A store's chunks are read again from `spill`, which readers of the same span share.
    """

    def __init__(
        self,
        recording: Recording,
        channel_ids: Collection[int],
        camera_ids: Collection[int] = (),
        spill: ChunkSpill | None = None,
    ) -> None:
        super().__init__(recording)
        self.spill = spill or ChunkSpill(recording)
        self.most_bytes = REMOTE_BYTES if recording.remote else LOCAL_BYTES
        self._channel_ids, self._camera_ids = channel_ids, camera_ids
        self._stills: dict[int, CheckedStill] = {}
        self._loaded_bytes = self._large_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._loaded_bytes > self.most_bytes

    def fresh(self, only: Collection[int] | None = None) -> Reader:
        if only is not None:
            return super().fresh(only)
        return BoundedReader(self.recording, self._channel_ids, self._camera_ids, self.spill)

    def load(self, numbers: np.ndarray) -> list[Messages]:
        missing = [number for number in numbers.tolist() if number not in self._chunks]
        sizes = self.recording.chunks["size"][missing].tolist() if missing else []
        was_full = self.is_full
        self._loaded_bytes += sum(sizes)
        if self.is_full and not was_full:
            # A track that is too large lets go of its packets in these too.
            for number, held in self._chunks.items():
                if held is not None:
                    self.spill.keep(number, held)
        # In steps, since chunks that another task is fetching too are held until the last has come.
        for step in split_by_weight(sizes, self.most_bytes / 3) if self.is_full else [slice(None)]:
            for number, messages in self.spill.fetch(missing[step]):
                if messages is not None and self.is_full:
                    self.spill.keep(number, messages)
                    messages = self._reduced(number, messages)
                self._in_part.pop(number, None)
                self._chunks[number] = messages
        return super().load(numbers)

    def _open(self, numbers: np.ndarray, channel_ids: Collection[int]) -> list[Messages]:
        if spilled := [number for number in numbers.tolist() if number in self.spill and number not in self._chunks]:
            self.load(np.array(spilled))
        return super()._open(numbers, channel_ids)

    def keep_only(self, start_ns: int, end_ns: int) -> None:
        """Of the span, it keeps the latest `most_bytes`. The next reads may hold as much again."""
        super().keep_only(start_ns, end_ns)
        chunks, room, kept = self.recording.chunks, self.most_bytes, {}
        for number in sorted(self._chunks, key=lambda number: -chunks["last"][number]):
            held = self._chunks[number]
            is_whole = held is not None and isinstance(held.chunks.get(number), memoryview)
            if held is None or (is_whole and (room := room - held.held_bytes) >= 0):
                kept[number] = held
        self._chunks, self._stills, self._loaded_bytes, self._large_bytes = kept, {}, 0, 0

    def packets(self, channel: Channel, messages: Messages) -> list[Packet]:
        """As `unwrap`, with no second read."""
        if not self._stills:
            return unwrap(channel, messages, self.recording.settings.limits)
        stills = [self._stills.get(position) for position in messages.position.tolist()]
        held = messages[np.array([still is None for still in stills], bool)]
        others = iter(unwrap(channel, held, self.recording.settings.limits))
        return [next(others) if still is None else replace(still) for still in stills]

    def _reduced(self, number: int, messages: Messages) -> Messages:
        wanted, of_cameras = messages.mask(self._channel_ids), messages.mask(self._camera_ids)
        for channel_id in np.unique(messages.channel_id[of_cameras]).tolist():
            rows = np.flatnonzero(messages.channel_id == channel_id)
            packets = unwrap(self.recording.channels[channel_id], messages[rows], self.recording.settings.limits)
            for row, packet in zip(rows.tolist(), packets, strict=True):
                if is_still(packet):
                    self._stills[packet.position], wanted[row] = CheckedStill.of(packet), False
        # A row that is over `max_row_bytes` must be refused before all of it is held.
        large = wanted & ~of_cameras & (messages.length >= _LARGE_PAYLOAD)
        self._large_bytes += int(messages.length[large].sum())
        if self._large_bytes > _LARGE_PAYLOADS_BYTES:
            wanted &= ~large
        kept, copies = messages.rows.copy(), messages[wanted].detached()
        kept["chunk"][wanted], kept["offset"][wanted] = copies.rows["chunk"], copies.rows["offset"]
        return Messages(kept, {**copies.chunks, number: _UnheldChunk(self.spill, number)})  # type: ignore[dict-item]
