"""Goes through an episode once, to find which samples have their required fields."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.torch.source import DatasetSource

_STEP_BYTES = 32 << 20


def scan_episode(source: DatasetSource, number: int, required: Collection[str], decode_video: bool) -> list[np.ndarray]:
    """The first row and the length of each run that is kept, and which of the kept rows can begin a block."""
    episode, times = source.catalog.episodes[number], source.index.rows[number][:]
    reader, kept, keyframes = Reader(episode.recording), np.ones(len(times), bool), [np.empty(0, np.int64)]
    step = max(int(_STEP_BYTES / (source.profile.chunk_bytes + source.sampler.row_bytes(required))), 1)
    for cluster in source.clusters(times):
        for first in range(cluster.start, cluster.stop, step):
            part = slice(first, min(first + step, cluster.stop))
            start, last = int(times[first]), int(times[part.stop - 1])
            reader.keep_only(start, episode.end_ns)
            for entries in source.sampler.resolve(episode, times[part], reader, required).values():
                kept[part] &= entries.decodable() if decode_video else entries.present
            if source.keyframes is not None:
                since = int(times[first - 1]) + 1 if first else start
                keyframes.append(source.keyframes.between(reader, max(since, start - source.gap_ns), last + 1))
    edges = np.flatnonzero(np.diff(kept, prepend=False, append=False))
    starts = np.unique(np.searchsorted(times[kept], np.concatenate(keyframes)))
    return [edges[::2], edges[1::2] - edges[::2], starts[starts < kept.sum()]]
