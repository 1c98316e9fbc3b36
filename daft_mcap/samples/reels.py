"""Lets batches of rows share the decoding of the groups of pictures that they have in common.

A batch can then be small whatever the rows hold. On its own it would decode its lead-in and its history again.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import av
import numpy as np

from daft_mcap.video.decoder import Decoded, decode
from daft_mcap.video.options import Framing
from daft_mcap.video.render import Rendered, _check, render
from daft_mcap.video.scaler import Scaler
from daft_mcap.video.track import Cut, Track, warn_of_damage
from daft_mcap.work import count


class Reel:
    """The wanted frames after one keyframe. They are decoded once, in order, and only as far as a batch asks.

    A picture is kept until every batch that wants it has had it, or until the rows that hold the reel are gone.
    """

    def __init__(self, track: Track, batches_by_frame: Counter[int]) -> None:
        self._track, self._waiting = track, batches_by_frame
        self._lock = threading.Lock()
        self._decoding: tuple[Iterator[tuple[int, Decoded]], Scaler] | None = None
        self._kept: dict[int, np.ndarray] = {}

    def fill(self, outs: Mapping[int, np.ndarray], framing: Framing) -> set[int]:
        """Draws some frames, each into its array, and gives those that it has drawn."""
        with self._lock:
            drawn = outs.keys() & self._kept.keys()
            for frame in drawn:
                outs[frame][...] = self._kept[frame]
            if self._decoding is None and self._waiting:
                self._decoding = decode(self._track, list(self._waiting), framing), Scaler()
            while self._decoding and len(drawn) < len(outs) and (step := next(self._decoding[0], None)):
                frame, picture = step
                out = outs[frame] if frame in outs else np.empty_like(next(iter(outs.values())))
                if not _draw(self._track, frame, picture, framing, self._decoding[1], out):
                    continue
                if frame not in outs:
                    self._kept[frame] = out
                    continue
                drawn.add(frame)
                if self._waiting[frame] > 1:
                    self._kept[frame] = out.copy()
            self._waiting -= Counter(outs.keys())
            self._kept = {frame: kept for frame, kept in self._kept.items() if frame in self._waiting}
            self._decoding = self._decoding if self._waiting else None
            return drawn


class SharedCut(Cut):
    """`reels` are by frame. Another process gets a plain `Cut`."""

    __slots__ = ("reels",)

    def __init__(self, track: Track, frames: np.ndarray, size: tuple[int, int], reels: Mapping[int, Reel]) -> None:
        super().__init__(track, frames, size)
        self.reels = reels


def reels_for(track: Track, batches: Sequence[np.ndarray]) -> list[dict[int, Reel]]:
    """From the frames that each batch wants, the reels that it shares with others."""
    wanted = [np.unique(frames).tolist() for frames in batches]
    entries = {frame: track.picture(frame).entry for frames in wanted for frame in frames}
    users = Counter(entry for frames in wanted for entry in {entries[frame] for frame in frames})
    shared = [[frame for frame in frames if users[entries[frame]] > 1] for frames in wanted]
    groups: dict[int, Counter[int]] = {}
    for frames in shared:
        for frame in frames:
            groups.setdefault(entries[frame], Counter())[frame] += 1
    reels = {entry: Reel(track, group) for entry, group in groups.items()}
    return [{frame: reels[entries[frame]] for frame in frames} for frames in shared]


def render_shared(cuts: Sequence[Cut], framing: Framing, dtype: str) -> Rendered:
    """As `render`, but without `times`."""
    targets: dict[Reel, dict[int, list[tuple[int, int]]]] = {}
    own = list(cuts)
    for row, cut in enumerate(cuts):
        if isinstance(cut, SharedCut) and cut.reels:
            frames = cut.frames.flatten()
            for entry, frame in enumerate(frames.tolist()):
                if frame in cut.reels:
                    targets.setdefault(cut.reels[frame], {}).setdefault(frame, []).append((row, entry))
                    frames[entry] = -1
            own[row] = Cut(cut.track, frames.reshape(cut.frames.shape), cut.size)
    rendered = render(own, framing, dtype)
    clips = [clip.reshape(-1, *clip.shape[-3:]) for clip in rendered.clips]
    # The last reel comes first: the batch before this one, on another thread, is likely to be at work on the first.
    for reel, places in reversed(targets.items()):
        outs = {frame: clips[row][entry] for frame, ((row, entry), *_) in places.items()}
        drawn = reel.fill(outs, framing)
        # What a reel no longer has, as when a batch is run a second time, is decoded afresh.
        if lacking := [frame for frame in outs if frame not in drawn]:
            cut = cuts[places[lacking[0]][0][0]]
            again = render([Cut(cut.track, np.array(lacking), cut.size)], framing, dtype)
            for frame, picture, decoded in zip(lacking, again.clips[0], again.decoded[0], strict=True):
                if decoded:
                    outs[frame][...] = picture
                    drawn.add(frame)
        for frame in drawn:
            for row, entry in places[frame][1:]:
                clips[row][entry] = outs[frame]
            for row, entry in places[frame]:
                rendered.decoded[row].flat[entry] = True
    return rendered


def _draw(track: Track, frame: int, picture: Decoded, framing: Framing, scaler: Scaler, out: np.ndarray) -> bool:
    header = track.picture(frame).header
    assert header is not None
    size = picture.shape if isinstance(picture, np.ndarray) else (picture.height, picture.width)
    placement = framing.place(header.size if framing.resize else size)
    _check(track, frame, header.dtype, out.dtype.name, placement.frame, out.shape[:2])
    try:
        scaler.draw(picture, placement, out)
    except av.FFmpegError as error:
        warn_of_damage(track.source, track.picture(frame).packet, f"its pixels cannot be converted ({error})")
        return False
    count("frames")
    return True
