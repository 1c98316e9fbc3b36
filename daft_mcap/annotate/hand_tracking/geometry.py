"""Boxes and turned squares in a picture, in pixels."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np


class Square(NamedTuple):
    """The part of a picture that a network is shown."""

    centre: np.ndarray
    side: float
    angle: float = 0.0
    """Clockwise, in radians."""

    @property
    def rotation(self) -> np.ndarray:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cos, -sin], [sin, cos]])

    def to_picture(self, size: int) -> np.ndarray:
        """The 2 × 3 map from this square, drawn with `size` pixels a side, to the picture."""
        linear = self.rotation * (self.side / size)
        return np.column_stack([linear, self.centre - linear.sum(axis=1) * (size / 2)])

    def project(self, points: np.ndarray, size: int) -> np.ndarray:
        affine = self.to_picture(size)
        return points @ affine[:, :2].T + affine[:, 2]


def overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union. A box is 2 × 2: its lowest corner, then its highest."""
    common = (np.minimum(box[1], others[..., 1, :]) - np.maximum(box[0], others[..., 0, :])).clip(0).prod(axis=-1)
    union = (box[1] - box[0]).prod() + (others[..., 1, :] - others[..., 0, :]).prod(axis=-1) - common
    return common / np.maximum(union, 1e-12)
