"""Decodes a batch of cuts into one buffer. A frame that several rows want is decoded and converted once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import av
import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.video.decoder import decode
from daft_mcap.video.options import Framing
from daft_mcap.video.scaler import Scaler
from daft_mcap.video.track import Cut, Track, reload_track, warn_of_damage
from daft_mcap.work import count


@dataclass(frozen=True)
class Rendered:
    """`clips` are views that lie end to end in `flat`, each of shape `(*cut.frames.shape, height, width, channels)`.

    `decoded` and `times` have the shape of each cut's frames. Where `decoded` is False, the others are undefined.
    """

    flat: np.ndarray
    clips: list[np.ndarray]
    decoded: list[np.ndarray]
    times: list[np.ndarray]


@dataclass(frozen=True)
class Clip:
    frames: np.ndarray
    times: np.ndarray


def frame_shape(size: tuple[int, int], dtype: str) -> tuple[int, int, int]:
    return *size, 3 if dtype == "uint8" else 1


def render(cuts: Sequence[Cut], framing: Framing, dtype: str = "uint8") -> Rendered:
    shapes = [(*cut.frames.shape, *frame_shape(cut.size, dtype)) for cut in cuts]
    ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    flat = np.empty(ends[-1], dtype)
    clips = [flat[begin:end].reshape(shape) for begin, end, shape in zip(ends, ends[1:], shapes, strict=False)]
    decoded = [np.zeros(cut.frames.shape, bool) for cut in cuts]
    times = [np.zeros(cut.frames.shape, np.int64) for cut in cuts]

    by_track: dict[Track | bytes, dict[int, list[tuple[int, tuple[int, ...]]]]] = defaultdict(lambda: defaultdict(list))
    for row, cut in enumerate(cuts):
        for entry, frame in zip(np.ndindex(cut.frames.shape), cut.frames.ravel().tolist(), strict=True):
            if frame >= 0:
                by_track[cut.track][frame].append((row, entry))
    scaler = Scaler()
    for known, targets in by_track.items():
        track = reload_track(known) if isinstance(known, bytes) else known
        for frame, picture in decode(track, list(targets), framing):
            (row, entry), *others = targets[frame]
            out, header = clips[row][entry], track.picture(frame).header
            assert header is not None
            # Only a JPEG is decoded at another size than its own, and only for `resize`.
            size = picture.shape if isinstance(picture, np.ndarray) else (picture.height, picture.width)
            placement = framing.place(header.size if framing.resize else size)
            _check(track, frame, header.dtype, dtype, placement.frame, out.shape[:2])
            try:
                scaler.draw(picture, placement, out)
            except av.FFmpegError as error:
                warn_of_damage(track.source, track.picture(frame).packet, f"its pixels cannot be converted ({error})")
                continue
            count("frames")
            for row, entry in others:
                clips[row][entry] = out
            for row, entry in targets[frame]:
                decoded[row][entry], times[row][entry] = True, track.times[frame]
    return Rendered(flat, clips, decoded, times)


def _check(track: Track, frame: int, found: str, dtype: str, size: tuple[int, ...], expected: tuple[int, ...]) -> None:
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


def render_clips(cuts: Sequence[Cut], framing: Framing, dtype: str) -> tuple[np.ndarray, list[Clip]]:
    """The buffer, and the clips that lie end to end in it, each closed up over the frames that did not decode."""
    rendered = render(cuts, framing, dtype)
    whole = all(decoded.all() for decoded in rendered.decoded)
    clips = [
        Clip(frames if whole else frames[decoded], times[decoded])
        for frames, times, decoded in zip(rendered.clips, rendered.times, rendered.decoded, strict=True)
    ]
    return rendered.flat if whole else np.concatenate([clip.frames.ravel() for clip in clips]), clips


def image_cut(track: Track, frame: int, framing: Framing) -> Cut | None:
    """One frame, for an image column. None where it is not exact, or is depth."""
    header = track.picture(frame).header
    if header is None or not track.exact[frame]:
        return None
    if header.dtype != "uint8":
        track.source.warner.warn(
            track.source.path,
            f"depth {track.source.topic}",
            f"{track.source.topic} is {header.dtype} depth, and Daft's images are 8-bit, so its frames are null here. "
            "Read it with window=, decode_clip or VideoField.",
        )
        return None
    return Cut(track, np.array(frame), framing.resize or header.size)


def render_images(cuts: Sequence[Cut | None], framing: Framing) -> tuple[np.ndarray, list[np.ndarray | None]]:
    """The buffer, and the pictures that lie end to end in it."""
    rendered = render([cut for cut in cuts if cut], framing)
    outcomes = iter(zip(rendered.clips, rendered.decoded, strict=True))
    images = [
        image if decoded else None for image, decoded in (next(outcomes) if cut else (None, False) for cut in cuts)
    ]
    if all(rendered.decoded):
        return rendered.flat, images
    return np.concatenate([rendered.flat[:0], *(image.ravel() for image in images if image is not None)]), images
