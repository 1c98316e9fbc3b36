"""Finds where in a picture to look for hands, as MediaPipe's HandDetectorGraph does."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from daft_mcap.annotate.hand_tracking.network import Network, Square

_SIZE = 192
_POINTS = 9
"""For each anchor: the box's centre, its width and height, and 7 points of the palm."""
_SAME_PALM = 0.3
_HAND_PER_PALM = 2.6
_UPRIGHT = 90.0
"""The graph gives 90 where radians are read, so hands are shown 27° off upright. Other angles move the landmarks."""


def _anchors(stride: int, per_cell: int) -> np.ndarray:
    centres = np.arange(stride / 2, _SIZE, stride)
    return np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2).repeat(per_cell, axis=0)


_ANCHORS = np.concatenate([_anchors(8, 2), _anchors(16, 6)])


class PalmDetector:
    def __init__(self, model: bytes) -> None:
        self._network = Network(model, _SIZE, [len(_ANCHORS) * _POINTS * 2, len(_ANCHORS)])

    def hand_squares(self, picture: np.ndarray, min_confidence: float) -> Iterator[Square]:
        """The likeliest first."""
        height, width = picture.shape[:2]
        whole = Square(np.array([width, height]) / 2, max(width, height))
        offsets, logits = self._network.run(picture, whole, repeat_edges=False)
        offsets, scores = offsets.reshape(-1, _POINTS, 2), 1 / (1 + np.exp(-logits.clip(-80, 80)))
        found = np.flatnonzero((scores >= min_confidence) & (offsets[:, 1, 0] > 0) & (offsets[:, 1, 1] > 0))
        found = found[np.argsort(-scores[found], kind="stable")]
        centre, extent, wrist, knuckle = (offsets[found, point] for point in (0, 1, 2, 4))
        palms = np.stack([centre - extent / 2, centre + extent / 2, wrist, knuckle], axis=1) + _ANCHORS[found, None]
        for palm in _merged(palms, scores[found]):
            yield _hand_square(*whole.project(palm, _SIZE))


def overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union. A box is 2 × 2: its lowest corner, then its highest."""
    common = (np.minimum(box[1], others[..., 1, :]) - np.maximum(box[0], others[..., 0, :])).clip(0).prod(axis=-1)
    union = (box[1] - box[0]).prod() + (others[..., 1, :] - others[..., 0, :]).prod(axis=-1) - common
    return common / np.maximum(union, 1e-12)


def _merged(palms: np.ndarray, scores: np.ndarray) -> Iterator[np.ndarray]:
    """Weighted non-maximum suppression: the best palm is averaged with those that overlap it, and they are removed."""
    while len(palms):
        same = overlap(palms[0, :2], palms[:, :2]) > _SAME_PALM
        same[0] = True
        yield np.average(palms[same], axis=0, weights=scores[same])
        palms, scores = palms[~same], scores[~same]


def _hand_square(low: np.ndarray, high: np.ndarray, wrist: np.ndarray, knuckle: np.ndarray) -> Square:
    right, down = knuckle - wrist
    angle = _UPRIGHT - math.atan2(-down, right)
    to_fingers = np.array([math.sin(angle), -math.cos(angle)]) * (high - low)[1] / 2
    return Square((low + high) / 2 + to_fingers, _HAND_PER_PALM * (high - low).max(), angle)
