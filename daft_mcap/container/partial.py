"""Reads a small topic's messages out of uncompressed chunks, at the offsets that the message indexes give.

It reports no damage. A chunk that disagrees with its indexes in any way is left to be read whole, and is judged then.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np

from daft_mcap.container import records
from daft_mcap.container.chunks import HEAD, heads_at, rows_of
from daft_mcap.container.fetch import chunk_cache
from daft_mcap.container.index_spans import index_lengths
from daft_mcap.container.message_index import MessageIndexes, read_indexes
from daft_mcap.container.messages import Messages, offsets_of
from daft_mcap.container.opener import ChunkOpener, ChunkRow
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import PREFIX, ChunkHead, MalformedRecord
from daft_mcap.limits import LimitError
from daft_mcap.runtime import cache
from daft_mcap.work import count

_CHUNK_HEAD_BYTES = 49
"""Of a chunk record whose compression is the empty string, up to its content."""
# A request takes about as long as this many more bytes do.
_LOCAL_REQUEST_BYTES, _REMOTE_REQUEST_BYTES = 4 << 10, 32 << 10
_MOST_SHARE = 1 / 6
"""Topics that take more of a chunk are seldom all that is wanted of it."""
_BRIDGED_SHARE = 1 / 20
"""The shortest gaps between messages are read along, until this much of the chunk is."""
_SAMPLED_CHUNKS = 3
_GUESSED_RECORD_BYTES = 512


def read_in_part(recording: Recording, numbers: Sequence[int], channel_ids: frozenset[int]) -> dict[int, Messages]:
    """These channels' messages in file order, from those of some chunks that allow it and repay it."""
    if not (numbers := _candidates(recording, np.array(numbers, np.intp), channel_ids).tolist()):
        return {}
    # One that is kept whole for a neighbour costs nothing more.
    kept, key = chunk_cache(recording)
    if not (numbers := [number for number in numbers if kept.get((key, number)) is None]):
        return {}
    record_bytes = cache("chunk_spans").load((key, channel_ids), lambda: _sample(recording, channel_ids))
    if record_bytes is None:
        return {}
    found = {one: held for one in numbers if (held := kept.get((key, one, channel_ids))) is not None}
    indexes = read_indexes(recording, [one for one in numbers if one not in found], channel_ids, _CHUNK_HEAD_BYTES)
    return found | _read(recording, indexes, channel_ids, record_bytes)


def _request_bytes(recording: Recording) -> int:
    return _REMOTE_REQUEST_BYTES if recording.remote else _LOCAL_REQUEST_BYTES


def _candidates(recording: Recording, numbers: np.ndarray, channel_ids: frozenset[int]) -> np.ndarray:
    """By the summary, these are uncompressed and indexed, and hold other channels too."""
    chunks, indexed = recording.chunks, index_lengths(recording)[numbers]
    sizes, lengths = chunks["size"][numbers], chunks["length"][numbers]
    plain = lengths - indexed - sizes == _CHUNK_HEAD_BYTES
    if not np.count_nonzero(plain):
        return numbers[:0]
    mixed = np.array([ids is not None and not ids <= channel_ids for ids in recording.channel_sets])
    fit = (sizes > 2 * _request_bytes(recording)) & (lengths <= recording.settings.limits.max_chunk_bytes)
    return numbers[plain & (indexed > 0) & fit & mixed[chunks["channel_set"][numbers]]]


