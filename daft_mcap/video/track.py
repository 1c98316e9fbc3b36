"""A stretch of one camera, as checked pictures ready to decode."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from daft_mcap.errors import Warner
from daft_mcap.messages.cameras.packet import Packet
from daft_mcap.storage import Buffer
from daft_mcap.video.bitstream import Header

_NONE: Mapping[int, Any] = MappingProxyType({})


class Fault(Enum):
    """Why a picture cannot be decoded exactly."""

    NO_KEYFRAME = "no keyframe"
    TOO_FAR = "too far from its keyframe"
    DAMAGE = "damage"
    UNFINISHED = "its reorder group is cut off"
    UNKNOWN_STRIDE = "its rows cannot be found"


@dataclass(slots=True)
class Picture:
    """`packet` is the message whose times it takes, which with B-frames is not always the one that carried it."""

    packet: Packet
    decoder: str = ""
    header: Header | None = None
    parts: list[Buffer] = field(default_factory=list)
    setup: bytes = b""
    """What a decoder that begins here needs first."""
    extradata: bytes = b""
    """The same, where a container keeps it apart from the packets."""
    entry: int = -1
    """The index, among the track's pictures, at which decoding must begin."""
    fault: Fault | None = None
    after_loss: bool = False
    detail: str = ""


class PictureSource(Protocol):
    """A camera in some container. Picklable."""

    @property
    def path(self) -> str: ...

    @property
    def topic(self) -> str: ...

    @property
    def warner(self) -> Warner: ...

    def track(self, start_ns: int, end_ns: int) -> Track:
        """The frames in `[start_ns, end_ns)`. What is exact, and every pixel, is the same for any span."""


def warn_of_damage(source: PictureSource, packet: Packet, cause: str) -> None:
    source.warner.warn(
        source.path,
        f"damage {source.topic}",
        f"{source.topic} is damaged at log time {packet.log_time}: {cause}. Frames are left out up to the next "
        "keyframe, there and at any other damage. `daft-mcap info --deep` lists the spans.",
    )


class Track:
    """`pictures` are in decode order, with the lead-in. Frames are those shown in the span, numbered by time.

    For each frame, `indexes` has its picture, and `positions` its message's position in the file.
    """

    reread: Callable[[Sequence[tuple[int, int]]], Iterator[Track]] | None = None
    """Of a track that was too large to keep its packets: gives a track that has them for each of some short spans."""

    def __init__(self, source: PictureSource, start_ns: int, end_ns: int, pictures: Sequence[Picture]) -> None:
        self.source, self.start_ns, self.end_ns, self.pictures = source, start_ns, end_ns, pictures
        shown = sorted(
            (picture.packet.log_time, picture.packet.position, index)
            for index, picture in enumerate(pictures)
            if start_ns <= picture.packet.log_time < end_ns and (picture.header is None or picture.header.shown)
        )
        self.times, self.positions, self.indexes = np.array(shown, np.int64).reshape(-1, 3).T.copy()
        self.exact = np.array([pictures[index].fault is None for _, _, index in shown], bool)

    def picture(self, frame: int) -> Picture:
        return self.pictures[self.indexes[frame]]

    @property
    def packets(self) -> list[Packet]:
        """For each frame, the message whose times it has."""
        return [self.pictures[index].packet for index in self.indexes.tolist()]

    @cached_property
    def recipe(self) -> bytes:
        return pickle.dumps((self.source, self.start_ns, self.end_ns))


def frame_keys(track: Track) -> np.ndarray:
    """For each frame, its log time and its rank: how many earlier frames have the same. Any track gives it the same."""
    return np.stack([track.times, np.arange(len(track.times)) - np.searchsorted(track.times, track.times)], 1)


class FrameSelection:
    """The frames of a track that one row wants, in any order; -1 leaves a blank. It is how a scan hands packets on.

    No packet is copied, so rows that overlap share theirs. Daft pickles such values merely to weigh them, so the pickle
    holds only the way to read the track again. Another process does that, where it is ever needed.
    """

    __slots__ = ("frames", "readers", "size", "track")

    def __init__(
        self, track: Track | bytes, frames: np.ndarray, size: tuple[int, int], readers: Mapping[int, Any] = _NONE
    ) -> None:
        """`readers` are, by frame, the `FrameReader`s that other batches share. Another process gets none."""
        self.track, self.frames, self.size, self.readers = track, frames, size, readers

    def __reduce__(self) -> tuple[Any, ...]:
        recipe = self.track if isinstance(self.track, bytes) else self.track.recipe
        return _unpickled, (recipe, self.frames.astype(np.int64, copy=False).tobytes(), self.frames.shape, self.size)


def _unpickled(recipe: bytes, frames: bytes, shape: tuple[int, ...], size: tuple[int, int]) -> FrameSelection:
    return FrameSelection(recipe, np.frombuffer(frames, np.int64).reshape(shape), size)


def reload_track(recipe: bytes) -> Track:
    source: PictureSource
    source, start_ns, end_ns = pickle.loads(recipe)
    return source.track(start_ns, end_ns)
