"""Reads chosen frames: decodes each packet once, converts each frame once, and keeps it while later rows want it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import av
import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.runtime import buffers, object_pool
from daft_mcap.timeline.matching import hold
from daft_mcap.video.bitstream import stills
from daft_mcap.video.convert import PixelConverter, as_frame, frame_shape
from daft_mcap.video.decode import decode
from daft_mcap.video.options import Framing, Placement
from daft_mcap.video.stills.pictures import Decoded, role_in
from daft_mcap.video.track import Track, warn_of_damage
from daft_mcap.work import count

T = TypeVar("T")


class FrameReader(Generic[T]):
    """Decodes frames in order, and only as far as it is asked, from any threads.

    `uses` says how many reads will ask for each frame. It is kept until the last of them.
    """

    def __init__(self, track: Track, uses: Mapping[int, int]) -> None:
        self.track, self.uses, self.kept = track, dict(uses), dict[int, T]()
        self.reached = -1
        """The index of the latest picture that was given. The decoder never goes back before it."""
        self._lock, self._undecoded, self._entry = threading.Lock(), set(uses), -1
        self._decoding: Iterator[tuple[int, Decoded]] | None = None

    def read(
        self,
        frames: Collection[int],
        framing: Framing,
        convert: Callable[[int, Decoded], T | None],
        copy: Callable[[T], T] | None = None,
    ) -> dict[int, T]:
        """Those of the distinct `frames` that decode and convert. `copy` is for values that the caller will reuse."""
        with self._lock:
            found = {frame: self.kept[frame] for frame in frames if frame in self.kept}
            if pending := self._undecoded.intersection(frames):
                self._decoding = self._decoding or decode(self.track, list(self._undecoded), framing)
                last = max(self.track.indexes[frame] for frame in pending)
                # The decoder passes over what it refuses. That shows once it has gone on to a later keyframe.
                while pending and self._entry <= last and (step := next(self._decoding, None)):
                    frame, index = step[0], int(self.track.indexes[step[0]])
                    self._entry, self.reached = self.track.pictures[index].entry, max(self.reached, index)
                    asked = frame in pending
                    pending.discard(frame)
                    self._undecoded.discard(frame)
                    if frame not in self.uses or (value := convert(*step)) is None:
                        continue
                    if asked:
                        found[frame] = value
                    if self.uses[frame] > asked:
                        self.kept[frame] = copy(value) if copy and asked else value
                self._undecoded -= pending
                # A decoder weighs many pictures, so it goes as soon as it has nothing more to give.
                self._decoding = self._decoding if self._undecoded else None
            for frame in frames:
                if (left := self.uses.pop(frame, 1) - 1) > 0:
                    self.uses[frame] = left
                else:
                    self.kept.pop(frame, None)
            return found


def convert_checked(
    track: Track,
    framing: Framing,
    dtype: str,
    size: tuple[int, ...],
    convert: Callable[[Decoded, Placement], T],
    frame: int,
    picture: Decoded,
) -> T | None:
    """What `convert` makes of a picture that has the expected type and size. None where it cannot be converted."""
    header = track.picture(frame).header
    assert header is not None
    # A picture is decoded at another size than its own only for `resize`.
    decoded = picture.shape[:2] if isinstance(picture, np.ndarray) else (picture.height, picture.width)
    placement = framing.place(header.size if framing.resize else decoded)
    if header.dtype != dtype or header.channels != framing.channels:
        if dtype != "uint8" or framing.channels or role_in(track, frame) != "infrared":
            found, held = type_name(header.dtype, header.channels), type_name(dtype, framing.channels)
            raise McapError(
                f"{track.source.topic} has {found} pictures at log time {track.times[frame]}, but the column holds "
                f"{held}. Read colour and each type of depth in a call of its own; decode_clip takes "
                f'dtype="{header.dtype}".',
                path=track.source.path,
            )
        picture = as_frame(picture)
    if placement.frame != size:
        raise McapError(
            f"{track.source.topic} changes size from {size[0]}×{size[1]} to {decoded[0]}×{decoded[1]}, as at log "
            f"time {track.times[frame]}. Pass resize=({size[0]}, {size[1]}), or another size, to read it.",
            path=track.source.path,
        )
    try:
        converted = convert(picture, placement)
    except av.FFmpegError as error:
        warn_of_damage(track.source, track.picture(frame).packet, f"its pixels cannot be converted ({error})")
        return None
    count("frames")
    return converted


def type_name(dtype: str, channels: int | None) -> str:
    return f"{channels}-channel {dtype}" if channels else dtype


@dataclass(frozen=True, slots=True)
class PlacedPicture:
    """As the decoder gave it, for an encoder. `size` is the camera's, which a still may be decoded below."""

    picture: av.VideoFrame
    size: tuple[int, int]
    placement: Placement


def read_pictures(track: Track, frames: Sequence[int], framing: Framing) -> Iterator[PlacedPicture | None]:
    """The picture of each of `frames`, which mostly ascend. None for -1, and where one does not decode."""

    def placed(frame: int, picture: Decoded) -> PlacedPicture:
        header = track.picture(frame).header
        assert header is not None
        return PlacedPicture(as_frame(picture), header.size, framing.place(header.size))

    reader = FrameReader[PlacedPicture](track, Counter(frame for frame in frames if frame >= 0))
    return (reader.read((frame,), framing, placed).get(frame) for frame in frames)


