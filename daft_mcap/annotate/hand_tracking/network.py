"""Runs one network on a square of a picture."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from daft_mcap.errors import import_extra

RUNTIME, WARPER = "ai_edge_litert.interpreter", "cv2"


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


class Network:
    """Serves one call at a time, on the caller's thread."""

    def __init__(self, model: bytes, size: int, output_sizes: list[int]) -> None:
        self._cv2 = import_extra(WARPER, "hands")
        self._interpreter = import_extra(RUNTIME, "hands").Interpreter(model_content=model, num_threads=1)
        self._interpreter.allocate_tensors()
        self._size = size
        self._maps: tuple[np.ndarray, tuple[np.ndarray, np.ndarray]] | None = None
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        tensors = [(tensor["dtype"], tensor["shape"].prod()) for tensor in (*inputs, *outputs)]
        if tensors != [(np.float32, count) for count in (size * size * 3, *output_sizes)]:
            raise ValueError("a network has other inputs or outputs")
        self._input, self._outputs = inputs[0]["index"], [tensor["index"] for tensor in outputs]

    def run(self, picture: np.ndarray, square: Square, *, repeat_edges: bool) -> list[np.ndarray]:
        cv2, affine = self._cv2, square.to_picture(self._size)
        # The palm detector is shown the same square of every frame.
        if self._maps is None or not np.array_equal(affine, self._maps[0]):
            # MediaPipe samples in steps of 1/32 pixel. `warpAffine` is finer, and moves a landmark by up to 2 pixels.
            steps = np.arange(self._size)
            x, y = (
                (across * steps).astype(np.float32) + (down * steps + origin).astype(np.float32)[:, None]
                for across, down, origin in affine
            )
            self._maps = affine, cv2.convertMaps(x, y, cv2.CV_16SC2)
        border = cv2.BORDER_REPLICATE if repeat_edges else cv2.BORDER_CONSTANT
        shown = cv2.remap(picture, *self._maps[1], cv2.INTER_LINEAR, borderMode=border)
        np.multiply(shown, np.float32(1 / 255), out=self._interpreter.tensor(self._input)()[0])
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index).ravel() for index in self._outputs]
