"""A simulated arm that puts a cube on a plate. Lengths are metres, and z is up."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
CUBE = 0.05
SHOULDER_HEIGHT, LINK, HAND = 0.12, 0.25, 0.13
CYCLE_S = 6.4
LAG_S = 0.1

_OPEN = 0.09
_GRASP_S, _RELEASE_S = 2.6, 4.9


@dataclass(frozen=True)
class Pose:
    """One moment. `cube` is its centre, and `cube_turn` its angle about z."""

    joints: np.ndarray
    cube: np.ndarray
    cube_turn: float


def _at(angle: float, reach: float, height: float) -> np.ndarray:
    return np.array([reach * np.cos(angle), reach * np.sin(angle), height])


def skeleton(joints: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The shoulder, elbow, wrist and fingertips."""
    points = [np.array([0, 0, SHOULDER_HEIGHT])]
    for pitch, length in zip(np.cumsum(joints[1:4]), (LINK, LINK, HAND), strict=True):
        points.append(points[-1] + _at(joints[0], length * np.cos(pitch), length * np.sin(pitch)))
    return points[0], points[1], points[2], points[3]


def _joints(angle: float, reach: float, height: float, roll: float, opening: float) -> np.ndarray:
    """The joints that hold the hand upright with its fingertips at a point."""
    rise = height + HAND - SHOULDER_HEIGHT
    bend = np.arccos(np.hypot(reach, rise) / (2 * LINK))
    lift = np.arctan2(rise, reach) + bend
    return np.array([angle, lift, -2 * bend, -np.pi / 2 - lift + 2 * bend, roll, opening])


@dataclass(frozen=True)
class ArmMotion:
    """The motion follows from where the cube and the plate lie, so a policy can learn it from pictures and state."""

    seed: int

    @property
    def plate(self) -> np.ndarray:
        angle, reach = _layout(self.seed, 0)[3:]
        return _at(angle, reach, 0)

    def command(self, time_s: float) -> np.ndarray:
        cycle, phase_s = divmod(max(time_s, 0), CYCLE_S)
        angle, reach, roll = _layout(self.seed, int(cycle))[:3]
        to_angle, to_reach = _layout(self.seed, 0)[3:]
        low, high, home = CUBE / 2, 0.14, (0, 0.24, 0.18, 0, _OPEN)
        waypoints = np.array(
            [
                (0, *home),
                (1.3, angle, reach, high, roll, _OPEN),
                (2.1, angle, reach, low, roll, _OPEN),
                (_GRASP_S, angle, reach, low, roll, CUBE),
                (3.2, angle, reach, high, roll, CUBE),
                (4.3, to_angle, to_reach, high, 0, CUBE),
                (_RELEASE_S, to_angle, to_reach, low, 0, CUBE),
                (5.2, to_angle, to_reach, low, 0, _OPEN),
                (5.7, to_angle, to_reach, high, 0, _OPEN),
                (CYCLE_S, *home),
            ]
        )
        after = np.searchsorted(waypoints[:, 0], phase_s, side="right")
        start, end = waypoints[after - 1 : after + 1]
        done = (phase_s - start[0]) / (end[0] - start[0])
        return _joints(*(start + (end - start) * done * done * (3 - 2 * done))[1:])

    def state(self, time_s: float) -> np.ndarray:
        return self.command(time_s - LAG_S)

    def pose(self, time_s: float) -> Pose:
        cycle, phase_s = divmod(max(time_s - LAG_S, 0), CYCLE_S)
        holder = self.command(cycle * CYCLE_S + min(max(phase_s, _GRASP_S), _RELEASE_S))
        return Pose(self.state(time_s), skeleton(holder)[3], holder[0] + holder[4])


@lru_cache(maxsize=16)
def _layout(seed: int, cycle: int) -> tuple[float, ...]:
    """The cube's bearing, distance and turn, then the plate's bearing and distance."""
    values = np.random.default_rng([seed, cycle]).uniform((-0.6, 0.27, -0.5, 0.3, 0.3), (-0.15, 0.39, 0.5, 0.55, 0.37))
    return tuple(values if seed % 2 else values * (-1, 1, 1, -1, 1))
