"""The statistics of each piece of a scan, as a row."""

from __future__ import annotations

import math
import pickle
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daft_mcap.container import Reader
from daft_mcap.errors import McapError
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields.video import FrameEntries
from daft_mcap.samples.planning import SampleSource
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.statistics.running import RunningStatistics, scrambled
from daft_mcap.scan.episodes import Catalog
from daft_mcap.scan.ids import content_hash
from daft_mcap.scan.message_rows import MessageRows
from daft_mcap.scan.rows import Batch, Piece

STATISTICS = "daft_mcap:statistics"


@dataclass(frozen=True)
class PartialStatistics:
    """Of one field. `count` is of entries, or of frames, and `path` is a recording that has some of them."""

    name: str
    path: str
    count: int
    running: RunningStatistics

    @property
    def not_finite(self) -> int:
        """The most entries that one dimension has left out."""
        return self.count - int(self.running.counts.min(initial=self.count))

    def __add__(self, other: PartialStatistics) -> PartialStatistics:
        if len(self.running.counts) != len(other.running.counts):
            raise uneven(self.name, other.path, len(other.running.counts), f"{len(self.running.counts)} in {self.path}")
        return PartialStatistics(self.name, self.path, self.count + other.count, self.running + other.running)


def uneven(name: str, path: str, width: int, elsewhere: str) -> McapError:
    return McapError(
        f"the field {name!r} has {width} values in some entries and {elsewhere}, so it has no statistics by "
        'dimension. Select a slice, such as "position[0:6]", or leave the field out.',
        path=path,
    )


def accumulate(totals: dict[str, PartialStatistics], partial: PartialStatistics) -> None:
    totals[partial.name] = totals[partial.name] + partial if partial.name in totals else partial


class StatisticsRows(SampleSource):
    """The one column holds a pickled dict of `PartialStatistics`."""

    def __init__(self, sampler: Sampler, catalog: Catalog, video_frames: int) -> None:
        super().__init__(sampler, catalog)
        self.columns, self.time_columns, self.growth, self.min_span_ns = {STATISTICS: pa.large_binary()}, {}, 1, 0
        ticks = [self.estimate_rows(episode) for episode in catalog.episodes]
        self._shares = {}
        for name, bound in sampler.cameras.items():
            # The summaries tell roughly how many frames will be matched, and so what share of them to decode.
            frames = map(MessageRows([bound.topic], 1).estimate_rows, catalog.episodes)
            self._shares[name] = video_frames / max(sum(map(min, ticks, frames)), 1)

    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        sampler, episode, path = self.sampler, piece.episode, piece.episode.recording.path
        salt = np.uint64(int(content_hash(episode, "stats"), 16))
        totals: dict[str, PartialStatistics] = {}
        for times in sampler.batches(sampler.rows(episode, piece.start_ns, piece.end_ns, reader)):
            draws = scrambled(times.astype(np.uint64) ^ salt)
            for name in sampler.fields:
                if name not in sampler.cameras:
                    entries = sampler.resolve(episode, times, reader, [name])[name]
                    if found := _vectors(name, path, entries, draws):
                        accumulate(totals, found)
                elif (chosen := draws / 2.0**64 < self._shares[name]).any():
                    frames = sampler.frames(sampler.resolve(episode, times[chosen], reader, [name]))[name]
                    for running in _pictures(frames, draws[chosen]):
                        accumulate(totals, PartialStatistics(name, path, 1, running))
        yield Batch(1, {STATISTICS: pa.array([pickle.dumps(totals)], pa.large_binary())})


def _pictures(frames: FrameEntries, draws: np.ndarray) -> Iterator[RunningStatistics]:
    """Of one random entry of each row."""
    rows, entries = np.arange(len(frames)), (draws % np.uint64(frames.mask[0].size)).astype(np.int64)
    if (real := frames.mask.reshape(len(frames), -1)[rows, entries]).any():
        for picture, draw in zip(frames.pictures_at(rows[real], entries[real]), draws[real], strict=True):
            if picture is not None:
                yield _pixels(picture.reshape(-1, picture.shape[-1]), draw)


def _pixels(pixels: np.ndarray, draw: np.uint64) -> RunningStatistics:
    if pixels.dtype == np.uint8:
        return RunningStatistics.of_bytes(pixels)
    return RunningStatistics.of(pixels, scrambled(np.arange(len(pixels), dtype=np.uint64) + draw))


def _vectors(name: str, path: str, entries: Entries, draws: np.ndarray) -> PartialStatistics | None:
    """None where there is no real entry, or the values are not numbers."""
    real = entries.mask.reshape(len(entries), -1)
    if entries.values.dtype != object:
        vectors = entries.values.reshape(*real.shape, math.prod(entries.values.shape[entries.mask.ndim :]))[real]
    else:
        if entries.values.shape == entries.mask.shape:
            values = list(entries.values[entries.mask])
        else:
            values = [
                value for row in np.flatnonzero(entries.present) for value in entries.values[row][entries.mask[row]]
            ]
        try:
            flat = [np.ravel(value) for value in values]
        except ValueError:
            return None
        if not flat or any(value.dtype.kind not in "biuf" for value in flat):
            return None
        if len(widths := sorted({len(value) for value in flat})) > 1:
            raise uneven(name, path, widths[0], f"{widths[-1]} in others")
        vectors = np.stack(flat)
    ranks = scrambled(draws[:, None] + np.arange(real.shape[1], dtype=np.uint64))[real]
    return PartialStatistics(name, path, len(vectors), RunningStatistics.of(vectors, ranks)) if len(vectors) else None