def _sample(recording: Recording, channel_ids: frozenset[int]) -> int | None:
    """The longest record in a few chunks. None where none is read in part, so that no other is asked in vain."""
    numbers = recording.chunks_with(channel_ids, recording.start_ns, recording.end_ns)
    numbers = _candidates(recording, numbers, channel_ids)
    middles = [len(numbers) * (2 * share + 1) // (2 * _SAMPLED_CHUNKS) for share in range(_SAMPLED_CHUNKS)]
    sampled = np.unique(numbers[middles]).tolist() if len(numbers) else []
    known, (_, key), parts = cache("chunk_spans"), chunk_cache(recording), recording.chunks["part"]
    sampled = [number for number in sampled if not known.get((key, "read whole", int(parts[number])))]
    indexes = list(read_indexes(recording, sampled, channel_ids, _CHUNK_HEAD_BYTES))
    if not any(_may_be_read_in_part(recording, one) for one in indexes):
        # A writer sets the CRCs of all its chunks or of none, so this holds for the file's other topics too.
        for one in indexes:
            known.put((key, "read whole", one.chunk.part), True)
    found = _read(recording, indexes, channel_ids, _GUESSED_RECORD_BYTES).values()
    return max((int(messages.length.max(initial=0)) + HEAD.itemsize for messages in found), default=None)


def _read(
    recording: Recording, indexes: Iterable[MessageIndexes], channel_ids: frozenset[int], record_bytes: int
) -> dict[int, Messages]:
    (kept, key), found = chunk_cache(recording), {}
    pending = [one for own in indexes if (one := _IndexedRecords.of(recording, own, channel_ids, record_bytes))]
    while pending:
        fetched, pending = _fetch(recording, pending), []
        for wanted, opener, data, places in fetched:
            with suppress(MalformedRecord, LimitError):
                if wanted.extend(data, places):
                    pending.append(wanted)
                    continue
                messages, number = wanted.messages(opener, data, places), wanted.chunk.number
                found[number] = kept.put((key, number, channel_ids), messages, messages.held_bytes + 1024)
                count("chunks in part")
    return found


def _fetch(
    recording: Recording, pending: Sequence[_IndexedRecords]
) -> Iterator[tuple[_IndexedRecords, ChunkOpener, bytes, np.ndarray]]:
    """For those that repay it: the bytes, and where each record begins in them."""
    planned = [(one, *ranges) for one in pending if (ranges := one.ranges(_request_bytes(recording)))]
    for part, group in groupby(planned, lambda plan: plan[0].chunk.part):
        members, opener = list(group), ChunkOpener(recording, part)
        with closing(opener.file.read_ranges([span for _, spans, _ in members for span in spans])) as fetched:
            for wanted, spans, places in members:
                yield wanted, opener, b"".join(islice(fetched, len(spans))), places


@dataclass
class _IndexedRecords:
    """The wanted messages of one chunk, in file order, as its indexes give them. Offsets count within its content."""

    chunk: ChunkRow
    channel_ids: np.ndarray
    times: np.ndarray
    starts: np.ndarray
    bounds: np.ndarray
    """Where the next message that is known begins, or the chunk ends."""
    stops: np.ndarray
    """How far to read. Without all the indexes, that is a guess at first."""
    complete: bool

    @staticmethod
    def of(
        recording: Recording, indexes: MessageIndexes, channel_ids: frozenset[int], record_bytes: int
    ) -> _IndexedRecords | None:
        chunk = indexes.chunk
        if not _may_be_read_in_part(recording, indexes) or not indexes.entries:
            return None
        times, starts = np.concatenate(list(indexes.entries.values())).T
        ids = np.repeat(
            [one if one in channel_ids else -1 for one in indexes.entries], [*map(len, indexes.entries.values())]
        )
        order = starts.argsort(kind="stable")
        starts = starts[order]
        bounds = np.append(starts[1:], chunk.size)
        own = ids[order] >= 0
        if not own.any() or starts[0] < 0 or starts[-1] > chunk.size or (bounds - starts < HEAD.itemsize).any():
            return None
        starts, bounds = starts[own], bounds[own]
        stops = bounds if indexes.complete else np.minimum(bounds, starts + record_bytes + HEAD.itemsize)
        return _IndexedRecords(chunk, ids[order[own]], times[order[own]], starts, bounds, stops, indexes.complete)

    def ranges(self, request_bytes: int) -> tuple[list[tuple[int, int]], np.ndarray] | None:
        """The file's ranges to read, and where each record lies once they are joined. None where whole is cheaper."""
        size, gaps = self.chunk.size, self.starts[1:] - self.stops[:-1]
        spare = max(size * _BRIDGED_SHARE - (self.stops - self.starts).sum(), 0)
        order = gaps.argsort(kind="stable")
        apart = np.ones(len(self.starts) + 1, bool)
        apart[1 + order] = (np.cumsum(gaps[order]) > spare) | (gaps[order] > request_bytes)
        firsts = self.starts[apart[:-1]]
        lengths = self.stops[apart[1:]] - firsts
        if (total := int(lengths.sum())) > size * _MOST_SHARE or total + len(firsts) * request_bytes > size:
            return None
        places = self.starts + (offsets_of(lengths)[:-1] - firsts)[np.cumsum(apart[:-1]) - 1]
        offsets = firsts + self.chunk.offset + _CHUNK_HEAD_BYTES
        return list(zip(offsets.tolist(), lengths.tolist(), strict=True)), places

    def extend(self, data: bytes, places: np.ndarray) -> bool:
        """Whether a guess was too short, and has been corrected."""
        if len(data) != places[-1] + self.stops[-1] - self.starts[-1]:
            raise MalformedRecord
        lengths = heads_at(data, places)["length"].view(np.int64)
        if ((lengths < records.MESSAGE_HEAD.size) | (lengths > self.bounds - self.starts - PREFIX.size)).any():
            raise MalformedRecord
        needed = np.minimum(self.starts + PREFIX.size + lengths + HEAD.itemsize, self.bounds)
        if short := bool((needed > self.stops).any()):
            self.stops = needed
        return short

    def messages(self, opener: ChunkOpener, data: bytes, places: np.ndarray) -> Messages:
        """Each record must be the message that its index names, and must end where another record begins."""
        heads, chunk = heads_at(data, places), self.chunk
        sizes = heads["length"].view(np.int64) + PREFIX.size
        left = self.bounds - self.starts - sizes
        if (heads["opcode"] != records.MESSAGE).any() or (heads["log_time"].view(np.int64) != self.times).any():
            raise MalformedRecord
        if left.any():
            if (left[left > 0] < HEAD.itemsize).any():
                raise MalformedRecord
            following = heads_at(data, (places + sizes)[left > 0])
            times, opcodes = following["log_time"].view(np.int64), following["opcode"]
            # Where all the indexes are known, a message that none of them lists shows that they are incomplete.
            fits = (opcodes == records.MESSAGE) & (times >= chunk.start) & (times <= chunk.last) & (not self.complete)
            if not (fits | (opcodes == records.SCHEMA) | (opcodes == records.CHANNEL)).all():
                raise MalformedRecord
        rows = rows_of(heads, self.starts, opener.file.path)
        rows["offset"] = places + HEAD.itemsize
        messages = opener.messages(chunk, rows, memoryview(data))
        if len(messages) != len(rows) or (messages.channel_id != self.channel_ids).any():
            raise MalformedRecord
        return messages.detached()


def _may_be_read_in_part(recording: Recording, indexes: MessageIndexes) -> bool:
    """Whether the chunk's own head agrees with the summary, and has no CRC that must be checked."""
    size, check_every_crc = indexes.chunk.size, recording.settings.limits.check_every_crc
    if indexes.head[: PREFIX.size] != PREFIX.pack(records.CHUNK, _CHUNK_HEAD_BYTES - PREFIX.size + size):
        return False
    try:
        head = ChunkHead.parse(indexes.head[PREFIX.size :])
    except MalformedRecord:
        return False
    return (head.compression, head.size, head.data_length) == ("", size, size) and not (head.crc and check_every_crc)