@dataclass(frozen=True, slots=True)
class Yuv420Pictures:
    """A row's distinct pictures, which other rows may share. `shown` is the picture of each entry."""

    planes: tuple[np.ndarray, ...]
    colours: tuple[tuple[int, bool], ...]
    shown: np.ndarray
    size: tuple[int, int]


class TrackFrames(Generic[T]):
    """Frames of a track, converted as they are read. `uses` says how many reads will ask for each.

    Many of these are open at once, so each holds little: it takes the track over, and drops each packet that it no
    longer needs.
    """

    def __init__(
        self,
        track: Track,
        uses: Mapping[int, int],
        size: tuple[int, int],
        framing: Framing,
        dtype: str,
        convert: Callable[[PixelConverter, Decoded, Placement], T],
    ) -> None:
        self._reader, self._framing, self._convert = FrameReader[T](track, uses), framing, convert
        self._checked, self.kept = partial(convert_checked, track, framing, dtype, size), self._reader.kept
        _release_chunks(track, list(uses))

    def read(self, frames: Collection[int]) -> dict[int, T]:
        """Those of the distinct `frames` that decode."""
        reader, reached = self._reader, self._reader.reached
        kind = reader.track.source.topic, self._framing
        converter = object_pool("scalers").take(kind, PixelConverter)
        found = reader.read(frames, self._framing, partial(self._checked, partial(self._convert, converter)))
        object_pool("scalers").give_back(kind, converter)
        for picture in reader.track.pictures[reached + 1 : reader.reached + 1]:
            picture.parts, picture.packet.data = [], None
        return found


class FrameSource(Protocol):
    kept: dict[int, Any]
    """The frames that it will give again."""

    def read(self, frames: Collection[int]) -> dict[int, Any]: ...


PictureRow = tuple[np.ndarray | Yuv420Pictures | None, np.ndarray, np.ndarray]
"""A row's value or None, its mask and its times. An array has its channels first."""


def frame_uses(frames: np.ndarray) -> dict[int, int]:
    """How many rows show each frame."""
    ordered = np.sort(frames.reshape(len(frames), -1), axis=1)
    wanted, uses = np.unique(ordered[np.diff(ordered, axis=1, prepend=-1) > 0], return_counts=True)
    return dict(zip(wanted.tolist(), uses.tolist(), strict=True))


def read_rows(
    track: Track,
    frames: np.ndarray,
    times: np.ndarray,
    size: tuple[int, int],
    framing: Framing,
    dtype: str,
    yuv420: bool,
) -> Iterator[PictureRow]:
    """As `picture_rows`, from a track, which it takes over."""
    shape = frame_shape(size, dtype, framing.channels)[2], *size
    convert: Any = PixelConverter.to_yuv420
    if not yuv420:
        convert = partial(PixelConverter.to_channels_first, shape=shape, dtype=dtype)
    return picture_rows(
        TrackFrames(track, frame_uses(frames), size, framing, dtype, convert), frames, times, size, yuv420
    )


def picture_rows(
    source: FrameSource, frames: np.ndarray, times: np.ndarray, size: tuple[int, int], yuv420: bool
) -> Iterator[PictureRow]:
    """Each row is read only as it is taken. An entry with no picture repeats the last real one.

    `frames` and `times` have an axis for the rows, then those of a row's entries.
    """
    axes, by_row = frames.shape[1:], frames.reshape(len(frames), -1)

    def take(row: int) -> PictureRow:
        own, own_times = by_row[row].tolist(), times[row, ...]
        found = source.read(set(own))
        if found and not (axes or yuv420 or own[0] in source.kept):
            return found[own[0]], np.array(True), own_times
        mask = np.array([frame in found for frame in own]).reshape(axes)
        if not found:
            return None, mask, own_times
        if not mask.all():
            shown = hold(mask.reshape(1, -1))[0]
            own, own_times = [own[entry] for entry in shown], own_times.ravel()[shown].reshape(axes)
        if yuv420:
            order = {frame: index for index, frame in enumerate(dict.fromkeys(own))}
            planes, colours = zip(*(found[frame] for frame in order), strict=True)
            return Yuv420Pictures(planes, colours, np.reshape([order[one] for one in own], axes), size), mask, own_times
        pixels = found[own[0]]
        shape = pixels.shape
        # The caller may change its array, so it gets a copy of one that a later row shows too.
        if len(own) > 1 or own[0] in source.kept:
            pixels = np.stack([found[frame] for frame in own], out=buffers.empty((len(own), *shape), pixels.dtype))
        return pixels.reshape(*axes, *shape), mask, own_times

    return map(take, range(len(frames)))


def _release_chunks(track: Track, frames: list[int]) -> None:
    """Packets are views, which would hold whole chunks, with every other topic in them, while a reader is open."""
    wanted = set(track.indexes[frames].tolist())
    for index, picture in enumerate(track.pictures):
        data, picture.packet.data = picture.packet.data, None
        if picture.decoder in stills.NAMES:
            skipped = len(data or b"") - sum(map(len, picture.parts))
            picture.parts = []
            if index in wanted and data is not None:
                picture.packet.data = memoryview(bytes(data))
                picture.parts = [picture.packet.data[skipped:]]
        else:
            picture.parts = list(map(bytes, picture.parts))
