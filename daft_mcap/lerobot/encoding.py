"""Feeds an encoder with decoded pictures, through RGB only where that cannot be avoided."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from daft_mcap.argument_checks import check_count
from daft_mcap.samples.arguments import check_choice
from daft_mcap.video.decoder import decode
from daft_mcap.video.levels import as_frame
from daft_mcap.video.options import Framing, Placement
from daft_mcap.video.scaler import RESIZING, Scaler
from daft_mcap.video.track import Track

CODECS = {"av1": ("libsvtav1", "av1", 63), "h264": ("libx264", "h264", 51), "h265": ("libx265", "hevc", 51)}
"""The encoder, the codec's name in `info.json`, and the greatest `crf`."""
_SVT_PRESET = 12
_SVT_MOST_PARALLEL = 6
_SMPTE170M = 6
_AS_BT601 = (0, 2, 5, _SMPTE170M)
"""FFmpeg's numbers for RGB, for no stated matrix, and for the two names of BT.601."""
_MOST_EARLY_FRAMES = 64


@dataclass(frozen=True)
class VideoEncoding:
    codec: str
    crf: int
    gop: int

    def __post_init__(self) -> None:
        check_choice("codec", self.codec, list(CODECS))
        object.__setattr__(self, "gop", check_count("gop", self.gop))
        object.__setattr__(self, "crf", check_count("crf", self.crf))
        if self.crf > (most := CODECS[self.codec][2]):
            raise ValueError(f"crf must be at most {most} for {self.codec}, not {self.crf}.")

    @property
    def encoder(self) -> str:
        return CODECS[self.codec][0]

    @property
    def info(self) -> dict[str, object]:
        """As LeRobot records it, so that it can add episodes with the same settings."""
        return {
            "video.codec": CODECS[self.codec][1],
            "video.pix_fmt": "yuv420p",
            "video.g": self.gop,
            "video.crf": self.crf,
            "video.preset": _SVT_PRESET if self.codec == "av1" else None,
        }

    def set_up(self, context: av.VideoCodecContext, size: tuple[int, int], fps: Fraction, threads: int) -> None:
        """There are no B-frames, and a forced keyframe is a clean start, so an episode's packets can be copied out."""
        # SVT-AV1 otherwise prints its settings for each episode, and has no other switch.
        os.environ.setdefault("SVT_LOG", "1")
        context.height, context.width = size
        context.pix_fmt = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
        context.framerate, context.time_base, context.thread_count = fps, 1 / fps, threads
        context.thread_type = "FRAME"
        context.colorspace, context.color_range = _SMPTE170M, ColorRange.MPEG
        own = {
            "av1": {"preset": str(_SVT_PRESET), "svtav1-params": f"lp={min(threads, _SVT_MOST_PARALLEL)}"},
            "h264": {"bf": "0", "forced-idr": "1"},
            "h265": {"x265-params": f"bframes=0:open-gop=0:log-level=error:pools={threads}", "forced-idr": "1"},
        }
        context.options = {"g": str(self.gop), "crf": str(self.crf), **own[self.codec]}


class Feeder:
    """Makes frames for one encoder: limited-range BT.601, which is what readers that ignore the tags assume."""

    def __init__(self, context: av.VideoCodecContext) -> None:
        self._context, self._scaler, self._reformatter = context, Scaler(), VideoReformatter()
        self._fed = 0

    def convert(self, picture: av.VideoFrame, placement: Placement) -> av.VideoFrame:
        height, width = placement.frame
        if placement.scaled != placement.frame or picture.colorspace not in _AS_BT601:
            pixels = np.empty((height, width, 3), np.uint8)
            self._scaler.draw(picture, placement, pixels)
            picture = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
        same = (picture.height, picture.width, picture.format.name) == (height, width, self._context.pix_fmt)
        if same and picture.color_range != ColorRange.JPEG:
            return picture
        return self._reformatter.reformat(
            picture,
            width,
            height,
            self._context.pix_fmt,
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            interpolation=RESIZING,
            threads=1,
        )

    def next(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Numbers a converted frame, and forgets how its source coded it."""
        frame.pts, frame.time_base, frame.pict_type = self._fed, self._context.time_base, PictureType.NONE
        self._fed += 1
        return frame


def in_order(track: Track, frames: Sequence[int], framing: Framing) -> Iterator[av.VideoFrame | None]:
    """The picture of each of `frames`, which mostly ascend. None for -1, and where the decoder refuses one."""
    last_use = {frame: place for place, frame in enumerate(frames)}
    decoded = decode(track, list(last_use), framing)
    ready: dict[int, av.VideoFrame] = {}
    for place, frame in enumerate(frames):
        while frame >= 0 and frame not in ready and len(ready) < _MOST_EARLY_FRAMES:
            if (found := next(decoded, None)) is None:
                break
            if last_use[found[0]] >= place:
                ready[found[0]] = as_frame(found[1])
        yield ready.pop(frame, None) if last_use[frame] == place else ready.get(frame)
