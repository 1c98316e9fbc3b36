"""Tells from its pixels whether `resize` enlarged a picture, which then looks soft though the camera was sharp.

Enlarging draws straight lines between the source's pixels, so such a picture bends only at evenly spaced pixels. A blur
bends anywhere.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_ROUNDING = 2.5  # levels by which rounding alone bends a straight line
_SMALLEST_FACTOR, _LARGEST_FACTOR = 2.4, 32
_STRAY_SHARE = 0.02
_STEP_SHARE = 0.1
_CHANCE = 1e-3


def source_length(lines: np.ndarray) -> int:
    """The pixels that RGB lines, `(..., length, 3)`, had before they were enlarged; their length where none shows."""
    length = lines.shape[-2]
    lengths, at_source_pixel = _grids(length)
    if not len(lengths):
        return length
    signed = np.diff((lines @ _LUMA).reshape(-1, length), 2)
    signed -= signed.clip(-_ROUNDING, _ROUNDING)
    # A step, as at the edge of a codec's block, bends one way and straight back. Enlarging leaves none.
    if -np.minimum(signed[:, 1:] * signed[:, :-1], 0).sum() > _STEP_SHARE * np.square(signed).sum():
        return length
    bends = np.abs(signed).sum(axis=0)
    fits = at_source_pixel @ bends >= (1 - _STRAY_SHARE) * bends.sum()
    # A few bends fit some grid by chance. Each bend shows in two pixels.
    fits &= at_source_pixel.mean(axis=1) ** (np.count_nonzero(bends) / 2) < _CHANCE
    return int(lengths[fits.argmax()]) if fits.any() else length


def source_pixels(source: int, length: int) -> np.ndarray:
    """The pixels of an enlarged line that lie at the centres of the source's."""
    return (2 * np.arange(source) + 1) * length // (2 * source)


@lru_cache(maxsize=16)
def _grids(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each possible source length, and which of the inner pixels are then less than one from a source pixel."""
    lengths = np.arange(max(length // _LARGEST_FACTOR, 2), int(length / _SMALLEST_FACTOR) + 1)
    factors = length / lengths[:, None]
    in_source = (np.arange(1, length - 1) + 0.5) / factors - 0.5
    return lengths, (np.abs(in_source - np.round(in_source)) * factors < 1).astype(np.float32)
