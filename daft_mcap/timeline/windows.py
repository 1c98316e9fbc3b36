"""Which windows there are."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from daft_mcap.timeline.ticks import indexes_in_runs
from daft_mcap.timeline.units import duration_ns, time_ns


@dataclass(frozen=True)
class WindowSpec:
    """How a recording is cut into windows.

    Args:
        length_s: The length of a window.
        stride_s: From one window's start to the next. The length by default; less makes windows overlap.
        anchor: A time at which a window starts: `"epoch"`, `"start"` (the episode's first message), nanoseconds or an
            aware datetime.
        drop_partial: Leaves out windows that reach outside the recording's first and last message, the episode or
            `time_range`.
    """

    length_s: float
    stride_s: float | None = None
    anchor: str | int | datetime = "epoch"
    drop_partial: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.anchor, str) and self.anchor not in ("epoch", "start"):
            raise ValueError(f'anchor must be "epoch", "start" or a time, not {self.anchor!r}.')
        if not isinstance(self.drop_partial, bool | np.bool_):
            raise TypeError(f"drop_partial must be True or False, not {self.drop_partial!r}.")
        Grid.of(self, 0)


@dataclass(frozen=True)
class Grid:
    """Windows of `length` that start at `origin` and every `stride` before and after it."""

    length: int
    stride: int
    origin: int

    @staticmethod
    def of(spec: WindowSpec, first_message_ns: int) -> Grid:
        length = duration_ns("length_s", spec.length_s)
        stride = length if spec.stride_s is None else duration_ns("stride_s", spec.stride_s)
        if isinstance(spec.anchor, str):
            return Grid(length, stride, first_message_ns % stride if spec.anchor == "start" else 0)
        return Grid(length, stride, time_ns("anchor", spec.anchor) % stride)

    def starts_in(self, start_ns: int, end_ns: int) -> range:
        return range(start_ns + (self.origin - start_ns) % self.stride, end_ns, self.stride)

    def holding(self, times: np.ndarray, among: range) -> np.ndarray:
        """The starts, among some, of the windows that hold one of the ascending `times`. Silence costs nothing."""
        if not among or not len(times):
            return np.empty(0, np.int64)
        since = times - among[0]
        first = np.maximum((since - self.length) // self.stride + 1, 0)
        stop = np.minimum(since // self.stride + 1, len(among))
        first[1:] = np.maximum(first[1:], stop[:-1])
        first, counts = first[stop > first], (stop - first)[stop > first]
        return among[0] + (np.repeat(first, counts) + indexes_in_runs(counts)) * self.stride
