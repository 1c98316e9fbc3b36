"""The log times of some channels' messages, from the indexes that follow each chunk."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import closing, suppress

import numpy as np

from daft_mcap.container.chunks import index_records
from daft_mcap.container.fetch import fetch_chunks
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import MalformedRecord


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
    chunks, found = recording.chunks, {}
    for part_number in np.unique(chunks["part"][list(numbers)]).tolist():
        part, first = recording.parts[part_number], int(np.searchsorted(chunks["part"], part_number))
        own = (number for number in numbers if first <= number < first + len(part.index_lengths))
        lengths = {number: length for number in own if (length := int(part.index_lengths[number - first]))}
        ranges = [(int(chunks["offset"][n] + chunks["length"][n]) - length, length) for n, length in lengths.items()]
        with closing(part.index.file.read_ranges(ranges)) as fetched:
            for number, data in zip(lengths, fetched, strict=True):
                with suppress(MalformedRecord):
                    times = _times_in(recording, number, memoryview(data))
                    found[number] = {one: times[one] for one in times if channel_ids is None or one in channel_ids}
    return found


def _times_in(recording: Recording, number: int, indexes: memoryview) -> dict[int, np.ndarray]:
    """Message indexes have no CRC, so they are believed only where they agree with the summary."""
    chunk = recording.chunks[number]
    ids = recording.parts[chunk["part"]].channel_ids
    times = {ids.get(own, -1): np.frombuffer(pairs, "<i8")[::2].copy() for own, pairs in index_records(indexes)}
    within = all(((own >= chunk["start"]) & (own <= chunk["last"])).all() for own in times.values())
    if not within or times.keys() != recording.channel_sets[chunk["channel_set"]]:
        raise MalformedRecord
    return times
