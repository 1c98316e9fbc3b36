"""Converts one recording, or one row of a table: its cameras stream into MP4 files, and its other fields into rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, pairwise, repeat

import numpy as np
import pyarrow as pa

from daft_mcap.lerobot.outputs import UnfitError
from daft_mcap.lerobot.writing.features import TASK, DatasetSchema, FeatureColumn
from daft_mcap.lerobot.writing.holes import Freshness, Tick, filled_offsets, kept_ticks
from daft_mcap.lerobot.writing.rates import early_end, period_ns
from daft_mcap.lerobot.writing.staging import EpisodeSpan, Staged, video_name
from daft_mcap.lerobot.writing.statistics import vector_stats
from daft_mcap.lerobot.writing.videos import EncodedVideo, PlacedPicture, decoded
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields import offsets_ns
from daft_mcap.samples.fields.video import FrameEntries, Video
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Episode
from daft_mcap.storage import Folder
from daft_mcap.timeline.matching import hold
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.ticks import tick_numbers, tick_times
from daft_mcap.timeline.units import SECOND

_TEXT = FeatureColumn("string", (1,))


@dataclass(frozen=True)
class Resampler:
    """All that a worker needs to put a recording's fields on the dataset's ticks."""

    schema: DatasetSchema
    sampler: Sampler
    max_gap_s: float | None

    @property
    def settings(self) -> dict[str, object]:
        return {
            **{f"field {key}": bound.identity for key, bound in self.sampler.fields.items()},
            **{f"shape of {key}": column.shape for key, column in self.schema.columns.items()},
            "fps": float(self.schema.fps),
            "max_gap_s": None if self.max_gap_s is None else str(float(self.max_gap_s)),
            **vars(self.schema.encoding),
        }

    def ticks_in(self, episode: Episode) -> int:
        return len(self._grid(episode))

    def convert(self, episode: Episode, folder: Folder, number: int, threads: int) -> Staged:
        schema, reading = self.schema, _FieldReading(self, episode, decodes=True)
        with ExitStack() as stack:
            settings = schema, threads, len(self.sampler.rows(episode))
            videos = {
                key: EncodedVideo(stack, reading.topic(key), schema.columns[key].shape, *settings)
                for key in schema.videos
            }
            kept: list[list[int]] = []
            for tick, begins in kept_ticks(reading.ticks()):
                _note(kept, tick, begins)
                for video, shown in zip(videos.values(), tick.pictures, strict=True):
                    video.write(shown, begins)
            repeats = [sum(video.repeats[place] for video in videos.values()) for place in range(len(kept))]
            staged = self._staged(episode, reading, kept, repeats)
            for key, video in videos.items():
                video.finish(folder, video_name(key, number))
                for stats, levels in zip(staged.stats, video.levels, strict=True):
                    stats[key] = levels.stats()
        return staged

    def predict(self, episode: Episode) -> Staged:
        """What `convert` gives if every picture decodes, without the cameras' statistics. It decodes nothing."""
        reading, repeats, last = _FieldReading(self, episode, decodes=False), list[int](), list[object]()
        kept: list[list[int]] = []
        for tick, begins in kept_ticks(reading.ticks()):
            _note(kept, tick, begins)
            if begins:
                repeats.append(0)
            else:
                repeats[-1] += sum(now == before for now, before in zip(tick.pictures, last, strict=True))
            last = tick.pictures
        return self._staged(episode, reading, kept, repeats)

    @property
    def rate(self) -> Rate:
        return Rate.of("fps", float(self.schema.fps))

    def _grid(self, episode: Episode) -> range:
        return range(*tick_numbers(self.rate, np.array([episode.start_ns, episode.end_ns])).tolist())

    def _staged(self, episode: Episode, reading: _FieldReading, kept: list[list[int]], repeats: list[int]) -> Staged:
        """`kept` has each episode's first row and length."""
        if not kept:
            raise reading.nothing_kept()
        rows = np.concatenate([np.arange(first, first + length) for first, length in kept])
        values = {key: reading.values(key)[rows] for key in reading.numbers}
        frames = np.concatenate([np.arange(length) for _, length in kept])
        values["timestamp"] = (frames / float(self.schema.fps)).astype(np.float32)
        columns = {**self.schema.columns, "timestamp": FeatureColumn("float32", (1,)), TASK: _TEXT}

        grid, numbers, spans, stats, at = (
            self._grid(episode),
            np.concatenate(reading.tick_numbers),
            list[EpisodeSpan](),
            [],
            0,
        )
        held, starts = np.concatenate(reading.held), [int(numbers[first]) for first, _ in kept]
        for (first, length), start, following, repeated in zip(
            kept, starts, [*starts[1:], grid.stop], repeats, strict=True
        ):
            spans.append(
                EpisodeSpan(
                    start_time=int(tick_times(self.rate, numbers[[first]])[0]),
                    length=length,
                    trimmed_ticks=0 if spans else start - grid.start,
                    repeated_frames=repeated,
                    held_ticks=int(held[first : first + length].sum()),
                    dropped_ticks=following - start - length,
                )
            )
            own = {key: one[at : at + length] for key, one in values.items() if one.dtype != object}
            stats.append({key: vector_stats(one) for key, one in own.items()})
            at += length
        dropped = np.setdiff1d(np.arange(rows[0], len(numbers)), rows)
        causes = [
            f"{reading.named(key)} has no value" for key, own in reading.holes.items() if np.isin(own, dropped).any()
        ]
        if sum(span.dropped_ticks for span in spans) > len(dropped):
            causes.append("every field is silent")
        table = pa.table({key: columns[key].to_arrow(own) for key, own in values.items()})
        return Staged(table, stats, spans, causes)


