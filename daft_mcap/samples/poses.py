"""Arithmetic on rigid poses, a row each: x, y, z, qx, qy, qz, qw."""

from __future__ import annotations

import numpy as np

_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


def identities(count: int) -> np.ndarray:
    return np.tile([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0], (count, 1))


def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Applies `inner`, and then `outer`."""
    u, a, v, b = outer[:, 3:6], outer[:, 6:], inner[:, 3:6], inner[:, 6:]
    position = outer[:, :3] + _rotate(outer[:, 3:], inner[:, :3])
    return np.hstack([position, a * v + b * u + np.cross(u, v), a * b - (u * v).sum(1, keepdims=True)])


def invert(poses: np.ndarray) -> np.ndarray:
    rotations = poses[:, 3:] * _CONJUGATE
    return np.hstack([-_rotate(rotations, poses[:, :3]), rotations])


def interpolate(before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along a straight line, and along the shorter arc at an even rate."""
    weights, start, end = weights[:, None], before[:, 3:], after[:, 3:]
    cosine = (start * end).sum(1, keepdims=True)
    turn = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    # sin(w·θ) / sin(θ), in a form that holds at θ = 0.
    shares = [share * np.sinc(share * turn) / np.sinc(turn) for share in (1 - weights, weights)]
    rotation = shares[0] * start + shares[1] * np.where(cosine < 0, -end, end)
    return np.hstack([before[:, :3] + (after[:, :3] - before[:, :3]) * weights, rotation])


def _rotate(rotations: np.ndarray, points: np.ndarray) -> np.ndarray:
    twice = 2 * np.cross(rotations[:, :3], points)
    rotated: np.ndarray = points + rotations[:, 3:] * twice + np.cross(rotations[:, :3], twice)
    return rotated
