"""Measures what is wrong with one clip of a numeric signal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daft_mcap.dataframe.udf_arguments import check_number


@dataclass(frozen=True)
class SignalThresholds:
    max_missing: float = 0.1
    max_nan: float = 0
    max_jump: float = 1
    min_motion: float = 0.01

    def __post_init__(self) -> None:
        for name in ("max_missing", "max_nan"):
            object.__setattr__(self, name, check_number(name, getattr(self, name), 0, 1))
        for name in ("max_jump", "min_motion"):
            object.__setattr__(self, name, check_number(name, getattr(self, name)))


@dataclass(frozen=True)
class SignalQuality:
    missing: float
    nan: float | None
    jump: float | None
    motion: float | None
    problems: list[str]


def missing_share(real: np.ndarray, expected: np.ndarray | None) -> float:
    """Of the expected entries. `expected` covers the leading axes of `real`, and a real entry is always expected."""
    if expected is None:
        return float(np.mean(~real))
    if expected.shape != real.shape[: expected.ndim]:
        raise ValueError(f"expected has shape {expected.shape}, but the clip has {real.shape}.")
    due = real | expected.astype(bool).reshape(expected.shape + (1,) * (real.ndim - expected.ndim))
    return float(np.mean(~real[due]))


def check_signal(
    values: np.ndarray | None,
    mask: np.ndarray | None,
    thresholds: SignalThresholds,
    expected: np.ndarray | None = None,
) -> SignalQuality:
    """Figures over the entries whose `mask` is true. Time is the first axis, and the mask covers the leading axes.

    Only an `expected` entry can be missing.
    """
    if values is None or not values.size or (mask is not None and not mask.any()):
        return SignalQuality(1.0, None, None, None, ["gaps"] if thresholds.max_missing < 1 else [])
    if values.ndim == 0 or values.dtype.kind not in "biuf":
        raise TypeError(f"A signal must be numbers with time as the first axis, not {values.dtype} {values.shape}.")
    mask = np.array(True) if mask is None else mask.astype(bool)
    if mask.shape != values.shape[: mask.ndim]:
        raise ValueError(f"The mask has shape {mask.shape}, but the values have {values.shape}.")

    real = np.broadcast_to(mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim)), values.shape)
    missing = _figure(missing_share(real, expected))
    real, values = real.reshape(len(values), -1), values.reshape(len(values), -1).astype(np.float64)
    usable = real & np.isfinite(values)
    nan = _figure(np.mean(~usable[real]))
    jump, motion = _movement(np.where(usable, values, np.nan), usable)
    found = {
        "gaps": missing > thresholds.max_missing,
        "nan": nan > thresholds.max_nan,
        "jumps": jump is not None and jump > thresholds.max_jump,
        "idle": motion is not None and motion < thresholds.min_motion,
    }
    return SignalQuality(missing, nan, jump, motion, [name for name in found if found[name]])


def _movement(values: np.ndarray, usable: np.ndarray) -> tuple[float | None, float | None]:
    """The largest change per tick, and the largest range, of any column. A change across a gap is spread over it."""
    ticks = np.arange(len(values))[:, None]
    previous = np.maximum.accumulate(np.where(usable, ticks, 0))[:-1]
    steps = np.abs(values[1:] - np.take_along_axis(values, previous, axis=0)) / (ticks[1:] - previous)
    if np.isnan(steps).all():
        return None, None
    return _figure(np.nanmax(steps)), _figure(np.nanmax(np.fmax.reduce(values) - np.fmin.reduce(values)))


def _figure(value: float | np.floating) -> float:
    return float(f"{value:.5g}")
