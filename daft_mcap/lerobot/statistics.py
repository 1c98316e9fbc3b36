"""A feature's statistics, defined as LeRobot defines them, since its policies are normalised by them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

Stats = dict[str, np.ndarray]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def vector_stats(values: np.ndarray) -> Stats:
    """For each place on the last axis, over the finite values. A place with none has zeros."""
    matrix = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1).astype(np.float64)
    finite = np.isfinite(matrix)
    counts, places = np.maximum(finite.sum(0), 1), np.arange(matrix.shape[1])
    ordered = np.nan_to_num(np.sort(np.where(finite, matrix, np.nan), 0))
    mean = ordered.sum(0) / counts
    return {
        "min": ordered[0],
        "max": ordered[counts - 1, places],
        "mean": mean,
        "std": np.sqrt((np.where(finite, matrix - mean, 0) ** 2).sum(0) / counts),
        "count": np.array([len(values)]),
        **{name: ordered[np.ceil(q * counts).astype(np.int64) - 1, places] for name, q in _QUANTILES.items()},
    }


def picture_stats(histograms: np.ndarray, frames: int) -> Stats:
    """From the count of each 8-bit level in each channel. Figures run from 0 to 1, in the shape `(3, 1, 1)`."""
    levels, reached = np.arange(256) / 255, histograms.cumsum(1)
    pixels = reached[:, -1:]
    mean = (histograms * levels).sum(1, keepdims=True) / pixels
    figures = {
        "min": levels[(reached > 0).argmax(1)],
        "max": levels[(reached == pixels).argmax(1)],
        "mean": mean,
        "std": np.sqrt((histograms * (levels - mean) ** 2).sum(1, keepdims=True) / pixels),
        **{name: levels[(reached >= q * pixels).argmax(1)] for name, q in _QUANTILES.items()},
    }
    return {**{name: value.reshape(3, 1, 1) for name, value in figures.items()}, "count": np.array([frames])}


def combine(episodes: Sequence[Stats]) -> Stats:
    """A dataset's quantiles are the outermost of its episodes'."""
    stacked = {name: np.stack([episode[name] for episode in episodes]) for name in episodes[0]}
    weights = stacked["count"][:, 0]
    mean = np.average(stacked["mean"], 0, weights)
    return {
        "min": stacked["min"].min(0),
        "max": stacked["max"].max(0),
        "mean": mean,
        "std": np.sqrt(np.average(stacked["std"] ** 2 + (stacked["mean"] - mean) ** 2, 0, weights)),
        "count": stacked["count"].sum(0),
        **{name: stacked[name].min(0) if q <= 0.5 else stacked[name].max(0) for name, q in _QUANTILES.items()},
    }
