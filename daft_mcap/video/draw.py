"""Puts a decoded picture in its place in a column, once it is known to fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import av
import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.video.decoder import Decoded
from daft_mcap.video.levels import as_frame
from daft_mcap.video.options import Framing, Placement
from daft_mcap.video.roles import Role, role_of
from daft_mcap.video.scaler import Scaler
from daft_mcap.video.still_pictures import format_of
from daft_mcap.video.track import Track, warn_of_damage
from daft_mcap.work import count

T = TypeVar("T")

# `dtype.name` takes as long as all the rest of a frame's checks.
_DTYPES = {np.dtype(code): np.dtype(code).name for code in np.typecodes["AllInteger"] + "efd"}


def draw_frame(track: Track, frame: int, picture: Decoded, framing: Framing, scaler: Scaler, out: np.ndarray) -> bool:
    """Fills `out`, and says whether it could."""

    def fill(picture: Decoded, placement: Placement) -> np.ndarray:
        scaler.draw(picture, placement, out)
        return out

    return paint_frame(track, frame, picture, framing, _DTYPES[out.dtype], out.shape[:2], fill) is not None


def paint_frame(
    track: Track,
    frame: int,
    picture: Decoded,
    framing: Framing,
    dtype: str,
    expected: tuple[int, ...],
    paint: Callable[[Decoded, Placement], T],
) -> T | None:
    """What `paint` makes of a picture that has the expected type and size. None where it cannot be converted."""
    header = track.picture(frame).header
    assert header is not None
    # Only a JPEG is decoded at another size than its own, and only for `resize`.
    size = picture.shape[:2] if isinstance(picture, np.ndarray) else (picture.height, picture.width)
    placement = framing.place(header.size if framing.resize else size)
    if header.dtype != dtype or header.channels != framing.channels:
        if dtype != "uint8" or framing.channels or role_in(track, frame) != "infrared":
            raise _other_type(track, frame, dtype, framing.channels)
        picture = as_frame(picture)
    if placement.frame != expected:
        raise McapError(
            f"{track.source.topic} changes size from {expected[0]}×{expected[1]} to {size[0]}×{size[1]}, as at log "
            f"time {track.times[frame]}. Pass resize=({expected[0]}, {expected[1]}), or another size, to read it.",
            path=track.source.path,
        )
    try:
        painted = paint(picture, placement)
    except av.FFmpegError as error:
        warn_of_damage(track.source, track.picture(frame).packet, f"its pixels cannot be converted ({error})")
        return None
    count("frames")
    return painted


def role_in(track: Track, frame: int) -> Role:
    picture = track.picture(frame)
    assert picture.header is not None
    return role_of(track.source.topic, format_of(picture), picture.header.dtype, picture.header.channels)


def _other_type(track: Track, frame: int, dtype: str, channels: int | None) -> McapError:
    header = track.picture(frame).header
    assert header is not None
    found, held = (
        f"{count}-channel {name}" if count else name
        for name, count in ((header.dtype, header.channels), (dtype, channels))
    )
    return McapError(
        f"{track.source.topic} has {found} pictures at log time {track.times[frame]}, but the column holds {held}. "
        f'Read colour and each type of depth in a call of its own; decode_clip takes dtype="{header.dtype}".',
        path=track.source.path,
    )
