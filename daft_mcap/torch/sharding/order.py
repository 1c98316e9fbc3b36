"""An epoch's order, as a line of positions with a sample at each."""

from __future__ import annotations

import hashlib

import numpy as np

from daft_mcap.timeline.ticks import indexes_in_runs

_FEISTEL_ROUNDS = 8
_MASK = (1 << 64) - 1


def shuffled(count: int, *key: int | str) -> np.ndarray:
    """A permutation that depends on `key` alone. NumPy's generators may change theirs between releases."""
    return np.argsort(_noise(count, key), kind="stable")


def _noise(count: int, key: object) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(repr(key).encode()).digest(8 * count), "<u8")


def block_bounds(episodes: np.ndarray, size: int) -> np.ndarray:
    """Splits each episode every `size` samples. Bounds are each part's first sample, and then the total."""
    counts = -(-np.diff(episodes) // size)
    return np.r_[np.repeat(episodes[:-1], counts) + indexes_in_runs(counts) * size, episodes[-1]]


def moved_to_keyframes(bounds: np.ndarray, episodes: np.ndarray, keyframes: np.ndarray, reach: int) -> np.ndarray:
    """Moves each bound back to the latest of `keyframes`, which are sample numbers, in its episode and in reach."""
    latest = np.r_[-1, keyframes][np.searchsorted(keyframes, bounds, "right")]
    begins = episodes[np.searchsorted(episodes, bounds, "right") - 1]
    return np.unique(np.where(latest >= np.maximum(begins, bounds - reach), latest, bounds))


class BlockOrder:
    """Blocks end to end: shuffled by `key`, or without one as they are."""

    def __init__(self, firsts: np.ndarray, sizes: np.ndarray, key: tuple[int, ...] | None) -> None:
        blocks = slice(None) if key is None else shuffled(len(firsts), "blocks", *key)
        self._firsts, self._positions = firsts[blocks], np.r_[0, np.cumsum(sizes[blocks])]

    @staticmethod
    def of(bounds: np.ndarray, key: tuple[int, ...] | None) -> BlockOrder:
        return BlockOrder(bounds[:-1], np.diff(bounds), key)

    def block(self, position: int) -> tuple[int, int]:
        """The sample at a position, and how many consecutive ones of its block begin with it."""
        index = int(np.searchsorted(self._positions, position, "right")) - 1
        begin, end = self._positions[index : index + 2].tolist()
        return int(self._firsts[index]) + position - begin, end - position

    def nearest_bound(self, position: int) -> int:
        """The closest position at which a block begins, or the end."""
        index = int(np.searchsorted(self._positions, position, "right")) - 1
        return min(self._positions[index : index + 2].tolist(), key=lambda bound: abs(bound - position))


class SampleOrder:
    """A permutation of single samples that takes no memory: a Feistel network, applied until it lands in range."""

    def __init__(self, count: int, key: tuple[int, ...]) -> None:
        self._count, self._half = count, max((count.bit_length() + 1) // 2, 3)
        self._keys = _noise(_FEISTEL_ROUNDS, ("samples", *key)).tolist()

    def block(self, position: int) -> tuple[int, int]:
        while True:
            left, right = divmod(position, 1 << self._half)
            for key in self._keys:
                left, right = right, left ^ (_mixed(right ^ key) >> (64 - self._half))
            if (position := left << self._half | right) < self._count:
                return position, 1

    def nearest_bound(self, position: int) -> int:
        return position


Order = BlockOrder | SampleOrder


def _mixed(value: int) -> int:
    """The finaliser of SplitMix64."""
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & _MASK
    return value ^ value >> 31
