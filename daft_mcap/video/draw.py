"""Puts a decoded picture in its place in a column, once it is known to fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import av
import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.video.decoder import Decoded
from daft_mcap.video.options import Framing, Placement
from daft_mcap.video.scaler import Scaler
from daft_mcap.video.track import Track, warn_of_damage
from daft_mcap.work import count

T = TypeVar("T")

# `dtype.name` takes as long as all the rest of a frame's checks.
_DTYPES = {np.dtype(name): name for name in ("uint8", "uint16", "float32")}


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
    size = picture.shape if isinstance(picture, np.ndarray) else (picture.height, picture.width)
    placement = framing.place(header.size if framing.resize else size)
    _check_picture(track, frame, header.dtype, dtype, placement.frame, expected)
    try:
        painted = paint(picture, placement)
    except av.FFmpegError as error:
        warn_of_damage(track.source, track.picture(frame).packet, f"its pixels cannot be converted ({error})")
        return None
    count("frames")
    return painted


def _check_picture(
    track: Track, frame: int, found: str, dtype: str, size: tuple[int, ...], expected: tuple[int, ...]
) -> None:
    if found == dtype and size == expected:
        return
    where = f"{track.source.path}: {track.source.topic}"
    if found != dtype:
        raise McapError(
            f"{where} has {found} pictures at log time {track.times[frame]}, but the column holds {dtype}. Read "
            f'colour and each type of depth in a call of its own; decode_clip takes dtype="{found}".'
        )
    raise McapError(
        f"{where} changes size from {expected[0]}×{expected[1]} to {size[0]}×{size[1]}, as at log time "
        f"{track.times[frame]}. Pass resize=({expected[0]}, {expected[1]}), or another size, to read it."
    )
