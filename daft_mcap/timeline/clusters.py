"""Groups targets that are worth one seek."""

from __future__ import annotations

import numpy as np

from daft_mcap.timeline.units import SECOND

CLUSTER_GAP_NS = 10 * SECOND


def clusters(starts: np.ndarray, ends: np.ndarray, gap_ns: int = CLUSTER_GAP_NS) -> list[np.ndarray]:
    """The indexes of the spans in each cluster, by time. A new cluster begins after a gap of over `gap_ns`."""
    order = np.argsort(starts, kind="stable")
    reached = np.maximum.accumulate(ends[order])
    return np.split(order, np.flatnonzero(starts[order][1:] - reached[:-1] > gap_ns) + 1) if len(order) else []
