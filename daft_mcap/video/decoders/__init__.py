"""Decoder back ends. A new one is a class that implements `VideoDecoder`, as `ffmpeg.FfmpegDecoder` does."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import av

    from daft_mcap.storage import Buffer


@dataclass(frozen=True)
class CodecParameters:
    codec: str
    """As FFmpeg names it: `h264`, `hevc`, `vp8`, `vp9`, `av1`, `theora`, `mpeg4`, `mjpeg`, `png` or `webp`."""
    size: tuple[int, int]
    """`(height, width)`."""
    extradata: bytes
    """Empty where the parameter sets come with the first packet."""
    least_size: tuple[int, int]
    """Frames may be scaled down as far as this, where that saves work."""


class VideoDecoder(Protocol):
    """Decodes one stream, on one thread at a time. It gets only checked packets, in decode order, from a keyframe on.

    Raises `av.FFmpegError` for a packet that it cannot decode. Frames that it marks as corrupt, or never gives, are
    left out with those that depend on them.
    """

    def __init__(self, parameters: CodecParameters) -> None: ...

    def decode(self, data: Buffer, pts: int, is_keyframe: bool) -> Iterable[av.VideoFrame]:
        """The frames that are now ready, in display order. Each has the `pts` of its packet."""

    def flush(self) -> Iterable[av.VideoFrame]:
        """The frames that it still holds. Its next packet is a keyframe, with the same parameter sets."""
