"""An epoch's order, as a line of positions with a sample at each."""

from __future__ import annotations

import hashlib

import numpy as np

from daft_mcap.torch.sharding.blocks import Blocks

_FEISTEL_ROUNDS = 8
_AT_ONCE = 1 << 16
_BLOCKS_PER_MARK = 256
_MASK = (1 << 64) - 1


def shuffled(count: int, *key: int | str) -> np.ndarray:
    """A permutation that depends on `key` alone. NumPy's generators may change theirs between releases."""
    noise = _noise(count, key)
    if count <= _AT_ONCE:
        return np.argsort(noise, kind="stable")
    # Sorted in parts, by the highest bits, it takes half the memory.
    order, highest, done = np.empty(count, np.uint32), noise.view(np.uint8)[7::8] >> 3, 0
    for bits in range(32):
        own = np.flatnonzero(highest == bits)
        order[done : done + len(own)] = own[np.argsort(noise[own], kind="stable")]
        done += len(own)
    return order


def _noise(count: int, key: object) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(repr(key).encode()).digest(8 * count), "<u8")


class BlockOrder:
    """Blocks end to end: shuffled by `key`, or without one as they are. It keeps 4 bytes for each."""

    def __init__(self, blocks: Blocks, key: tuple[int, ...] | None) -> None:
        self._blocks, self._numbers = blocks, None if key is None else shuffled(len(blocks), "blocks", *key)
        totals = [np.zeros(1, np.int64)]
        for at in range(0, len(blocks), _AT_ONCE):
            firsts, stops = self._spans(at, at + _AT_ONCE)
            totals.append(np.add.reduceat(stops - firsts, np.arange(0, len(firsts), _BLOCKS_PER_MARK)))
        self._marks = np.cumsum(np.concatenate(totals))

    def block(self, position: int) -> tuple[int, int]:
        """The sample at a position, and how many consecutive ones of its block begin with it."""
        firsts, positions = self._around(position, position + 1)
        begin, end = positions.tolist()
        return int(firsts[0]) + position - begin, end - position

    def nearest_bound(self, position: int) -> int:
        """The closest position at which a block begins, or the end."""
        bounds: list[int] = self._around(position, position + 1)[1].tolist()
        return min(bounds, key=lambda bound: abs(bound - position))

    def runs(self, start: int, stop: int) -> np.ndarray:
        """The first sample and the end of each block between two positions, or of the part of it that is."""
        firsts, positions = self._around(start, stop)
        within = positions.clip(start, stop)
        runs: np.ndarray = np.stack([within[:-1], within[1:]], 1) + (firsts - positions[:-1])[:, None]
        return runs

    def _around(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the blocks that reach between two positions: the first samples, and the positions with the last's end."""
        mark, next_mark = int(self._marks.searchsorted(start, "right")) - 1, int(self._marks.searchsorted(stop))
        firsts, stops = self._spans(mark * _BLOCKS_PER_MARK, next_mark * _BLOCKS_PER_MARK)
        positions = np.concatenate([self._marks[mark : mark + 1], stops - firsts]).cumsum()
        first, last = positions.searchsorted(start, "right") - 1, positions.searchsorted(stop)
        return firsts[first:last], positions[first : last + 1]

    def _spans(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        if self._numbers is None:
            return self._blocks.spans(np.arange(first, min(stop, len(self._blocks))))
        return self._blocks.spans(self._numbers[first:stop].astype(np.int64))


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
