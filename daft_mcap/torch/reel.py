"""One camera's pictures for consecutive samples, decoded only as each sample is taken."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from daft_mcap.samples.fields.video import FrameEntries, Video
from daft_mcap.timeline.matching import hold
from daft_mcap.torch.painters import Painter
from daft_mcap.video.bitstream import stills
from daft_mcap.video.decoder import Decoded, decode
from daft_mcap.video.draw import paint_frame
from daft_mcap.video.track import Track


class CameraBlock:
    """Holds encoded packets, a decoder once it has begun, and the pictures that later samples still need."""

    def __init__(self, video: Video, shots: FrameEntries) -> None:
        self._video, self._shots, self._track = video, shots, shots.track
        self._frames = np.where(shots.mask, shots.values, -1).reshape(len(shots), -1)
        # Found from the end, so that each frame is paired with the last row that wants it.
        wanted, places = np.unique(self._frames.ravel()[::-1], return_index=True)
        self._last_row = dict(
            zip(wanted.tolist(), (len(shots) - 1 - places // self._frames.shape[1]).tolist(), strict=True)
        )
        self._last_row.pop(-1, None)
        _release_chunks(self._track, list(self._last_row))
        self._decoded: Iterator[tuple[int, Decoded]] = decode(self._track, list(self._last_row), video.framing)
        self._painted: dict[int, Any] = {}
        self._entry, self._spent = -1, 0

    def take(self, row: int, painter: Painter) -> tuple[Any, np.ndarray, np.ndarray]:
        """A row's value, or None, with its mask and times. Rows must come in order."""
        frames, axes = self._frames[row].tolist(), self._shots.mask.shape[1:]
        painted = [self._picture(frame, painter) if frame >= 0 else None for frame in frames]
        mask, times = np.array([picture is not None for picture in painted]), self._shots.times[row, ...]
        shared = False
        for frame in frames:
            if self._last_row.get(frame, row) > row:
                shared = True
            else:
                self._painted.pop(frame, None)
        if not mask.all():
            if not mask.any():
                return None, mask.reshape(axes), times
            shown = hold(mask[None])[0]
            painted, times = [painted[entry] for entry in shown], times.ravel()[shown].reshape(axes)
        return painter.value(painted, axes, shared), mask.reshape(axes), times

    def _picture(self, frame: int, painter: Painter) -> Any:
        # The decoder passes over what it refuses. That shows once it has gone on to a later keyframe.
        while frame not in self._painted and self._entry <= self._track.places[frame]:
            if (found := next(self._decoded, None)) is None:
                break
            self._entry = self._track.picture(found[0]).entry
            self._painted[found[0]] = paint_frame(
                self._track, *found, self._video.framing, self._video.dtype, self._shots.size, painter.paint
            )
            self._drop_packets(int(self._track.places[found[0]]) + 1)
        return self._painted.get(frame)

    def _drop_packets(self, stop: int) -> None:
        """The decoder never goes back before a picture that it has given."""
        for picture in self._track.pictures[self._spent : stop]:
            picture.parts, picture.packet.data = [], None
        self._spent = max(self._spent, stop)


def _release_chunks(track: Track, frames: list[int]) -> None:
    """Packets are views, which would hold whole chunks, with every other topic in them, while a block is open."""
    wanted = set(track.places[frames].tolist())
    for place, picture in enumerate(track.pictures):
        data, picture.packet.data = picture.packet.data, None
        if picture.decoder in stills.NAMES:
            skipped = len(data or b"") - sum(map(len, picture.parts))
            picture.parts = []
            if place in wanted and data is not None:
                picture.packet.data = memoryview(bytes(data))
                picture.parts = [picture.packet.data[skipped:]]
