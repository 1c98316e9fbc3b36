"""The quality checks of a camera's clips."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Literal

import daft
import numpy as np
import pyarrow as pa
from daft import DataType, Expression, Series

from daft_mcap.annotate.quality.columns import missing_share, quality_type, row_arrays
from daft_mcap.annotate.quality.enlargement import source_length, source_pixels
from daft_mcap.argument_checks import check_number
from daft_mcap.dataframe.frame_data import FrameData, check_column, frame_rows, rgb_frames, spread

_SAMPLED_LINES = 32
_SHARPNESS_FRAMES = 8
SHARPNESS_SIZE = 224
CODEC_NOISE = 3  # levels by which a lossy codec may change a picture that it is given twice
EDGE = 16  # levels; a fainter edge cannot be told from noise
_CLIPPED = 250

VideoProblem = Literal["missing_frames", "frozen", "dark", "overexposed", "blurred"]


@dataclass(frozen=True)
class VideoThresholds:
    max_missing: float = 0.1
    max_frozen: float = 0.5
    min_brightness: float = 0.08
    max_overexposed: float = 0.4
    min_sharpness: float = 0.4

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, check_number(field.name, getattr(self, field.name), 0, 1))


@dataclass(frozen=True)
class VideoQuality:
    missing: float
    frozen: float | None
    brightness: float | None
    overexposed: float | None
    sharpness: float | None
    problems: list[VideoProblem]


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
    """Checks each clip of a camera. Every metric and threshold is from 0 to 1.

    Args:
        frames: A column of uint8 clips, `(n, height, width, 3)`, or of images or mp4 bytes.
        mask: A column that is true for each real frame. Other frames count as missing, and towards nothing else.
        max_missing: `"missing_frames"` is reported where a larger share of the frames is missing.
        max_frozen: `"frozen"`, where a larger share repeats the frame before it.
        min_brightness: `"dark"`, where the mean level is lower.
        max_overexposed: `"overexposed"`, where a larger share of the pixels is white.
        min_sharpness: `"blurred"`, where edges are softer.

    Returns:
        A struct of the metrics `missing`, `frozen`, `brightness`, `overexposed` and `sharpness`, and `problems`, a
        list of names. A null or empty clip is all missing, and its other metrics are null.
    """
    thresholds = VideoThresholds(max_missing, max_frozen, min_brightness, max_overexposed, min_sharpness)
    mask = None if mask is None else check_column("mask", mask)
    return _video_quality(check_column("frames", frames), mask, thresholds)


@daft.func.batch(return_dtype=DataType.from_arrow_type(quality_type(VideoQuality)))
def _video_quality(frames: Series, mask: Series | None, thresholds: VideoThresholds) -> pa.Array:
    rows = zip(frame_rows(frames), row_arrays(mask, len(frames)), strict=True)
    return pa.array([asdict(check_video(*row, thresholds)) for row in rows], quality_type(VideoQuality))


def check_video(
    clip: FrameData | None,
    mask: np.ndarray | None,
    thresholds: VideoThresholds,
    expected: np.ndarray | None = None,
    enlarged: tuple[float, float] | None = None,
) -> VideoQuality:
    """Metrics over the frames whose `mask` is true; without a mask, over all.

    Only an `expected` frame can be missing. `enlarged` is how many times `resize` multiplied the height and the width,
    where the caller knows.
    """
    frames = np.empty((0, 0, 0, 3), np.uint8) if clip is None else rgb_frames(clip)
    if frames.size and mask is not None and mask.size != len(frames):
        raise ValueError(f"The mask has shape {mask.shape}, but the clip has {len(frames)} frames.")
    real = np.arange(len(frames)) if mask is None else np.flatnonzero(mask)
    if not frames.size or not real.size:
        return VideoQuality(1.0, None, None, None, None, ["missing_frames"] if thresholds.max_missing < 1 else [])

    frames = _without_bars(frames, real)
    lines = frames[real, :: max(1, frames.shape[1] // _SAMPLED_LINES)]
    missing = round(missing_share(np.bincount(real, minlength=len(frames)) > 0, expected), 4)
    frozen = round(_repeats(lines) / len(real), 4)
    brightness = round(int(lines.sum(axis=(2, 3), dtype=np.uint32).sum()) / lines.size / 255, 4)
    overexposed = round(_white_pixels(lines) / (lines.size // 3), 4)
    sharpness = _sharpness(frames, real[spread(len(real), _SHARPNESS_FRAMES)], enlarged)
    found: dict[VideoProblem, bool] = {
        "missing_frames": missing > thresholds.max_missing,
        "frozen": frozen > thresholds.max_frozen,
        "dark": brightness < thresholds.min_brightness,
        "overexposed": overexposed > thresholds.max_overexposed,
        "blurred": sharpness is not None and sharpness < thresholds.min_sharpness,
    }
    return VideoQuality(missing, frozen, brightness, overexposed, sharpness, [name for name in found if found[name]])


def _without_bars(frames: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Crops the black bars of `fit="pad"`, which would count as darkness and as sharp edges."""
    if frames[real[0], 0, 0].any():
        return frames
    lit = frames[real[spread(len(real), _SHARPNESS_FRAMES)]].max(axis=0)
    top, left = int(lit.any(axis=(1, 2)).argmax()), int(lit.any(axis=0).any(axis=1).argmax())
    bottom, right = int(lit[::-1].any(axis=(1, 2)).argmax()), int(lit.any(axis=0)[::-1].any(axis=1).argmax())
    height, width = frames.shape[1:3]
    # Bars are centred and lie on one axis. Anything else is a dark scene.
    if left == right == 0 and abs(top - bottom) <= 1:
        return frames[:, top : height - bottom]
    if top == bottom == 0 and abs(left - right) <= 1:
        return frames[:, :, left : width - right]
    return frames


