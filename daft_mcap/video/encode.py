"""Encodes pictures: a stream of decoded ones for a dataset, or a clip as an MP4 for a browser."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from daft_mcap.argument_checks import check_choice, check_count
from daft_mcap.runtime import object_pool
from daft_mcap.video.convert import PixelConverter
from daft_mcap.video.reader import PlacedPicture
from daft_mcap.video.scaler import BT601, Scaler

CODECS = {"av1": ("libsvtav1", "av1", 63), "h264": ("libx264", "h264", 51), "h265": ("libx265", "hevc", 51)}
"""The encoder, FFmpeg's name for the codec, and the greatest `crf`."""
_SVT_PRESET = 12
_SVT_MOST_PARALLEL = 6
_SMPTE170M = 6
_DEPTH_FORMAT = "gray12le"
_X265 = "bframes=0:open-gop=0:log-level=error"
_CONVERTED_BYTES = 8 << 20
_TO_YUV = "bilinear+bitexact"
"""At full size `accurate_rnd` changes no byte. It only keeps FFmpeg from writing the luma with SIMD."""
_CLIP_X264 = {
    "bframes": "0",
    # The superfast preset turns the macroblock tree off, which doubles the size of a clip and saves no time.
    "mbtree": "1",
    "rc-lookahead": "10",
    "partitions": "none",
    "cpu-independent": "1",
    # BT.601 is what the readers that ignore these tags assume, so that they get the right colours too.
    "colormatrix": "smpte170m",
    "colorprim": "bt709",
    "transfer": "iec61966-2-1",
}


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

    @property
    def depth_info(self) -> dict[str, object]:
        """Depth is lossless H.265, whatever the colour cameras have."""
        lossless = {"video.preset": None, "video.extra_options": {"x265-params": "lossless=1"}}
        return {**self.info, "video.codec": "hevc", "video.pix_fmt": _DEPTH_FORMAT, **lossless}


class EncoderInput:
    """Sets an encoder up, and makes its frames.

    There are no B-frames, and a forced keyframe is a clean start, so an episode's packets can be copied out.
    """

    def __init__(
        self, context: av.VideoCodecContext, encoding: VideoEncoding, size: tuple[int, int], fps: Fraction, threads: int
    ) -> None:
        self._context, self._converter, self._frames = context, PixelConverter(), 0
        self._pixel_format = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
        # SVT-AV1 otherwise prints its settings for each episode, and has no other switch.
        os.environ.setdefault("SVT_LOG", "1")
        context.height, context.width, context.pix_fmt = *size, self._pixel_format
        context.framerate, context.time_base, context.thread_count = fps, 1 / fps, threads
        context.thread_type = "FRAME"
        context.colorspace, context.color_range = _SMPTE170M, ColorRange.MPEG
        own = {
            "av1": {"preset": str(_SVT_PRESET), "svtav1-params": f"lp={min(threads, _SVT_MOST_PARALLEL)}"},
            "h264": {"bf": "0", "forced-idr": "1"},
            "h265": {"x265-params": f"{_X265}:pools={threads}", "forced-idr": "1"},
        }
        context.options = {"g": str(encoding.gop), "crf": str(encoding.crf), **own[encoding.codec]}

    def take_depth(self) -> None:
        """Sets an H.265 encoder up for the frames of `depth_frame` instead."""
        context = self._context
        context.pix_fmt, context.color_range = _DEPTH_FORMAT, ColorRange.JPEG
        context.options = {**context.options, "x265-params": context.options["x265-params"] + ":lossless=1"}

    def convert(self, placed: PlacedPicture) -> av.VideoFrame:
        return self._converter.for_encoder(placed.picture, placed.placement, self._pixel_format)

    def next(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Numbers a converted frame, and forgets how its source coded it."""
        frame.pts, frame.time_base, frame.pict_type = self._frames, self._context.time_base, PictureType.NONE
        self._frames += 1
        return frame


def depth_frame(codes: np.ndarray) -> av.VideoFrame:
    """Of 12-bit codes, in the shape `(height, width)`."""
    frame = av.VideoFrame(codes.shape[1], codes.shape[0], _DEPTH_FORMAT)
    (plane,) = frame.planes
    np.ndarray(codes.shape, "<u2", plane, strides=(plane.line_size, 2))[...] = codes  # type: ignore[arg-type]
    return frame


def clip_as_mp4(frames: np.ndarray, fps: float, crf: float) -> bytes:
    """RGB frames as H.264. It is made on the calling thread, so that the same clip gives the same bytes."""
    height, width = frames.shape[1:3]
    if height % 2 or width % 2:
        frames = np.pad(frames, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    file, rate = io.BytesIO(), Fraction(fps).limit_denominator(1001)
    with av.open(file, "w", format="mp4", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libx264", rate=rate)
        stream.height, stream.width = frames.shape[1:3]
        stream.thread_count = 1
        parameters = ":".join(f"{name}={value}" for name, value in _CLIP_X264.items())
        stream.options = {"preset": "superfast", "crf": str(crf), "x264-params": parameters}
        packets, time_base = [], 1 / rate
        for index, frame in enumerate(yuv_frames(frames)):
            frame.pts, frame.time_base = index, time_base
            packets += stream.encode(frame)
        container.mux(packets + stream.encode())
    return file.getvalue()


def yuv_frames(frames: np.ndarray) -> Iterator[av.VideoFrame]:
    """RGB frames of an even size, in limited-range BT.601 4:2:0.

    Many are converted before any is given: a scaler and an encoder that take turns empty each other's CPU caches.
    """
    kind, at_once = ("yuv frames", frames.shape[1:]), max(_CONVERTED_BYTES // frames[0].nbytes, 1)
    scaler = object_pool("scalers").take(kind, Scaler)
    for first in range(0, len(frames), at_once):
        some = np.ascontiguousarray(frames[first : first + at_once])
        packed = (av.VideoFrame.from_numpy_buffer(pixels, "rgb24") for pixels in some)
        yield from [scaler.scale(one, "yuv420p", None, _TO_YUV, BT601, ColorRange.MPEG) for one in packed]
    object_pool("scalers").give_back(kind, scaler)
