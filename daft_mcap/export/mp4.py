"""Encodes clips as H.264 in mp4."""

from __future__ import annotations

import io
from dataclasses import dataclass
from fractions import Fraction

import av
import daft
import numpy as np
import pyarrow as pa
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from daft import DataType, Expression, Series

from daft_mcap.dataframe.frame_data import FrameData, frame_rows, rgb_frames
from daft_mcap.dataframe.udf_arguments import check_column, check_number

_X264 = {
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
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT


@dataclass(frozen=True)
class Mp4Options:
    fps: float
    crf: float = 23

    def __post_init__(self) -> None:
        object.__setattr__(self, "fps", check_number("fps", self.fps, 0.001, 1000))
        # A crf of 0 is lossless H.264, a profile that not all browsers play.
        object.__setattr__(self, "crf", check_number("crf", self.crf, 1, 51))


def encode_mp4(frames: Expression, fps: float, crf: float = 23) -> Expression:
    """Encodes each clip as an mp4 that plays in a browser.

    The video is H.264 4:2:0 with a keyframe at frame 0 and no B-frames. Frame `k` of the clip is shown at `k / fps`
    seconds. The same clip gives the same bytes on every run. An odd height or width grows by one pixel, a repeat of
    the last row or column.

    Args:
        frames: A column of uint8 clips, `(n, height, width, 3)`, or of images or mp4 bytes. 16-bit grey, as from an
            infrared camera, is scaled to 8 bits.
        fps: Frames per second.
        crf: Quality, from 1 (best) to 51 (smallest).

    Returns:
        A binary column, null where the clip is null or has no frame.
    """
    return _encode_mp4(check_column("frames", frames), Mp4Options(fps, crf))


def encode_clip(footage: FrameData | None, options: Mp4Options) -> bytes | None:
    """One clip's mp4, made on the calling thread. None where there is no frame."""
    if footage is None or not (frames := rgb_frames(footage)).size:
        return None
    height, width = frames.shape[1:3]
    if height % 2 or width % 2:
        frames = np.pad(frames, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    file = io.BytesIO()
    with av.open(file, "w", format="mp4", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libx264", rate=Fraction(options.fps).limit_denominator(1001))
        stream.height, stream.width = frames.shape[1:3]
        stream.thread_count = 1
        stream.options = {
            "preset": "superfast",
            "crf": str(options.crf),
            "x264-params": ":".join(f"{name}={value}" for name, value in _X264.items()),
        }
        splitter, converter = VideoReformatter(), VideoReformatter()
        for index, pixels in enumerate(frames):
            packed = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "rgb24")
            # From planar RGB, FFmpeg reaches the same bytes in half the time.
            frame = converter.reformat(
                splitter.reformat(packed, format="gbrp", threads=1),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                interpolation=_EXACT,
                threads=1,
            )
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


# A clip must stay on one thread for its bytes to repeat, so small batches are what uses the other cores.
@daft.func.batch(return_dtype=DataType.binary(), batch_size=4)
def _encode_mp4(frames: Series, options: Mp4Options) -> pa.Array:
    return pa.array([encode_clip(footage, options) for footage in frame_rows(frames)], pa.large_binary())
