"""Which frame of a track stands for each wanted time. Every route that matches frames to times asks here."""

from __future__ import annotations

import numpy as np

from daft_mcap.timeline import matching
from daft_mcap.timeline.spans import Spans


def select_frames(
    times: np.ndarray,
    exact: np.ndarray,
    match: str,
    wanted: np.ndarray,
    staleness_ns: int,
    ends: np.ndarray | None = None,
    lost: Spans = (),
) -> np.ndarray:
    """An index into the frames' ascending `times` for each wanted time, or -1.

    A slot takes its first exact frame. Any other match has one frame that is right, so there is none where that is not
    exact, or may have been in a stretch that is `lost`.
    """
    candidates = np.flatnonzero(exact) if match == "slot" else np.arange(len(times))
    if not len(candidates):
        return np.full(np.shape(wanted), -1)
    chosen = matching.pick(match, times[candidates], wanted, staleness_ns, ends)
    real = (chosen >= 0) & exact[candidates[chosen]]
    if lost and match != "slot":
        real &= ~matching.unsure(match, wanted, times[chosen], lost)
    return np.where(real, candidates[chosen], -1)
