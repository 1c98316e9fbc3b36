"""The quality checks as Daft expressions."""

from __future__ import annotations

from dataclasses import asdict, fields

import daft
import numpy as np
import pyarrow as pa
from daft import DataType, Expression, Series

from daft_mcap.annotate.signal_checks import SignalQuality, SignalThresholds, check_signal
from daft_mcap.annotate.video_checks import VideoQuality, VideoThresholds, check_video
from daft_mcap.dataframe.frame_data import frame_rows
from daft_mcap.dataframe.tensors import array_views, is_tensor
from daft_mcap.dataframe.udf_arguments import check_column


def video_quality(
    frames: Expression,
    mask: Expression | None = None,
    *,
    max_missing: float = VideoThresholds.max_missing,
    max_frozen: float = VideoThresholds.max_frozen,
    min_brightness: float = VideoThresholds.min_brightness,
    max_overexposed: float = VideoThresholds.max_overexposed,
    min_sharpness: float = VideoThresholds.min_sharpness,
) -> Expression:
    """Checks each clip of a camera. Every figure and threshold is from 0 to 1.

    Args:
        frames: A column of uint8 clips, `(n, height, width, 3)`, or of images or mp4 bytes.
        mask: A column that is true for each real frame. Other frames count as missing, and towards nothing else.
        max_missing: `"missing_frames"` is reported where a larger share of the frames is missing.
        max_frozen: `"frozen"`, where a larger share repeats the frame before it.
        min_brightness: `"dark"`, where the mean level is lower.
        max_overexposed: `"overexposed"`, where a larger share of the pixels is white.
        min_sharpness: `"blurred"`, where edges are softer.

    Returns:
        A struct of the figures `missing`, `frozen`, `brightness`, `overexposed` and `sharpness`, and `problems`, a
        list of names. A null or empty clip is all missing, and its other figures are null.
    """
    thresholds = VideoThresholds(max_missing, max_frozen, min_brightness, max_overexposed, min_sharpness)
    return _video_quality(check_column("frames", frames), _optional(mask), thresholds)


def signal_quality(
    values: Expression,
    mask: Expression | None = None,
    *,
    max_missing: float = SignalThresholds.max_missing,
    max_nan: float = SignalThresholds.max_nan,
    max_jump: float = SignalThresholds.max_jump,
    min_motion: float = SignalThresholds.min_motion,
) -> Expression:
    """Checks each clip of a numeric signal. The defaults of the last two thresholds suit radians and metres.

    Args:
        values: A column of tensors or lists with time as the first axis: `(n,)`, `(n, D)` or `(n, offsets, D)`.
        mask: A column that is true for each real entry, `(n,)` or `(n, offsets)`.
        max_missing: `"gaps"` is reported where a larger share of the entries is missing.
        max_nan: `"nan"`, where a larger share of the real values is NaN or infinite.
        max_jump: `"jumps"`, where a dimension changes by more in one tick.
        min_motion: `"idle"`, where no dimension moves this far in the whole clip.

    Returns:
        A struct of the figures `missing`, `nan`, `jump` and `motion`, and `problems`, a list of names. A null or
        empty clip is all missing, and its other figures are null.
    """
    thresholds = SignalThresholds(max_missing, max_nan, max_jump, min_motion)
    return checked_signal(check_column("values", values), _optional(mask), None, thresholds)


def _optional(mask: Expression | None) -> Expression | None:
    return None if mask is None else check_column("mask", mask)


def quality_type(result: type[VideoQuality | SignalQuality]) -> pa.DataType:
    figures = {field.name: pa.float64() for field in fields(result)}
    return pa.struct(figures | {"problems": pa.large_list(pa.large_string())})


def _arrays(series: Series | None, rows: int) -> list[np.ndarray | None]:
    if series is None:
        return [None] * rows
    if is_tensor(series.datatype()):
        return array_views(series)
    try:
        arrays = [None if row is None else np.array(row, np.float64) for row in series.to_pylist()]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Column {series.name()!r} must hold tensors or rectangular lists of numbers, not {series.datatype()}."
        ) from error
    # Daft gives a literal as a column of one row.
    return arrays if len(arrays) == rows else arrays * rows


@daft.func.batch(return_dtype=DataType.from_arrow_type(quality_type(VideoQuality)))
def _video_quality(frames: Series, mask: Series | None, thresholds: VideoThresholds) -> pa.Array:
    rows = zip(frame_rows(frames), _arrays(mask, len(frames)), strict=True)
    return pa.array([asdict(check_video(*row, thresholds)) for row in rows], quality_type(VideoQuality))


@daft.func.batch(return_dtype=DataType.from_arrow_type(quality_type(SignalQuality)))
def checked_signal(
    values: Series, mask: Series | None, expected: Series | None, thresholds: SignalThresholds
) -> pa.Array:
    rows = zip(*(_arrays(column, len(values)) for column in (values, mask, expected)), strict=True)
    found = [asdict(check_signal(one, real, thresholds, due)) for one, real, due in rows]
    return pa.array(found, quality_type(SignalQuality))
