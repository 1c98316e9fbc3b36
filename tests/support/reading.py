"""Short ways to read a test recording's frames."""

import numpy as np

import daft_mcap as dm
from tests.support.recordings import CAMERA, frames_by_time, time_of


def frames_of(path, topic=CAMERA, length_s=0.2, video=None, **arguments):
    """By log time."""
    rows = dm.iter_windows(path, None, dm.WindowSpec(length_s), video or dm.VideoOptions(), **arguments)
    return frames_by_time(rows, topic)


def assert_frames(found, expected, numbers=None):
    """`found` holds just the numbered ones of `expected`, each at its time and with every pixel equal."""
    numbers = range(len(expected)) if numbers is None else numbers
    by_time = {time_of(number): number for number in range(len(expected))}
    assert [by_time.get(time, time) for time in found] == list(numbers)
    assert [number for number in numbers if not np.array_equal(found[time_of(number)], expected[number])] == []


def same(left, right):
    """Deep equality of rows that hold arrays."""
    if isinstance(left, dict):
        return list(left) == list(right) and all(same(left[name], right[name]) for name in left)
    if isinstance(left, np.ndarray) and left.dtype != object and isinstance(right, np.ndarray):
        return np.array_equal(left, right)
    if isinstance(left, list | np.ndarray):
        return len(left) == len(right) and all(map(same, left, right))
    return left == right
