"""What the plug-ins of ROS's `image_transport` say of a picture, in a message's format and in the topic's name."""

from __future__ import annotations

import re
from functools import lru_cache

from daft_mcap.video.raw import PixelLayout, layout_of

_SUFFIX = re.compile(r"/(compressed(_?depth|_video)?|zstd|theora|ffmpeg|foxglove|h26[45])$", re.IGNORECASE)
_DEEP_PIXELS = re.compile(r"(gray|yuv4..p|p0)1[0246]([lb]e)?")
LOST = "lost"


def base_topic(topic: str) -> str:
    """The same for each transport of one camera."""
    return _SUFFIX.sub("", topic)


def source_encoding(name: str) -> str:
    """The camera's own, from `16uc1; png compressed`, `h264;yuv420p;bgr8;mono16` or a raw encoding."""
    parts = name.split(";")
    return parts[3 if len(parts) == 4 else 0].strip()


@lru_cache(maxsize=256)
def source_layout(name: str) -> PixelLayout | None:
    """Of what a still picture was made from. None where it was converted first, as Bayer is to `mono8`."""
    if name.count(";") > 1 or name.endswith(("compressed mono8", "compressed bgr8")):
        return None
    return layout_of(source_encoding(name))


@lru_cache(maxsize=256)
def carried_format(name: str) -> str | None:
    """The encoding that a video's luma holds, or `LOST`. None where the video is an ordinary one.

    `ffmpeg_image_transport` names the codec, the encoder's pixel format, the encoding that it converts to, and the
    camera's. Where the third has one channel and the second is 4:2:0, it converts nothing: it copies one byte for each
    pixel into the luma, which is too few for most of the camera's encodings.
    """
    if len(parts := name.split(";")) != 4 or (target := layout_of(parts[2])) is None or target.channels != 1:
        return None
    if target.pixel_format in ("nv12", "nv21", "nv24"):
        return None
    if parts[1] in ("yuv420p", "nv12"):
        source = layout_of(parts[3])
        if source is None or (source.dtype, source.channels) != ("uint8", 1):
            return LOST
        return parts[3] if source.is_bayer else "mono8"
    if parts[2] == "mono16" and _DEEP_PIXELS.fullmatch(parts[1]):
        return "mono16"
    return "mono8" if parts[1] == "gray" else None
