"""Plays a clip in a notebook."""

from __future__ import annotations

import base64
from dataclasses import dataclass

import numpy as np

from daft_mcap.dataframe.frame_data import visible_frames
from daft_mcap.export.mp4 import Mp4Options, encode_clip


@dataclass(frozen=True, repr=False)
class Player:
    """What `play` returns. A notebook draws it as a video; `mp4` is the file."""

    mp4: bytes

    def _repr_html_(self) -> str:
        source = f"data:video/mp4;base64,{base64.b64encode(self.mp4).decode()}"
        return f'<video src="{source}" controls autoplay loop muted playsinline style="max-width: 100%"></video>'

    def __repr__(self) -> str:
        return f"<video of {len(self.mp4):,} bytes: a notebook plays it, and its .mp4 can be written to a file>"


def play(frames: np.ndarray | bytes, fps: float | None = None) -> Player:
    """Shows one clip as a looping video, when it is the last expression of a notebook cell or is given to `display`.

    Args:
        frames: One row's clip, `(n, height, width, 3)`, or the bytes of an mp4. Depth is drawn in grey.
        fps: Frames per second. Without it, an mp4 plays at its own rate.

    Returns:
        An object that notebooks draw, with the video inside it. Its `mp4` attribute holds the bytes.
    """
    if not isinstance(frames, np.ndarray | bytes):
        raise TypeError(
            f"frames must be one clip, as a NumPy array or mp4 bytes, not {type(frames).__name__}. "
            "Take it from a row, as in df.limit(1).to_pylist()[0]['front']."
        )
    if fps is None:
        if not isinstance(frames, bytes):
            raise TypeError("fps is needed to play an array of frames.")
        return Player(frames)
    mp4 = encode_clip(visible_frames(frames), Mp4Options(fps))
    if mp4 is None:
        raise ValueError("The clip has no frames to play.")
    return Player(mp4)
