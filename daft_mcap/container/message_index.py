"""The log times and offsets of some channels' messages, from the indexes that follow each chunk."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby, islice
from operator import attrgetter

import numpy as np

from daft_mcap.container.chunks import index_records
from daft_mcap.container.fetch import fetch_chunks
from daft_mcap.container.index import Span
from daft_mcap.container.index_spans import index_lengths, index_spans
from daft_mcap.container.opener import ChunkRow
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import MalformedRecord
from daft_mcap.storage import Buffer
from daft_mcap.storage.ranges import iter_joined, join_ranges

# Where a chunk's indexes are larger than this, and a file's, it pays to look up those of the wanted channels.
LARGE_SHARE, _LARGE_BYTES, _LARGE_FILE_BYTES = 0.02, 1 << 10, 32 << 10
_MOST_INDEX_REQUESTS = 4


@dataclass(frozen=True)
class MessageIndexes:
    """Some or, where `complete`, all of a chunk's message indexes."""

    chunk: ChunkRow
    entries: dict[int, np.ndarray]
    """By the recording's channel id, a row of log time and offset for each message."""
    complete: bool
    head: Buffer
    """The first bytes of the chunk, where they were asked for."""


def log_times(recording: Recording, numbers: Sequence[int], channel_ids: Collection[int]) -> np.ndarray:
    """Distinct and ascending. Only a chunk without sound indexes is fetched, so damage in the others goes unseen."""
    indexed = indexed_times(recording, numbers, channel_ids)
    found = [times for by_channel in indexed.values() for times in by_channel.values()]
    for _, messages in fetch_chunks(recording, [number for number in numbers if number not in indexed]):
        if messages is not None:
            found.append(messages.log_time[messages.mask(channel_ids)])
    return np.unique(np.concatenate([np.empty(0, np.int64), *found]))


def indexed_times(
    recording: Recording, numbers: Sequence[int], channel_ids: Collection[int] | None = None
) -> dict[int, dict[int, np.ndarray]]:
    """By chunk and then by channel, for those of some chunks that have sound indexes. No chunk is fetched."""
    return {
        found.chunk.number: {
            channel: entries[:, 0].copy()
            for channel, entries in found.entries.items()
            if channel_ids is None or channel in channel_ids
        }
        for found in read_indexes(recording, numbers, channel_ids)
    }


def read_indexes(
    recording: Recording, numbers: Sequence[int], channel_ids: Collection[int] | None, head_bytes: int = 0
) -> Iterator[MessageIndexes]:
    """At least these channels', for those of some chunks that have sound ones, in file order.

    That is one read for each chunk, as a rule. A chunk's head follows the indexes of the one before, and shares theirs.
    """
    lengths = index_lengths(recording)
    chunks = [ChunkRow.of(recording, number) for number in sorted(numbers) if lengths[number]]
    for part_number, group in groupby(chunks, attrgetter("part")):
        part, members = recording.parts[part_number], list(group)
        worth_choosing = channel_ids is not None and part.index_lengths.sum() > _LARGE_FILE_BYTES
        chosen = [_spans(recording, one, int(lengths[one.number]), channel_ids, worth_choosing) for one in members]
        heads = [[(chunk.offset, head_bytes)] if head_bytes else [] for chunk in members]
        ranges = [span for head, (spans, _) in zip(heads, chosen, strict=True) for span in (*head, *spans)]
        with closing(iter_joined(part.index.file, ranges, 0)) as fetched:
            for chunk, (spans, expected) in zip(members, chosen, strict=True):
                head = next(fetched) if head_bytes else b""
                with suppress(MalformedRecord):
                    entries = _entries(recording, chunk, b"".join(islice(fetched, len(spans))), expected)
                    yield MessageIndexes(chunk, entries, expected == recording.channel_sets[chunk.channel_set], head)


def _spans(
    recording: Recording, chunk: ChunkRow, length: int, channel_ids: Collection[int] | None, may_choose: bool
) -> tuple[list[Span], frozenset[int] | None]:
    """What to read of a chunk's indexes, and the channels that must be found there."""
    listed = recording.channel_sets[chunk.channel_set]
    if may_choose and listed and length > max(LARGE_SHARE * chunk.length, _LARGE_BYTES):
        wanted = listed.intersection(channel_ids or ())
        if wanted != listed and (spans := index_spans(recording, chunk.number)) and spans.keys() == listed:
            own = sorted(spans[channel] for channel in wanted)
            if len(list(join_ranges(own, 0))) <= _MOST_INDEX_REQUESTS:
                return own, wanted
    return [(chunk.offset + chunk.length - length, length)], listed


def _entries(
    recording: Recording, chunk: ChunkRow, indexes: Buffer, expected: frozenset[int] | None
) -> dict[int, np.ndarray]:
    """Message indexes have no CRC, so they are believed only where they agree with the summary."""
    ids, found = recording.parts[chunk.part].channel_ids, index_records(indexes)
    entries = {ids.get(own, -1): np.frombuffer(pairs, "<i8").reshape(-1, 2) for own, pairs in found}
    times = np.frombuffer(b"".join([pairs for _, pairs in found]), "<i8")[::2]
    outside = np.count_nonzero((times < chunk.start) | (times > chunk.last))
    if outside or len(entries) != len(found) or entries.keys() != expected:
        raise MalformedRecord
    return entries
