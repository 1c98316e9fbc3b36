"""A reader that leaves a dataset's messages in the scratch file, so that no worker fetches their chunk again."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daft_mcap.container import Messages, Reader, Recording, offsets_of
from daft_mcap.container.fetch import chunk_cache
from daft_mcap.container.messages import ROW
from daft_mcap.runtime import buffers, split_by_weight
from daft_mcap.storage import Buffer
from daft_mcap.timeline.units import FOREVER
from daft_mcap.torch.scratch import Scratch, tag_of

_FETCHED_TOGETHER = 32 << 20
_SMALL_SHARE = 1 / 8
"""Of its chunk. A channel that takes less saves far more for each byte that is kept."""
_LARGE_PAYLOAD = 64 << 10
# A key of `Messages.chunks` must differ from those of chunks, and from every other copy's.
_copies = itertools.count(1 << 26)


@dataclass(frozen=True)
class DatasetScratch:
    """One dataset's use of the file. `token` is in the tags of its entries.

    The shares say how full the file may be for it to admit all of a chunk's messages on `topics`, and the small ones.
    """

    file: Scratch
    token: str
    topics: frozenset[str]
    whole_share: float
    small_share: float

    @property
    def admits_messages(self) -> bool:
        return self.file.has_room(self.whole_share)


class _KeptChunk(NamedTuple):
    rows: np.ndarray
    """By channel, and then in file order. Their offsets are in the scratch file."""
    left_out: frozenset[int]


class ScratchReader(Reader):
    """It gives what a `Reader` gives, and holds only the payloads that are asked for.

    A chunk is checked as ever when it is fetched. One that is damaged, or finds no room, is read as by any reader.
    """

    def __init__(self, recording: Recording, dataset: DatasetScratch) -> None:
        super().__init__(recording)
        self._dataset, self._scratch, self._ids = dataset, dataset.file, recording.channel_ids(dataset.topics)
        self._kept: dict[int, _KeptChunk | None] = {}
        self.has_fetched = False
        self.expect(self._ids)

    def fresh(self, only: Collection[int] | None = None) -> Reader:
        return ScratchReader(self.recording, self._dataset)

    def log_times(self, channel_ids: Collection[int], start_ns: int, end_ns: int) -> np.ndarray:
        if self._ids.issuperset(channel_ids):
            found, lacking = self._rows(self.recording.chunks_with(channel_ids, start_ns, end_ns), channel_ids)
            if not lacking:
                return found.log_time[(found.log_time >= start_ns) & (found.log_time < end_ns)]
        return super().log_times(channel_ids, start_ns, end_ns)

    def in_file(self, channel_ids: Collection[int], first: int, last: int) -> Messages:
        if not self._ids.issuperset(channel_ids):
            return super().in_file(channel_ids, first, last)
        found, lacking = self._rows(self._chunks_among(channel_ids, first, last, self._kept), channel_ids)
        parts = [self._with_payloads(found[(found.position >= first) & (found.position <= last)])]
        if lacking:
            others = super()._select(np.array(lacking), channel_ids, 0, FOREVER)
            parts.append(others[(others.position >= first) & (others.position <= last)])
        messages = Messages.join(parts)
        return messages[np.argsort(messages.position)]

    def keep_only(self, start_ns: int, end_ns: int) -> None:
        super().keep_only(start_ns, end_ns)
        starts, lasts = self.recording.chunks["start"], self.recording.chunks["last"]
        self._kept = {n: kept for n, kept in self._kept.items() if lasts[n] >= start_ns and starts[n] < end_ns}

    def _select(self, numbers: np.ndarray, channel_ids: Collection[int], start_ns: int, end_ns: int) -> Messages:
        if not len(numbers) or not self._ids.issuperset(channel_ids):
            return super()._select(numbers, channel_ids, start_ns, end_ns)
        found, lacking = self._rows(np.sort(numbers), channel_ids)
        times = found.log_time
        messages = self._with_payloads(found[(times >= max(start_ns, 0)) & (times < min(end_ns, FOREVER))])
        if not lacking and len(channel_ids) == 1:
            return messages.in_time_order()
        if lacking:
            messages = Messages.join([messages, super()._select(np.array(lacking), channel_ids, start_ns, end_ns)])
        return messages[np.lexsort((messages.position, messages.log_time))]

    def _rows(self, numbers: np.ndarray, channel_ids: Collection[int]) -> tuple[Messages, list[int]]:
        """These channels' messages, without payloads, in the chunks that are kept; and the other chunks."""
        wanted = numbers.tolist()
        if new := [number for number in wanted if number not in self._kept]:
            self._look_up(new)
        parts, lacking = [], []
        for number in wanted:
            if (kept := self._kept[number]) is None or not kept.left_out.isdisjoint(channel_ids):
                lacking.append(number)
            else:
                parts.append(Messages(kept.rows, {}))
        return Messages.join(parts).on(channel_ids), lacking

    def _with_payloads(self, messages: Messages) -> Messages:
        """Their rows must be the caller's own."""
        if not len(rows := messages.rows):
            return messages
        starts, lengths = rows["offset"], rows["length"]
        offsets = offsets_of(lengths)
        data = buffers.empty((int(offsets[-1]),), "uint8")
        runs = [0, *(np.flatnonzero(starts[1:] != starts[:-1] + lengths[:-1]) + 1).tolist(), len(rows)]
        for first, stop in itertools.pairwise(runs):
            self._scratch.read_into(int(starts[first]), data[offsets[first] : offsets[stop]])
        rows["chunk"] = key = next(_copies)
        rows["offset"] = offsets[:-1]
        return Messages(rows, {key: data.data.toreadonly()})

    def _look_up(self, numbers: list[int]) -> None:
        key, scratch = self.recording.key, self._scratch
        tags = {number: tag_of(self._dataset.token, key, number) for number in numbers}
        self._kept |= {number: self._find(tag) for number, tag in tags.items()}
        if not (absent := [number for number in numbers if self._kept[number] is None]):
            return
        theirs = []
        for part in split_by_weight(self.recording.chunks["size"][absent].tolist(), _FETCHED_TOGETHER):
            if not scratch.has_room(self._dataset.small_share):
                break
            with scratch.claims(tags[number] for number in absent[part]) as own:
                self._admit({number: tags[number] for number in absent[part] if tags[number] in own})
            theirs += [number for number in absent[part] if tags[number] not in own]
        # Waiting comes last, when nobody waits for this reader.
        for number in theirs:
            with scratch.turn(tags[number]):
                self._admit({number: tags[number]})

    def _find(self, tag: bytes) -> _KeptChunk | None:
        if (extent := self._scratch.find(tag)) is None:
            return None
        count, left_out = self._scratch.read(extent.offset, 16).view(np.int64).tolist()
        head = self._scratch.read(extent.offset + 16, count * ROW.itemsize + 8 * left_out)
        rows = head[: count * ROW.itemsize].view(ROW)
        rows["offset"] += extent.offset + 16 + len(head)
        return _KeptChunk(rows, frozenset(head[count * ROW.itemsize :].view(np.int64).tolist()))

    def _admit(self, tags: dict[int, bytes]) -> None:
        """Fetches and keeps those of these chunks that nobody has kept meanwhile."""
        self._kept |= {number: self._find(tag) for number, tag in tags.items()}
        if not (numbers := [number for number in tags if self._kept[number] is None]):
            return
        messages, self.has_fetched = super()._select(np.array(numbers), self._ids, 0, FOREVER), True
        messages = messages[np.lexsort((messages.position, messages.channel_id))]
        opened, key = chunk_cache(self.recording)
        for number in numbers:
            if self._chunks.get(number, True) is None:
                continue
            position, size = self.recording.chunks[["position", "size"]][number].item()
            own = messages[(messages.position >= position) & (messages.position < position + size)]
            if self._scratch.put(tags[number], _entry(own, []), self._dataset.whole_share):
                # No reader will ask for the chunk again, so its memory can take the next one.
                opened.discard((key, number), self._chunks.pop(number, None))
                self._in_part.pop(number, None)
            else:
                ids, which = np.unique(own.channel_id, return_inverse=True)
                large = np.bincount(which, own.length + ROW.itemsize, len(ids)) > _SMALL_SHARE * size
                if not large.all():
                    entry = _entry(own[~large[which]], ids[large].tolist())
                    self._scratch.put(tags[number], entry, self._dataset.small_share)
            self._kept[number] = self._find(tags[number])


def _entry(messages: Messages, left_out: list[int]) -> list[Buffer]:
    """The counts of rows and of channels that are left out; the rows; those channels; and the payloads."""
    rows, payloads = messages.rows.copy(), messages.views()
    rows["offset"] = offsets_of(messages.length)[:-1]
    head = np.array([len(rows), len(left_out)], np.int64).tobytes() + rows.tobytes()
    head += np.array(left_out, np.int64).tobytes()
    parts: list[Buffer] = [head]
    for is_large, run in itertools.groupby(payloads, lambda payload: len(payload) >= _LARGE_PAYLOAD):
        own = list(run)
        parts += own if is_large else [b"".join(own)]
    return parts
