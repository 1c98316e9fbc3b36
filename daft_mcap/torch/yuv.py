"""Pictures in YUV 4:2:0, which take half the bytes of RGB on their way to the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from daft_mcap.video.convert import chroma_size

# The weights of red and blue in luma, by `MatrixCoefficients` of ITU-T H.273. FFmpeg takes all others as BT.601.
_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601 = 0.299, 0.114
_PIXELS_AT_ONCE = {"cpu": 1 << 19, "other": 1 << 26}

Colours = tuple[int, bool]
"""The matrix, as H.273 numbers it, and whether the range is full."""


@dataclass(frozen=True, eq=False, repr=False)
class Yuv420Frame:
    """A picture, a window of pictures, or a batch of either, from a `VideoField(output_format="yuv420p")`.

    Each distinct picture is held once: overlapping windows share theirs, and so do the samples of a batch. Only the
    datasets and `stack` make these.
    """

    _pictures: torch.Tensor | tuple[torch.Tensor, ...]
    """The Y, U and V planes of each distinct picture, end to end."""
    _colours: tuple[Colours, ...]
    _shown: torch.Tensor
    """The picture of each entry."""
    _size: tuple[int, int]

    @property
    def shape(self) -> torch.Size:
        """Of what `to_rgb` gives."""
        return torch.Size((*self._shown.shape, 3, *self._size))

    @property
    def nbytes(self) -> int:
        """Of the distinct pictures."""
        return len(self._pictures) * self._pictures[0].numel()

    def __repr__(self) -> str:
        return f"Yuv420Frame(shape={tuple(self.shape)})"

    @staticmethod
    def stack(frames: Sequence[Yuv420Frame]) -> Yuv420Frame:
        """Joins frames of one shape on a new first axis, in one tensor. Their ranges and matrices may differ."""
        # In a worker, this writes straight to shared memory.
        return stacked(frames, default_collate)

    def pin_memory(self) -> Yuv420Frame:
        """A copy in pinned memory. `DataLoader(pin_memory=True)` calls it."""
        return replace(self, _pictures=self._joined().pin_memory())

    def is_pinned(self) -> bool:
        """Whether a copy to the GPU can overlap other work."""
        return self._pictures[0].is_pinned()

    def to_rgb(self, device: torch.device | str | int | None = None, non_blocking: bool = False) -> torch.Tensor:
        """Moves the planes to a device and converts them there, each picture by its own range and matrix.

        Args:
            device: Where to convert. By default the CPU.
            non_blocking: Returns without waiting for the device, where the frame is in pinned memory.

        Returns:
            uint8 `(..., 3, height, width)`.
        """
        (height, width), (rows, columns) = self._size, chroma_size(self._size)
        known = {colours: _conversion(colours) for colours in set(self._colours)}
        parts = self._joined(), torch.tensor([known[colours] for colours in self._colours]), self._shown
        if non_blocking and self.is_pinned():
            parts = parts[0], parts[1].pin_memory(), parts[2].pin_memory()
        pictures, conversions, shown = (part.to(device, non_blocking=non_blocking) for part in parts)

        rgb = pictures.new_empty((len(pictures), 3, height, width))
        step = max(_PIXELS_AT_ONCE["cpu" if rgb.is_cpu else "other"] // (height * width), 1)
        for part, weights, out in zip(pictures.split(step), conversions.split(step), rgb.split(step), strict=True):
            y = part[:, : height * width].view(-1, 1, height, width)
            u, v = part[:, height * width :].view(-1, 2, 1, rows, columns).unbind(1)
            # No matrix product, which autocast and TF32 would round.
            of_y, of_u, of_v, constant = weights[..., None, None].unbind(2)
            chroma = (of_u * u + of_v * v + constant)[:, :, :, None, :, None].expand(-1, -1, -1, 2, -1, 2)
            chroma = chroma.reshape(-1, 3, 2 * rows, 2 * columns)[..., :height, :width]
            out.copy_(chroma.add_(of_y[:, :1] * y).clamp_(0, 255))
        in_order = self._shown.flatten().tolist() == list(range(len(rgb)))
        return (rgb if in_order else rgb[shown.flatten()]).view(self.shape)

    def _joined(self) -> torch.Tensor:
        return self._pictures if isinstance(self._pictures, torch.Tensor) else torch.stack(self._pictures)


def stacked(frames: Sequence[Yuv420Frame], join: Callable[[list[torch.Tensor]], torch.Tensor]) -> Yuv420Frame:
    if not all(isinstance(frame, Yuv420Frame) for frame in frames):
        raise TypeError("stack takes Yuv420Frames. Leave out the samples whose field is None.")
    if len(shapes := {tuple(frame.shape) for frame in frames}) != 1:
        raise ValueError(f"stack needs frames of one shape, not {sorted(shapes)}. Give the VideoField resize=.")
    distinct: dict[int, tuple[int, torch.Tensor, Colours]] = {}
    shown = []
    for frame in frames:
        indexes = [
            distinct.setdefault(picture.data_ptr(), (len(distinct), picture, colours))[0]
            for picture, colours in zip(frame._pictures, frame._colours, strict=True)
        ]
        shown.append(torch.tensor(indexes)[frame._shown])
    _, pictures, colours_of = zip(*distinct.values(), strict=True)
    return Yuv420Frame(join(list(pictures)), colours_of, torch.stack(shown), frames[0]._size)


def _conversion(colours: Colours) -> list[list[float]]:
    """For red, green and blue: the weights of Y, U and V, and a constant that also rounds."""
    matrix, full = colours
    red, blue = _WEIGHTS.get(matrix, _BT601)
    black, luma, chroma = (0, 1.0, 2.0) if full else (16, 255 / 219, 2 * 255 / 224)
    from_u, from_v, green = chroma * (1 - blue), chroma * (1 - red), 1 - red - blue
    weights = (0.0, from_v), (-from_u * blue / green, -from_v * red / green), (from_u, 0.0)
    return [[luma, u, v, 0.5 - luma * black - 128 * (u + v)] for u, v in weights]


class Yuv420Collator:
    """A `collate_fn` that stacks `Yuv420Frame`s, and all other values as PyTorch's default does."""

    def __call__(self, samples: Sequence[Any]) -> Any:
        stackers: dict[Any, Any] = {
            **default_collate_fn_map,
            Yuv420Frame: lambda frames, **_: Yuv420Frame.stack(frames),
        }
        return collate(samples, collate_fn_map=stackers)