def _note(kept: list[list[int]], tick: Tick, begins: bool) -> None:
    if begins:
        kept.append([tick.row, 0])
    kept[-1][1] += 1


class _FieldReading:
    """One pass over a recording. It hands on each tick's pictures, and keeps the other values.

    Where it `decodes` nothing, a picture's time stands for it.
    """

    def __init__(self, conversion: Resampler, episode: Episode, decodes: bool) -> None:
        self._conversion, self._episode, self._decodes = conversion, episode, decodes
        self._fields, self._columns = conversion.sampler.fields, conversion.schema.columns
        self._tick_ns = float(SECOND / conversion.schema.fps)
        cameras = conversion.schema.videos
        self.numbers: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {k: [] for k in self._fields if k not in cameras}
        """For each slab, the ticks that have a value, and those values."""
        self.holes: dict[str, list[int]] = {key: [] for key in self._columns}
        self.tick_numbers: list[np.ndarray] = []
        self.held: list[np.ndarray] = []
        self._shown: dict[str, PlacedPicture | int | None] = dict.fromkeys(cameras)
        self._not_finite: set[str] = set()
        self._rows = 0
        ends = {key: early_end(episode.recording, self._fields[key].field, self._tick_ns) for key in self._columns}
        self._ends = {key: end for key, end in ends.items() if end < episode.end_ns}
        # Other fields need none: they go stale as soon as a message is overdue, and their masks say all.
        self._freshness = {
            key: Freshness(self._tick_ns, cache(partial(period_ns, episode.recording, self.topic(key))))
            for key in self._columns
            if (field := self._fields[key].field).match == "slot" or (key in cameras and field.max_staleness_s is None)
        }

    def ticks(self) -> Iterator[Tick]:
        slabs = chain(self._conversion.sampler.stream(self._episode), [(np.empty(0), {})])
        for (times, entries), (_, following) in pairwise(slabs):
            held = np.zeros(len(times), bool)
            for key, end in self._ends.items():
                alive = (times - end)[:, None] + np.round(self._offsets(key) * self._tick_ns) <= 0
                mask = entries[key].mask & alive.reshape(entries[key].mask.shape)
                entries[key] = replace(entries[key], mask=mask, present=entries[key].present & alive.any(1))
            self.held.append(held)
            self.tick_numbers.append(tick_numbers(self._conversion.rate, times))
            sources: dict[str, Iterator[bool]] = {}
            for key, found in entries.items():
                matches = (
                    self._pictures(key, found) if isinstance(found, FrameEntries) else self._numbers(key, found, held)
                )
                if key in self._columns:
                    sources[key] = self._holes(key, times, matches, found, following.get(key))
            for place, number in enumerate(self.tick_numbers[-1].tolist()):
                missing = [key for key, holes in sources.items() if next(holes)]
                for key in missing:
                    self.holes[key].append(self._rows)
                    held[place] = True
                yield Tick(self._rows, number, missing, list(self._shown.values()))
                self._rows += 1

    def _holes(
        self, key: str, ticks: np.ndarray, real: Iterator[bool], found: Entries, following: Entries | None
    ) -> Iterator[bool]:
        if key not in self._freshness:
            return (not one for one in real)
        times = _first_times(found) + (_first_times(following[:1]) if following else [None])
        wanted = (ticks + round(self._offsets(key)[0] * self._tick_ns)).tolist()
        return (
            self._freshness[key].is_hole(wanted[place], times[place] if one else None, times[place + 1])
            for place, one in enumerate(real)
        )

    def _pictures(self, key: str, entries: FrameEntries) -> Iterator[bool]:
        bound = self._fields[key]
        assert isinstance(bound, Video)
        for shown in decoded(bound, entries, self._columns[key].shape) if self._decodes else _first_times(entries):
            if shown is not None:
                self._shown[key] = shown
            yield shown is not None

    def _numbers(self, key: str, found: Entries, held: np.ndarray) -> Iterator[bool]:
        if not found.present.any():
            self.numbers[key].append((found.present, np.empty(0)))
            return repeat(False, len(found))
        offsets = self._offsets(key)
        values = self._typed(key, found.values[found.present])
        entries = values.reshape(len(values), len(offsets), -1)
        mask = found.mask[found.present].reshape(len(values), -1)
        if values.dtype.kind == "f" and not (finite := np.isfinite(entries).all(2)).all():
            self._not_finite.add(key)
            mask = mask & finite
        shown, usable = filled_offsets(mask, offsets)
        real = found.present.copy()
        real[found.present] = usable
        if key in self._columns:
            held[found.present] |= ~mask.all(1)
        self.numbers[key].append((real, np.take_along_axis(entries, shown[..., None], 1).reshape(values.shape)[usable]))
        return iter(real.tolist())

    def _offsets(self, key: str) -> np.ndarray:
        """In ticks."""
        field = self._fields[key].field
        return np.array(field.offsets) if field.offsets else np.array(offsets_ns(field) or [0]) / self._tick_ns

    def _typed(self, key: str, values: np.ndarray) -> np.ndarray:
        column = self._columns.get(key, _TEXT)
        try:
            if column.dtype == "string":
                return np.array([str(text) for text in values.reshape(-1)], object)
            plain = values.tolist() if values.dtype == object else values
            return np.asarray(plain, column.dtype).reshape(len(values), *column.shape)
        except (ValueError, TypeError, OverflowError):
            shape = f"{column.dtype} of shape {column.shape}, as in the first recording"
            raise self._unfit(f"{self.named(key)} is not always {shape}") from None

    def values(self, key: str) -> np.ndarray:
        """A tick with no value repeats the last. Only the task can lack one at the start, and takes its first."""
        real = np.concatenate([real for real, _ in self.numbers[key]])
        if not real.any():
            raise self._unfit(f"{self.named(key)} has no value")
        found = np.concatenate([values for _, values in self.numbers[key] if len(values)])
        return found[(np.cumsum(real) - 1)[hold(real[None])[0]]]

    def nothing_kept(self) -> UnfitError:
        for key, holes in self.holes.items():
            if len(holes) == self._rows:
                cause = "has NaN or infinity in every value" if key in self._not_finite else "has no value"
                return self._unfit(f"{self.named(key)} {cause}")
        return self._unfit("no tick has every field")

    def topic(self, key: str) -> str:
        return min(self._fields[key].topics)

    def named(self, key: str) -> str:
        return f"{key} ({', '.join(sorted(self._fields[key].topics))})"

    def _unfit(self, cause: str) -> UnfitError:
        episode = self._episode
        part = "" if episode.start_time is None else f" in the episode that starts at {episode.start_time}"
        return UnfitError(f"{cause}{part}. Change the fields, or leave the episode out.", path=episode.recording.path)


def _first_times(found: Entries) -> list[int | None]:
    """The time of each tick's message, or of its first offset's."""
    times = found.times.reshape(len(found), -1)[:, 0].tolist()
    return [time if present else None for time, present in zip(times, found.present.tolist(), strict=True)]
