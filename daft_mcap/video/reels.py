"""Lets batches of rows share the decoding of the groups of pictures that they have in common.

A batch can then be small whatever the rows hold. On its own it would decode its lead-in and its history again.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from daft_mcap.video.decoder import Decoded, decode
from daft_mcap.video.draw import draw_frame
from daft_mcap.video.options import Framing
from daft_mcap.video.scaler import Scaler
from daft_mcap.video.track import FrameSelection, Track


class SharedGop:
    """The wanted frames after one keyframe. They are decoded once, in order, and only as far as a batch asks.

    A picture is kept until every batch that wants it has had it, or until the rows that hold the reel are gone.
    """

    def __init__(self, track: Track, batches_by_frame: Counter[int]) -> None:
        self.track, self._waiting = track, batches_by_frame
        self._lock, self._undecoded = threading.Lock(), set(batches_by_frame)
        self._decoding: Iterator[tuple[int, Decoded]] | None = None
        self._kept: dict[int, np.ndarray] = {}

    def fill(self, outs: Mapping[int, np.ndarray], framing: Framing, scaler: Scaler) -> set[int]:
        """Draws some frames, each into its array, and gives those that it has drawn."""
        with self._lock:
            drawn = outs.keys() & self._kept.keys()
            for frame in drawn:
                outs[frame][...] = self._kept[frame]
            if self._decoding is None and self._undecoded:
                self._decoding = decode(self.track, list(self._undecoded), framing)
            while self._decoding and len(drawn) < len(outs) and (step := next(self._decoding, None)):
                frame, picture = step
                self._undecoded.discard(frame)
                out = outs[frame] if frame in outs else np.empty_like(next(iter(outs.values())))
                if not draw_frame(self.track, frame, picture, framing, scaler, out):
                    continue
                if frame not in outs:
                    self._kept[frame] = out
                    continue
                drawn.add(frame)
                if self._waiting[frame] > 1:
                    self._kept[frame] = out.copy()
            self._waiting -= Counter(outs.keys())
            self._kept = {frame: kept for frame, kept in self._kept.items() if frame in self._waiting}
            self._undecoded -= outs.keys()
            # A decoder weighs many pictures, so it goes as soon as it has nothing more to give.
            self._decoding = self._decoding if self._undecoded else None
            return drawn


class SharedSelection(FrameSelection):
    """`reels` are by frame. Another process gets a plain `FrameSelection`."""

    __slots__ = ("reels",)

    def __init__(self, track: Track, frames: np.ndarray, size: tuple[int, int], reels: Mapping[int, SharedGop]) -> None:
        super().__init__(track, frames, size)
        self.reels = reels


def reels_for(track: Track, batches: Sequence[np.ndarray]) -> list[dict[int, SharedGop]]:
    """From the frames that each batch wants, the reels that it shares with others."""
    wanted = [np.unique(frames).tolist() for frames in batches]
    entries = {frame: track.picture(frame).entry for frames in wanted for frame in frames}
    users = Counter(entry for frames in wanted for entry in {entries[frame] for frame in frames})
    shared = [[frame for frame in frames if users[entries[frame]] > 1] for frames in wanted]
    groups: dict[int, Counter[int]] = {}
    for frames in shared:
        for frame in frames:
            groups.setdefault(entries[frame], Counter())[frame] += 1
    reels = {entry: SharedGop(track, group) for entry, group in groups.items()}
    return [{frame: reels[entries[frame]] for frame in frames} for frames in shared]


def share_decoding(cuts: Sequence[FrameSelection | None], batches: Sequence[slice]) -> list[FrameSelection | None]:
    """The same cuts, such that the batches together decode each packet once, in any order and on any threads."""
    shared = list(cuts)
    by_track: dict[Track, dict[int, list[tuple[int, FrameSelection]]]] = defaultdict(lambda: defaultdict(list))
    for batch, rows in enumerate(batches):
        for row in range(len(cuts))[rows]:
            if (cut := cuts[row]) and isinstance(cut.track, Track):
                by_track[cut.track][batch].append((row, cut))
    for track, members in by_track.items():
        if len(members) > 1:
            wanted = [np.concatenate([cut.frames[cut.frames >= 0] for _, cut in own]) for own in members.values()]
            for own, reels in zip(members.values(), reels_for(track, wanted), strict=True):
                for row, cut in own:
                    shared[row] = SharedSelection(track, cut.frames, cut.size, reels)
    return shared
