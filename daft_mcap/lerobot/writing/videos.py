"""One camera's MP4, which holds the episodes of one recording end to end."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from daft_mcap.errors import McapError
from daft_mcap.lerobot.outputs import UnfitError, upload
from daft_mcap.lerobot.writing.features import DatasetSchema
from daft_mcap.lerobot.writing.staging import video_name
from daft_mcap.lerobot.writing.statistics import PictureLevels, Stats
from daft_mcap.samples.fields.video import FrameEntries
from daft_mcap.storage import Folder
from daft_mcap.temporary import TEMPORARY_PREFIX
from daft_mcap.video.encode import EncoderInput
from daft_mcap.video.reader import PlacedPicture

_STEPS_PER_FRAME = 1000
_ROUNDING_FRAMES = 0.002

TimedPicture = tuple[int, PlacedPicture]


def decoded(entries: FrameEntries, size: tuple[int, ...]) -> Iterator[TimedPicture | None]:
    """Each tick's picture. `size` is the feature's."""
    for time, placed in zip(entries.times.ravel().tolist(), entries.pictures(), strict=True):
        if placed and placed.placement.frame != size[:2]:
            raise UnfitError(
                f"{entries.video.topic} is {placed.size[0]}×{placed.size[1]} at log time {time}, unlike in the first "
                f"recording. Give its field resize={size[:2]}.",
                path=entries.track.source.path,
            )
        yield None if placed is None else (time, placed)


class VideoFile:
    """It is made in a temporary file, since its index is moved to the front at the end.

    `frames` is about as many as there will be.
    """

    def __init__(self, stack: ExitStack, schema: DatasetSchema, key: str, description: str, frames: int) -> None:
        self._key, self._description, self._fps, self._frames = key, description, schema.fps, frames
        self._times: Iterator[tuple[int, int]] | None = None
        self._measurer = VideoReformatter()
        self._levels: list[PictureLevels] = []
        self._temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX)) + "/video.mp4"
        self.container = stack.enter_context(
            av.open(self._temporary, "w", container_options={"movflags": "+faststart"})
        )

    def show_at(self, times_s: np.ndarray) -> None:
        """Gives the frames these times, instead of those of `fps`."""
        self.container.streams[0].time_base = 1 / self._fps / _STEPS_PER_FRAME
        frames, indexes = times_s.astype(np.float64) * float(self._fps), np.arange(len(times_s))
        on_tick = np.abs(frames - frames.round()) < _ROUNDING_FRAMES
        steps = np.round(np.where(on_tick, frames.round(), frames) * _STEPS_PER_FRAME).astype(np.int64)
        steps = np.maximum.accumulate(steps - indexes) + indexes
        self._times = zip(steps.tolist(), np.diff(steps, append=steps[-1] + _STEPS_PER_FRAME).tolist(), strict=True)

    def mux(self, packets: Iterable[av.Packet]) -> None:
        for packet in packets:
            if self._times is not None:
                packet.time_base = 1 / self._fps / _STEPS_PER_FRAME
                packet.pts, packet.duration = next(self._times)
                packet.dts = packet.pts
            self.container.mux(packet)

    def finish(self, folder: Folder, number: int) -> list[Stats]:
        """Returns each episode's statistics."""
        with self.writing():
            self.container.close()
        with open(self._temporary, "rb") as file:
            upload(folder, video_name(self._key, number), file)
        return [levels.stats() for levels in self._levels]

    def measure(self, frame: av.VideoFrame, begins_episode: bool) -> None:
        if begins_episode:
            self._levels.append(PictureLevels(self._frames))
        self._levels[-1].add(frame, self._measurer)

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise McapError(
                f"{self._description} cannot be written ({error.strerror}). Check the free space there, or choose "
                "another codec or size.",
                path=self._temporary,
            ) from error


class CopiedVideo(VideoFile):
    """One episode, from packets without B-frames. It needs `show_at`."""

    def __init__(self, stack: ExitStack, schema: DatasetSchema, key: str, topic: str, frames: int) -> None:
        super().__init__(stack, schema, key, topic, frames)
        codec, (height, width, _) = str(schema.encoding.info["video.codec"]), schema.columns[key].shape
        self._stream = self.container.add_mux_stream(codec, schema.fps, height=height, width=width)

    def write(self, data: bytes, is_keyframe: bool, shown: TimedPicture) -> None:
        self.measure(shown[1].picture, not self._levels)
        packet = av.Packet(data)
        packet.stream, packet.is_keyframe = self._stream, is_keyframe
        with self.writing():
            self.mux([packet])


class EncodedVideo(VideoFile):
    def __init__(
        self, stack: ExitStack, schema: DatasetSchema, key: str, topic: str, frames: int, threads: int
    ) -> None:
        height, width, _ = schema.columns[key].shape
        super().__init__(stack, schema, key, f"{topic} as {schema.encoding.codec} at {height}×{width}", frames)
        stream = self.container.add_stream(schema.encoding.encoder, schema.fps)
        assert isinstance(stream, av.VideoStream)
        self._stream = stream
        self._feed = EncoderInput(stream.codec_context, schema.encoding, (height, width), schema.fps, threads)
        self._last: tuple[int, av.VideoFrame] | None = None

    def write(self, shown: TimedPicture, begins_episode: bool) -> None:
        time, placed = shown
        if self._last is None or self._last[0] != time:
            self._last = time, self._feed.convert(placed)
        frame = self._feed.next(self._last[1])
        self.measure(frame, begins_episode)
        if begins_episode and len(self._levels) > 1:
            frame.pict_type = PictureType.I
        with self.writing():
            self.mux(self._stream.encode(frame))

    def finish(self, folder: Folder, number: int) -> list[Stats]:
        with self.writing():
            self.mux(self._stream.encode())
        return super().finish(folder, number)
