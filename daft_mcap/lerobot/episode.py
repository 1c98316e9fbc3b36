"""Converts one episode: its cameras stream into MP4 files, and its other fields into rows."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
from av.video.reformatter import Interpolation, VideoReformatter

from daft_mcap.errors import McapError
from daft_mcap.lerobot.encoding import Encoding, Feeder, in_order
from daft_mcap.lerobot.features import TASK, Column
from daft_mcap.lerobot.outputs import upload
from daft_mcap.lerobot.staging import Staged, stage, video_name
from daft_mcap.lerobot.statistics import picture_stats, vector_stats
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.video import Shots, Video
from daft_mcap.scan.episodes import Episode
from daft_mcap.storage import Folder
from daft_mcap.timeline.matching import hold
from daft_mcap.timeline.units import SECOND

_MEASURED_FRAMES = 100
_MEASURED_SIDE = 150
"""A camera's statistics come from a sample of its frames and pixels, about as large as LeRobot's."""


class EpisodeError(McapError):
    """An episode has nothing that fits the dataset. `on_error="skip"` leaves it out."""


@dataclass(frozen=True)
class Conversion:
    """All that a worker needs."""

    folder: Folder
    sampler: Sampler
    columns: dict[str, Column]
    fps: Fraction
    encoding: Encoding
    threads: int

    def convert(self, numbered: tuple[int, Episode]) -> None:
        """The staged file comes last, so an episode that has one is whole."""
        number, episode = numbered
        ticks = len(self.sampler.rows(episode))
        with ExitStack() as stack:
            cameras = {
                key: _Camera(stack, bound, self, ticks)
                for key, bound in self.sampler.fields.items()
                if isinstance(bound, Video)
            }
            parts: dict[str, list[Entries]] = {key: [] for key in self.sampler.fields if key not in cameras}
            times, real = [], []
            for own_times, entries in self._once_begun(episode):
                times.append(own_times)
                real.append([entries[key].present for key in self.columns])
                for key, found in entries.items():
                    if isinstance(found, Shots):
                        cameras[key].add(found)
                    else:
                        parts[key].append(found)
            all_times = np.concatenate(times)
            values = {key: self._values(episode, key, own) for key, own in parts.items()}
            self._warn_of_holes(episode, all_times, np.concatenate(real, axis=1))
            for key, camera in cameras.items():
                camera.finish(episode, video_name(key, number))

        values["timestamp"] = (np.arange(len(all_times)) / float(self.fps)).astype(np.float32)
        stats = {key: picture_stats(camera.histograms, len(all_times)) for key, camera in cameras.items()}
        stats |= {key: vector_stats(own) for key, own in values.items() if own.dtype != object}
        columns = {**self.columns, "timestamp": Column("float32", (1,)), TASK: Column("string", (1,))}
        rows = pa.table({key: columns[key].to_arrow(own) for key, own in values.items()})
        repeated = sum(camera.repeated for camera in cameras.values())
        stage(self.folder, number, Staged(rows, stats, int(all_times[0]), ticks - len(all_times), repeated))

    def _once_begun(self, episode: Episode) -> Iterator[tuple[np.ndarray, dict[str, Entries]]]:
        """The ticks from the first at which every feature has a value."""
        begun, silent = False, list(self.columns)
        for times, entries in self.sampler.stream(episode):
            first = 0
            if not begun:
                silent = [key for key in silent if not entries[key].present.any()]
                whole = np.all([entries[key].present for key in self.columns], axis=0)
                begun, first = bool(whole.any()), int(whole.argmax())
            if begun:
                yield times[first:], {key: found[first:] for key, found in entries.items()}
        if not begun:
            raise self._unfit(
                episode, f"{self._named(silent[0])} has no value" if silent else "no tick has every field"
            )

    def _values(self, episode: Episode, key: str, parts: list[Entries]) -> np.ndarray:
        """A tick with no value repeats the last. Only the task can lack one at the start, and takes its first."""
        column = self.columns.get(key, Column("string", (1,)))
        real = np.concatenate([part.present for part in parts])
        if not real.any():
            raise self._unfit(episode, f"{self._named(key)} has no value")
        found = [part.values[part.present] for part in parts if part.present.any()]
        try:
            if column.dtype == "string":
                values = np.array([str(text) for part in found for text in part.reshape(-1)], object)
            else:
                plain = (part.tolist() if part.dtype == object else part for part in found)
                values = np.concatenate([np.asarray(part, column.dtype) for part in plain])
                values = values.reshape(len(values), *column.shape)
        except (ValueError, TypeError, OverflowError):
            shape = f"{column.dtype} of shape {column.shape}, as in the first recording"
            raise self._unfit(episode, f"{self._named(key)} is not always {shape}") from None
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            message = f"{self._named(key)} holds NaN or infinity. That is kept, but left out of the statistics."
            episode.recording.settings.warner.warn(episode.recording.path, f"not finite {key}", message)
        return values[(np.cumsum(real) - 1)[hold(real[None])[0]]]

    def _warn_of_holes(self, episode: Episode, times: np.ndarray, real: np.ndarray) -> None:
        path, warner = episode.recording.path, episode.recording.settings.warner
        if (longest_s := np.diff(times).max(initial=0) / SECOND) > 1.5 / self.fps:
            message = (
                f"{longest_s:.1f} s of silence are cut out of the episode, so its frames jump there. "
                "To make an episode of each side, pass the table from find_episodes."
            )
            warner.warn(path, "silence", message)
        for key, own in zip(self.columns, real, strict=True):
            if (held := int(np.diff(np.flatnonzero(own), append=len(own)).max()) - 1) >= max(self.fps // 2, 2):
                message = f"{self._named(key)} has no value for {held:,} frames in a row. They repeat the one before."
                warner.warn(path, f"hole {key}", message)

    def _named(self, key: str) -> str:
        return f"{key} ({', '.join(sorted(self.sampler.fields[key].topics))})"

    def _unfit(self, episode: Episode, cause: str) -> EpisodeError:
        part = "" if episode.start_time is None else f" in the episode that starts at {episode.start_time}"
        return EpisodeError(f"{cause}{part}. Change the fields, or leave the episode out.", path=episode.recording.path)


class _Camera:
    """One camera's MP4. It is made in a temporary file, since its index is moved to the front at the end."""

    def __init__(self, stack: ExitStack, bound: Video, conversion: Conversion, ticks: int) -> None:
        assert bound.shape is not None
        self._bound, self._size, self._conversion = bound, (bound.shape[0], bound.shape[1]), conversion
        self._path = f"{stack.enter_context(tempfile.TemporaryDirectory(prefix='daft-mcap-'))}/video.mp4"
        self._file = stack.enter_context(av.open(self._path, "w", container_options={"movflags": "+faststart"}))
        stream = self._file.add_stream(conversion.encoding.encoder, conversion.fps)
        assert isinstance(stream, av.VideoStream)
        conversion.encoding.set_up(stream.codec_context, self._size, conversion.fps, conversion.threads)
        self._stream, self._feeder, self._measurer = stream, Feeder(stream.codec_context), VideoReformatter()
        self._measure_every = max(ticks // max(_MEASURED_FRAMES, int(ticks**0.75)), 1)
        self._last: av.VideoFrame | None = None
        self._last_time: int | None = None
        self._ticks = self._written = self.repeated = 0
        self.histograms = np.zeros((3, 256), np.int64)

    def add(self, shots: Shots) -> None:
        frames, framing = np.where(shots.mask, shots.values, -1).reshape(-1).tolist(), self._bound.framing
        pictures = in_order(shots.track, frames, framing)
        for frame, time, picture in zip(frames, shots.times.reshape(-1).tolist(), pictures, strict=True):
            if picture is None or time == self._last_time:
                self.repeated += 1
            else:
                header = shots.track.picture(frame).header
                assert header is not None
                if (placement := framing.place(header.size)).frame != self._size:
                    raise EpisodeError(
                        f"{self._bound.topic} is {header.size[0]}×{header.size[1]} at log "
                        f"time {time}, unlike in the first recording. Give its field resize={self._size}.",
                        path=shots.track.source.path,
                    )
                self._last, self._last_time = self._feeder.convert(picture, placement), time
            self._ticks += 1
            # Where the decoder refuses the very first picture, the next one stands in.
            while self._last is not None and self._written < self._ticks:
                self._write(self._last)

    def _write(self, frame: av.VideoFrame) -> None:
        if self._written % self._measure_every == 0:
            step = max(max(self._size) // _MEASURED_SIDE, 1)
            height, width = (max(side // step, 1) for side in self._size)
            small = self._measurer.reformat(frame, width, height, "rgb24", interpolation=Interpolation.POINT, threads=1)
            pixels = small.to_ndarray()
            self.histograms += [np.bincount(pixels[..., channel].ravel(), minlength=256) for channel in range(3)]
        with self._encoding():
            self._file.mux(self._stream.encode(self._feeder.next(frame)))
        self._written += 1

    def finish(self, episode: Episode, name: str) -> None:
        if self._last is None:
            raise EpisodeError(f"no picture of {self._bound.topic} decodes. Leave it out.", path=episode.recording.path)
        with self._encoding():
            self._file.mux(self._stream.encode())
            self._file.close()
        with open(self._path, "rb") as file:
            upload(self._conversion.folder, name, file)

    @contextmanager
    def _encoding(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise McapError(
                f"{self._bound.topic} cannot be encoded as {self._conversion.encoding.codec} at "
                f"{self._size[0]}×{self._size[1]} ({error.strerror}). Check the free space there, or choose another "
                "codec or size.",
                path=self._path,
            ) from error
