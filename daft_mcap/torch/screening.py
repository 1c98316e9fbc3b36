"""Goes through an episode once, to find which samples have their required fields."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.samples.entries import any_in_row
from daft_mcap.samples.fields.video import FrameEntries, Video
from daft_mcap.torch.source import SampleReader
from daft_mcap.video.decoder import decode

_STEP_BYTES = 32 << 20


@dataclass(frozen=True)
class Screened:
    """Runs of an episode's rows that are kept, and the places among those at which a block can begin."""

    firsts: np.ndarray
    lengths: np.ndarray
    starts: np.ndarray


def screen(source: SampleReader, number: int, required: Collection[str], decode_video: bool) -> Screened:
    episode, times, cameras = source.catalog.episodes[number], source.index.rows[number][:], source.cameras
    reader, kept, keyframes = Reader(episode.recording), np.ones(len(times), bool), [np.empty(0, np.int64)]
    step = max(int(_STEP_BYTES / (source.pace.sample_bytes + source.sampler.row_bytes(required))), 1)
    for cluster in source.clusters(times) if len(times) else ():
        for first in range(cluster.start, cluster.stop, step):
            part = slice(first, min(first + step, cluster.stop))
            start, last = int(times[first]), int(times[part.stop - 1])
            reader.keep_only(start, episode.end_ns)
            for name, entries in source.sampler.resolve(episode, times[part], reader, required).items():
                kept[part] &= entries.present
                if decode_video and isinstance(entries, FrameEntries):
                    kept[part] &= _decodable(cameras[name], entries)
            if source.keyframes is not None:
                since = int(times[first - 1]) + 1 if first else start
                keyframes.append(source.keyframes.between(reader, max(since, start - source.gap_ns), last + 1))
    edges = np.flatnonzero(np.diff(kept, prepend=False, append=False))
    starts = np.unique(np.searchsorted(times[kept], np.concatenate(keyframes)))
    return Screened(edges[::2], edges[1::2] - edges[::2], starts[starts < kept.sum()])


def _decodable(video: Video, shots: FrameEntries) -> np.ndarray:
    frames = np.where(shots.mask, shots.values, -1).reshape(len(shots), -1)
    decoded = [frame for frame, _ in decode(shots.track, np.unique(frames).tolist(), video.framing)]
    return any_in_row(np.isin(frames, decoded))
