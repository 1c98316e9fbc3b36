"""The log times of some channels' messages, from the indexes that follow each chunk."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import closing

import numpy as np

from daft_mcap.container.chunks import index_entries
from daft_mcap.container.fetch import fetch_chunks
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import Malformed


def log_times(recording: Recording, numbers: np.ndarray, channel_ids: Collection[int]) -> np.ndarray:
    """Distinct and ascending. Only a chunk without sound indexes is fetched, so damage in the others goes unseen."""
    parts = recording.chunks["part"][numbers]
    found: dict[int, np.ndarray] = {}
    for part in np.unique(parts).tolist():
        found.update(_from_indexes(recording, part, numbers[parts == part], channel_ids))
    for number, messages in fetch_chunks(recording, [number for number in numbers.tolist() if number not in found]):
        if messages is not None:
            found[number] = messages.log_time[messages.mask(channel_ids)]
    return np.unique(np.concatenate([np.empty(0, np.int64), *found.values()]))


def _from_indexes(
    recording: Recording, part_number: int, numbers: np.ndarray, channel_ids: Collection[int]
) -> Iterator[tuple[int, np.ndarray]]:
    part, chunks = recording.parts[part_number], recording.chunks
    own_ids = [own for own, shared in part.channel_ids.items() if shared in channel_ids]
    lengths = part.index_lengths[numbers - np.searchsorted(chunks["part"], part_number)]
    numbers, lengths = numbers[lengths > 0], lengths[lengths > 0]
    offsets = chunks["offset"][numbers] + chunks["length"][numbers] - lengths
    with closing(part.index.file.read_ranges(list(zip(offsets.tolist(), lengths.tolist(), strict=True)))) as fetched:
        for number, data in zip(numbers.tolist(), fetched, strict=True):
            try:
                entries = [pairs[:, 0] for own, pairs in index_entries(memoryview(data)) if own in own_ids]
            except Malformed:
                continue
            times = np.concatenate([np.empty(0, np.uint64), *entries]).view(np.int64)
            if len(times) and chunks["start"][number] <= times.min() <= times.max() <= chunks["last"][number]:
                yield number, times
