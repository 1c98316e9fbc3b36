"""Finds the hands in a picture, as MediaPipe's HandLandmarkerGraph does for a single image."""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass
from itertools import islice

import numpy as np

from daft_mcap.annotate.hand_tracking.network import Network, Square
from daft_mcap.annotate.hand_tracking.palms import PalmDetector, overlap

_SIZE = 224
_POINTS = 21
_PALM_CORNERS = [0, 5, 17, 0]


@dataclass(frozen=True)
class Hand:
    handedness: str
    confidence: float
    kp2d: np.ndarray
    kp3d: np.ndarray


class Landmarker:
    """Serves one call at a time."""

    def __init__(self, task: bytes) -> None:
        with zipfile.ZipFile(io.BytesIO(task)) as bundle:
            self._palms = PalmDetector(bundle.read("hand_detector.tflite"))
            self._network = Network(
                bundle.read("hand_landmarks_detector.tflite"), _SIZE, [3 * _POINTS, 1, 1, 3 * _POINTS]
            )

    def find(self, picture: np.ndarray, max_hands: int, min_confidence: float) -> list[Hand]:
        picture = np.ascontiguousarray(picture)
        hands: list[Hand] = []
        for square in islice(self._palms.hand_squares(picture, min_confidence), max_hands):
            hand = self._hand_in(picture, square, min_confidence)
            if hand is not None and not any(_same_hand(hand.kp2d, other.kp2d) for other in hands):
                hands.append(hand)
        return hands

    def _hand_in(self, picture: np.ndarray, square: Square, min_confidence: float) -> Hand | None:
        points, (presence,), (right,), metres = self._network.run(picture, square, repeat_edges=True)
        if presence <= min_confidence:
            return None
        metres = metres.reshape(_POINTS, 3)
        metres[:, :2] = metres[:, :2] @ square.rotation.T
        pixels = square.project(points.reshape(_POINTS, 3)[:, :2], _SIZE)
        return Hand("right" if right > 0.5 else "left", float(max(right, 1 - right)), pixels, metres)


def _same_hand(first: np.ndarray, second: np.ndarray) -> bool:
    """Two palms can lead to one hand: 10 of its points then agree within a fifth of the palm, and the boxes overlap."""
    both = np.stack([first, second])
    palm = np.linalg.norm(np.diff(both[:, _PALM_CORNERS], axis=1), axis=-1).max()
    agreeing = np.count_nonzero(np.linalg.norm(first - second, axis=-1) < palm / 5)
    return bool(agreeing >= 10 and overlap(*np.stack([both.min(axis=1), both.max(axis=1)], axis=1)) > 0.2)
