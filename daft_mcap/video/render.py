"""Decodes a batch of cuts into one buffer. A frame that several rows want is decoded and converted once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from daft_mcap.runtime import buffers
from daft_mcap.runtime.threads import run_all
from daft_mcap.video.decoder import decode
from daft_mcap.video.draw import draw_frame, role_in
from daft_mcap.video.options import Framing
from daft_mcap.video.reels import SharedGop, SharedSelection
from daft_mcap.video.scaler import spare_scaler
from daft_mcap.video.track import FrameSelection, Track, reload_track

_FRAMES_PER_PART, _PACKETS_PER_PART = 8, 32
_Targets = dict[int, list[tuple[int, tuple[int, ...]]]]
"""For each frame, the rows and entries that want it."""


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


def frame_shape(size: tuple[int, int], dtype: str, channels: int | None = None) -> tuple[int, int, int]:
    return *size, channels or (3 if dtype == "uint8" else 1)


def render(cuts: Sequence[FrameSelection], framing: Framing, dtype: str = "uint8") -> Rendered:
    shapes = [(*cut.frames.shape, *frame_shape(cut.size, dtype, framing.channels)) for cut in cuts]
    ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    flat = buffers.empty((ends[-1],), dtype)
    clips = [flat[begin:end].reshape(shape) for begin, end, shape in zip(ends, ends[1:], shapes, strict=False)]
    decoded = [np.zeros(cut.frames.shape, bool) for cut in cuts]
    times = [np.zeros(cut.frames.shape, np.int64) for cut in cuts]

    sources: dict[SharedGop | Track | bytes, _Targets] = defaultdict(lambda: defaultdict(list))
    for row, cut in enumerate(cuts):
        reels = cut.reels if isinstance(cut, SharedSelection) else {}
        for entry, frame in zip(np.ndindex(cut.frames.shape), cut.frames.ravel().tolist(), strict=True):
            if frame >= 0:
                sources[reels.get(frame, cut.track)][frame].append((row, entry))

    def draw(job: tuple[SharedGop | Track, _Targets]) -> None:
        source, targets = job
        outs = {frame: clips[row][entry] for frame, ((row, entry), *_) in targets.items()}
        track = source.track if isinstance(source, SharedGop) else source
        with spare_scaler((track.source.topic, framing)) as scaler:
            drawn = source.fill(outs, framing, scaler) if isinstance(source, SharedGop) else set()
            # What a reel no longer has, as when a batch is run a second time, is decoded afresh.
            for frame, picture in decode(track, list(outs.keys() - drawn), framing):
                if draw_frame(track, frame, picture, framing, scaler, outs[frame]):
                    drawn.add(frame)
        for frame in drawn:
            for row, entry in targets[frame][1:]:
                clips[row][entry] = outs[frame]
            for row, entry in targets[frame]:
                decoded[row][entry], times[row][entry] = True, track.times[frame]

    # The latest reel comes first and the earliest last: the batch before this one is likely to be at work on that.
    reeled = [(source, sources[source]) for source in reversed(sources) if isinstance(source, SharedGop)]
    own = [
        job
        for source, targets in sources.items()
        if not isinstance(source, SharedGop)
        for job in _apart(source, targets)
    ]
    jobs: list[tuple[SharedGop | Track, _Targets]] = [*reeled[:1], *own, *reeled[1:]]
    run_all(draw, jobs)
    return Rendered(flat, clips, decoded, times)


def _apart(source: Track | bytes, targets: _Targets) -> Iterator[tuple[Track, _Targets]]:
    """Parts that need none of each other's packets, and are each worth a thread."""
    track = reload_track(source) if isinstance(source, bytes) else source
    places = dict(zip(targets, track.places[list(targets)].tolist(), strict=True))
    part: _Targets = {}
    reached, packets = -1, 0
    for frame in sorted(targets, key=lambda frame: track.pictures[places[frame]].entry):
        entry = track.pictures[places[frame]].entry
        if entry > reached and (len(part) >= _FRAMES_PER_PART or packets >= _PACKETS_PER_PART):
            yield track, part
            part, packets = {}, 0
        packets += max(places[frame] - max(reached, entry - 1), 0)
        part[frame], reached = targets[frame], max(reached, places[frame])
    yield track, part


def render_clips(cuts: Sequence[FrameSelection], framing: Framing, dtype: str) -> tuple[np.ndarray, list[Clip]]:
    """The buffer, and the clips that lie end to end in it, each closed up over the frames that did not decode."""
    rendered = render(cuts, framing, dtype)
    whole = all(decoded.all() for decoded in rendered.decoded)
    clips = [
        Clip(frames if whole else frames[decoded], times[decoded])
        for frames, times, decoded in zip(rendered.clips, rendered.times, rendered.decoded, strict=True)
    ]
    return rendered.flat if whole else np.concatenate([clip.frames.ravel() for clip in clips]), clips


def frame_selection(track: Track, frame: int, framing: Framing) -> FrameSelection | None:
    """One frame. None where it is not exact."""
    header = track.picture(frame).header
    return (
        FrameSelection(track, np.array(frame), framing.resize or header.size) if header and track.exact[frame] else None
    )


def image_selection(track: Track, frame: int, framing: Framing) -> FrameSelection | None:
    """One frame, for an image column. None where it is not exact, or where 8 bits would falsify it, as with depth."""
    header, cut = track.picture(frame).header, frame_selection(track, frame, framing)
    if cut and header and (header.dtype != "uint8" or header.channels) and role_in(track, frame) != "infrared":
        track.source.warner.warn(
            track.source.path,
            f"depth {track.source.topic}",
            f"{track.source.topic} holds {header.dtype} values, and Daft's images are 8-bit colour, so its frames are "
            "null here. Read it with read, decode_clip or VideoField.",
        )
        return None
    return cut


def render_images(
    cuts: Sequence[FrameSelection | None], framing: Framing, dtype: str = "uint8"
) -> tuple[np.ndarray, list[np.ndarray | None]]:
    """The buffer, and the pictures that lie end to end in it."""
    rendered = render([cut for cut in cuts if cut], framing, dtype)
    outcomes = iter(zip(rendered.clips, rendered.decoded, strict=True))
    images = [
        image if decoded else None for image, decoded in (next(outcomes) if cut else (None, False) for cut in cuts)
    ]
    if all(rendered.decoded):
        return rendered.flat, images
    return np.concatenate([rendered.flat[:0], *(image.ravel() for image in images if image is not None)]), images