def pixel_changes(frames: np.ndarray) -> np.ndarray:
    """By how many levels each pixel differs from that of the frame before."""
    return np.asarray(np.maximum(frames[1:], frames[:-1]) - np.minimum(frames[1:], frames[:-1]))


def _white_pixels(lines: np.ndarray) -> int:
    # NumPy is several times as fast on neighbouring bytes as on every third.
    clipped = lines.ravel() >= _CLIPPED
    return int(np.count_nonzero((clipped[:-2] & clipped[1:-1] & clipped[2:])[::3])) if clipped.any() else 0


def _repeats(lines: np.ndarray) -> int:
    """A few of the lines mostly show that no frame repeats."""

    def unchanged(some: np.ndarray) -> int:
        return int(np.count_nonzero(pixel_changes(some).max(axis=(1, 2, 3)) <= CODEC_NOISE))

    return unchanged(lines[:, ::8]) and unchanged(lines)


def _sharpness(frames: np.ndarray, chosen: np.ndarray, enlarged: tuple[float, float] | None) -> float | None:
    """The median over frames of how abrupt their strongest edges are, in the softer of the two directions."""
    step = max(1, min(frames.shape[1:3]) // SHARPNESS_SIZE)
    # Only the search for an enlargement needs all three colours.
    colours = frames if enlarged is None else frames[..., 1:2]
    views = colours.swapaxes(1, 2)[:, ::step], colours[:, ::step]
    sampled = [view[chosen, :: max(1, view.shape[1] // _SAMPLED_LINES)] for view in views]
    if enlarged is None:
        down, across = (lines.shape[2] / source_length(lines) for lines in sampled)
        # A direction with few edges, or one that was cropped, does not show its factor.
        enlarged = down if down > 1 else across, across if across > 1 else down
    directions = []
    for lines, factor in zip(sampled, enlarged, strict=True):
        green, length = lines[..., lines.shape[3] // 2], lines.shape[2]
        # Edges are measured in the camera's own pixels, since enlarging cannot be held against it.
        kept = source_pixels(max(round(length / factor), 1), length)
        directions.append(_abruptness(green[..., kept] if factor > step else green[..., ::step]))
    per_frame = np.fmin(*directions)
    measured = per_frame[~np.isnan(per_frame)]
    return round(float(np.median(measured)), 4) if measured.size else None


def sharpness_of(frames: Sequence[np.ndarray]) -> np.ndarray:
    """The sharpness of each of some grey frames, of one size, that were not enlarged. NaN where one has no edge."""
    step = max(1, min(frames[0].shape) // SHARPNESS_SIZE)
    down, across = (max(1, side // _SAMPLED_LINES) for side in frames[0].shape)
    rows = np.stack([frame[::down, ::step] for frame in frames])
    columns = np.stack([frame[::step, ::across] for frame in frames]).swapaxes(1, 2)
    return np.asarray(np.fmin(_abruptness(rows), _abruptness(columns)))


def _abruptness(lines: np.ndarray) -> np.ndarray:
    """For each frame, the largest change over 2 pixels of a line as a share of the largest over 16. NaN with no edge.

    It is 1 for a step and about 0.8/sigma after a blur. A ratio of the largest changes depends neither on contrast
    nor on how much of the picture is plain.
    """
    levels = lines.astype(np.int16)
    near, far = (np.abs(levels[..., lag:] - levels[..., :-lag]).max(axis=(1, 2), initial=0) for lag in (2, 16))
    return np.where(far >= EDGE, np.minimum(1, near / np.maximum(far, 1)), np.nan)
