"""Gives each frame of a camera that runs at the ticks' rate a tick of its own, however the frames jitter.

Rounding each time to its nearest tick repeats and loses frames wherever the camera's phase lies near the middle between
two ticks. So the phase is taken off first, and a running median takes off the jitter. A median keeps steps, so the
frames after a dropped one are not shifted.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.ticks import tick_times

PHASE_FRAMES = 128
"""So many of a camera's first frames give its rate and its phase."""
_BLOCK_TICKS = 64
REACH_TICKS = 20 + _BLOCK_TICKS
"""A frame's tick depends on no frame that is further away than this, less the two ticks that it may itself be off."""

_WINDOW = 9
_LAG = 16
_SMALLEST_DRIFT = 0.2
_RATE_TOLERANCE = 0.02
_LARGEST_CORRECTION = 0.75


def phase_of(times: np.ndarray, rate: Rate) -> float | None:
    """How far after their ticks the frames come, from -0.5 to 0.5 periods. None where they come at another rate."""
    if len(times) < 2:
        return None
    periods = (times - rate.slot_start(int(times[0]))) * (rate.count / rate.span)
    lag = min(_LAG, len(times) // 2)
    # Single steps tell the rate despite dropped frames, and long ones despite jitter.
    steps = np.median(np.diff(periods)), np.median(periods[lag:] - periods[:-lag]) / lag
    if min(abs(step - 1) for step in steps) > _RATE_TOLERANCE + 0.5 / len(times):
        return None
    early, late = np.quantile(periods - np.arange(len(times)), [0.05, 0.95])
    # With a dropped frame among them, only the fractions agree.
    phase = (early + late) / 2 if late - early < 1 else np.angle(np.exp(2j * np.pi * periods).sum()) / (2 * np.pi)
    return float(phase - round(phase))


def dejittered(times: np.ndarray, rate: Rate, phase: float) -> np.ndarray:
    """The tick of each of the ascending `times`."""
    if not len(times):
        return times
    slots = rate.slots(times)
    fractions = (times - tick_times(rate, slots)) * (rate.count / rate.span) - phase
    drifts = _drifts(times, slots, rate, phase)
    numbers = np.empty(len(times), np.int64)
    # Jitter of under half a period never parts two frames by two periods.
    for run in np.split(np.arange(len(times)), np.flatnonzero(np.diff(times) >= 2 * rate.span // rate.count) + 1):
        window = min(_WINDOW, len(run))
        firsts = np.clip(np.arange(len(run)) - window // 2, 0, len(run) - window)
        # Whole ticks are subtracted as integers, so that no rounding depends on where the frames begin.
        whole = slots[run] - run
        lateness = sliding_window_view(whole, window)[firsts] - whole[:, None]
        usual = np.median(lateness + sliding_window_view(fractions[run], window)[firsts], axis=1)
        usual = np.where(np.abs(usual - fractions[run]) <= _LARGEST_CORRECTION, usual, fractions[run])
        numbers[run] = slots[run] + np.floor(usual - drifts[run] + 0.5).astype(np.int64)
    return tick_times(rate, np.maximum.accumulate(numbers))


def _drifts(times: np.ndarray, slots: np.ndarray, rate: Rate, phase: float) -> np.ndarray:
    """How far the phase has moved, at each frame. No two clocks agree, so in time it reaches the middle between ticks.

    It is measured once for each fixed block of ticks, so that frames slip by a tick only between blocks.
    """
    drifts = np.zeros(len(times))
    for block in np.split(np.arange(len(times)), np.flatnonzero(np.diff(slots // _BLOCK_TICKS)) + 1):
        if 2 * len(block) >= _BLOCK_TICKS and (own := phase_of(times[block], rate)) is not None:
            drift = own - phase - round(own - phase)
            drifts[block] = drift if abs(drift) >= _SMALLEST_DRIFT else 0
    return drifts
