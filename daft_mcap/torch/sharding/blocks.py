"""Where blocks begin and end. A fleet has millions, so most kinds work that out from a block's number."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from daft_mcap.timeline.ticks import indexes_in_runs

_EPISODES_AT_ONCE = 1024


class Blocks(Protocol):
    """Numbered in the order of their samples. None is empty."""

    def __len__(self) -> int: ...

    def spans(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first sample of each, and its end."""


class EvenBlocks:
    """Each episode, split every `size` samples. `episodes` has each one's first sample, and then the total."""

    def __init__(self, episodes: np.ndarray, size: int) -> None:
        self._episodes, self._size = episodes, size
        self._before = np.r_[0, np.cumsum(-(-np.diff(episodes) // size))]

    def __len__(self) -> int:
        return int(self._before[-1])

    def spans(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self._before.searchsorted(numbers, "right") - 1
        firsts = self._episodes[own] + (numbers - self._before[own]) * self._size
        return firsts, np.minimum(firsts + self._size, self._episodes[own + 1])

    def holding(self, samples: np.ndarray) -> np.ndarray:
        own = self._episodes.searchsorted(samples, "right") - 1
        numbers: np.ndarray = self._before[own] + (samples - self._episodes[own]) // self._size
        return numbers


class ClippedBlocks:
    """What lies in some runs of samples. `bounds` has where each run begins and ends, in turn."""

    def __init__(self, blocks: EvenBlocks, bounds: np.ndarray) -> None:
        self._blocks, self._starts, self._stops = blocks, bounds[::2], bounds[1::2]
        self._firsts = blocks.holding(self._starts)
        self._before = np.r_[0, np.cumsum(blocks.holding(self._stops - 1) + 1 - self._firsts)]

    def __len__(self) -> int:
        return int(self._before[-1])

    def spans(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self._before.searchsorted(numbers, "right") - 1
        firsts, stops = self._blocks.spans(self._firsts[own] + numbers - self._before[own])
        return np.maximum(firsts, self._starts[own]), np.minimum(stops, self._stops[own])


class KeyframeBlocks:
    """Even blocks, with their bounds `moved_to_keyframes`."""

    def __init__(self, episodes: np.ndarray, size: int, keyframes: np.ndarray, reach: int) -> None:
        bounds, done = np.zeros(len(EvenBlocks(episodes, size)) + 1, np.min_scalar_type(episodes[-1])), 0
        for at in range(0, len(episodes) - 1, _EPISODES_AT_ONCE):
            some = episodes[at : at + _EPISODES_AT_ONCE + 1]
            own = keyframes[slice(*keyframes.searchsorted(some[[0, -1]]))]
            moved = moved_to_keyframes(block_bounds(some, size), some, own, reach)
            bounds[done : done + len(moved)] = moved
            done += len(moved) - 1
        self._bounds = bounds[: done + 1]

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def spans(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._bounds[numbers].astype(np.int64), self._bounds[numbers + 1].astype(np.int64)


def block_bounds(episodes: np.ndarray, size: int) -> np.ndarray:
    """Splits each episode every `size` samples. Bounds are each part's first sample, and then the total."""
    counts = -(-np.diff(episodes) // size)
    return np.r_[np.repeat(episodes[:-1], counts) + indexes_in_runs(counts) * size, episodes[-1]]


def moved_to_keyframes(bounds: np.ndarray, episodes: np.ndarray, keyframes: np.ndarray, reach: int) -> np.ndarray:
    """Moves each bound back to the latest of `keyframes`, which are sample numbers, in its episode and in reach."""
    latest = np.r_[-1, keyframes][np.searchsorted(keyframes, bounds, "right")]
    begins = episodes[np.searchsorted(episodes, bounds, "right") - 1]
    return np.unique(np.where(latest >= np.maximum(begins, bounds - reach), latest, bounds))
