"""Turns a field's decoded pictures into tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from daft_mcap.runtime import buffers
from daft_mcap.samples.fields.video import Video
from daft_mcap.torch.yuv import Colours, Yuv420Frame, chroma_size
from daft_mcap.video.decoder import Decoded
from daft_mcap.video.options import Placement
from daft_mcap.video.render import frame_shape
from daft_mcap.video.scaler import PLANAR_420, RESIZING, Scaler, paste, plane_view


class Painter(Protocol):
    """For one field on one thread."""

    def paint(self, picture: Decoded, placement: Placement) -> Any:
        """A picture in the field's format, which samples may share."""

    def value(self, painted: Sequence[Any], axes: tuple[int, ...], shared: bool) -> Any:
        """One sample's pictures. `shared` says that a later sample uses some of them."""


def painter_of(video: Video) -> Painter:
    return _Yuv() if video.field.output_format == "yuv420p" else _Rgb(video.dtype, video.framing.channels)


class _Rgb:
    """The pixels of `read_samples`, with channels first."""

    def __init__(self, dtype: str, channels: int | None) -> None:
        self._dtype, self._scaler = dtype, Scaler()
        self._channels = frame_shape((0, 0), dtype, channels)[2]

    def paint(self, picture: Decoded, placement: Placement) -> np.ndarray:
        out = buffers.empty((self._channels, *placement.frame), self._dtype)
        self._scaler.draw(picture, placement, out.transpose(1, 2, 0))
        return out

    def value(self, painted: Sequence[np.ndarray], axes: tuple[int, ...], shared: bool) -> torch.Tensor:
        pixels = painted[0]
        if shared or len(painted) > 1:
            pixels = np.stack(painted, out=buffers.empty((len(painted), *pixels.shape), pixels.dtype))
        return torch.from_numpy(pixels.reshape(*axes, *painted[0].shape))


class _Yuv:
    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def paint(self, picture: Decoded, placement: Placement) -> tuple[torch.Tensor, Colours, tuple[int, int]]:
        assert isinstance(picture, av.VideoFrame)
        name, matrix = picture.format.name, picture.colorspace
        full = picture.color_range == ColorRange.JPEG or name.startswith("yuvj")
        options: dict[str, Any] = {"format": name if name in PLANAR_420 else "yuv420p"}
        if name not in PLANAR_420:
            if picture.format.is_rgb or picture.format.has_palette or name.startswith(("gray", "ya", "mono")):
                matrix, full = Colorspace.ITU601, True
                options |= {"src_color_range": ColorRange.JPEG, "dst_colorspace": Colorspace.ITU601}
            options["dst_color_range"] = ColorRange.JPEG if full else ColorRange.MPEG
        height, width = placement.scaled
        planes = self._reformatter.reformat(picture, width, height, interpolation=RESIZING, threads=1, **options).planes

        size, half, (top, left) = placement.frame, chroma_size(placement.frame), placement.offset
        flat = buffers.empty((size[0] * size[1] + 2 * half[0] * half[1],), "uint8")
        paste(plane_view(planes[0]), (top, left), flat[: size[0] * size[1]].reshape(size), 0 if full else 16)
        for plane, out in zip(planes[1:], flat[size[0] * size[1] :].reshape(2, *half), strict=True):
            paste(plane_view(plane), (int(top / 2), int(left / 2)), out, 128)
        return torch.from_numpy(flat), (int(matrix), full), size

    def value(self, painted: Sequence[Any], axes: tuple[int, ...], shared: bool) -> Yuv420Frame:
        places: dict[int, int] = {}
        shown = [places.setdefault(id(picture), len(places)) for picture in painted]
        pictures, colours, sizes = zip(*{id(picture): picture for picture in painted}.values(), strict=True)
        return Yuv420Frame(pictures, colours, torch.from_numpy(np.reshape(shown, axes)), sizes[0])
