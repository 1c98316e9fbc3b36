"""Converts one recording, or one row of a table: its cameras stream into MP4 files, and its other fields into rows."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
import pyarrow as pa

from daft_mcap.lerobot.writing.converter import EpisodeConverter
from daft_mcap.lerobot.writing.features import TASK, TEXT, FeatureColumn
from daft_mcap.lerobot.writing.holes import kept_ticks
from daft_mcap.lerobot.writing.staging import EpisodeSpan, Staged
from daft_mcap.lerobot.writing.statistics import vector_stats
from daft_mcap.lerobot.writing.ticks import TickReader
from daft_mcap.lerobot.writing.videos import EncodedVideo
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Episode
from daft_mcap.storage import Folder
from daft_mcap.timeline.ticks import tick_numbers, tick_times


@dataclass(frozen=True)
class Resampler(EpisodeConverter):
    """Puts a recording's fields on the dataset's ticks."""

    sampler: Sampler
    max_gap_s: float | None

    @property
    def settings(self) -> dict[str, object]:
        shapes = {f"shape of {key}": column.shape for key, column in self.schema.columns.items()}
        return self.shared_settings(self.sampler.fields, self.max_gap_s) | shapes

    def ticks_in(self, episode: Episode) -> int:
        return len(self._grid(episode))

    def convert(self, episode: Episode, folder: Folder, number: int, threads: int) -> Staged:
        if not self.schema.videos:
            return self.predict(episode)
        reader, frames = TickReader(self.schema, self.sampler, episode), len(self.sampler.rows(episode))
        with ExitStack() as stack:
            videos = {
                key: EncodedVideo(stack, self.schema, key, self.sampler.cameras[key].topic, frames, threads)
                for key in self.schema.videos
            }
            for pictures, begins in reader.frames():
                for video, picture in zip(videos.values(), pictures, strict=True):
                    video.write(picture, begins)
            staged = self._staged(episode, reader)
            for key, video in videos.items():
                for stats, own in zip(staged.stats, video.finish(folder, number), strict=True):
                    stats[key] = own
        return staged

    def predict(self, episode: Episode) -> Staged:
        reader = TickReader(self.schema, self.sampler, episode)
        for _ in reader.batches():
            pass
        return self._staged(episode, reader)

    def _grid(self, episode: Episode) -> range:
        return range(*tick_numbers(self.schema.rate, np.array([episode.start_ns, episode.end_ns])).tolist())

    def _staged(self, episode: Episode, reader: TickReader) -> Staged:
        numbers, missing, held, repeats = reader.ticks()
        kept, begins = kept_ticks(numbers, missing)
        if not len(rows := np.flatnonzero(kept)):
            raise reader.nothing_kept(missing)
        values = {key: own[rows] for key, own in reader.values().items()}
        frame_indexes = rows - np.maximum.accumulate(np.where(begins[rows], rows, 0))
        values["timestamp"] = (frame_indexes / float(self.schema.fps)).astype(np.float32)

        grid, starts, spans, stats = self._grid(episode), numbers[begins].tolist(), list[EpisodeSpan](), []
        bounds = pairwise([*np.flatnonzero(begins[rows]).tolist(), len(rows)])
        for (first, stop), (start, following) in zip(bounds, pairwise([*starts, grid.stop]), strict=True):
            ticks = rows[first:stop]
            span = EpisodeSpan(
                start_time=int(tick_times(self.schema.rate, np.array([start]))[0]),
                length=len(ticks),
                trimmed_ticks=0 if spans else start - grid.start,
                repeated_frames=int(repeats[ticks[1:]].sum()),
                held_ticks=int(held[ticks].sum()),
                dropped_ticks=following - start - len(ticks),
            )
            spans.append(span)
            stats.append({key: vector_stats(own[first:stop]) for key, own in values.items() if own.dtype != object})

        dropped = missing[rows[0] :][~kept[rows[0] :]]
        causes = [f"{reader.named(key)} has no value" for key in compress(self.schema.columns, dropped.any(0))]
        if sum(span.dropped_ticks for span in spans) > len(dropped):
            causes.append("every field is silent")
        columns = {**self.schema.columns, "timestamp": FeatureColumn("float32", (1,)), TASK: TEXT}
        return Staged(pa.table({key: columns[key].to_arrow(own) for key, own in values.items()}), stats, spans, causes)
