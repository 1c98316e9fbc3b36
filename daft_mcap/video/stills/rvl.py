"""RVL, the run-length code for depth (Wilson, "Fast Lossless Depth Image Compression", 2017)."""

from __future__ import annotations

import numpy as np

from daft_mcap.video.bitstream import Broken

_SIZE_BYTES = 8
_MOST_NIBBLES = 11


def rvl_size(data: memoryview) -> tuple[int, int]:
    """`compressedDepth` puts the width and the height before the code."""
    width, height = int.from_bytes(data[:4], "little"), int.from_bytes(data[4:_SIZE_BYTES], "little")
    if len(data) <= _SIZE_BYTES or not height or not width:
        raise Broken("the picture has no size")
    return height, width


def rvl_values(data: memoryview) -> np.ndarray:
    """The code repeats: a count of zeros, a count of other values, and each one's difference from the one before."""
    height, width = rvl_size(data)
    numbers = _numbers(np.frombuffer(data, "<u4", (len(data) - _SIZE_BYTES) // 4, _SIZE_BYTES))
    listed, starts, at, left = numbers.data, [], 0, height * width
    while left > 0 and at + 1 < len(numbers):
        starts.append(at)
        left -= listed[at] + listed[at + 1]
        at += 2 + listed[at + 1]
    if left or at > len(numbers):
        raise Broken("its runs do not fill the picture")
    is_count = np.zeros(at, bool)
    is_count[starts] = is_count[np.add(starts, 1)] = True
    counts, zigzag = numbers[:at][is_count], numbers[:at][~is_count]
    values = np.zeros(height * width, np.uint16)
    values[np.repeat(np.tile([False, True], len(starts)), counts)] = np.cumsum(zigzag >> 1 ^ -(zigzag & 1))
    return values.reshape(height, width)


def _numbers(words: np.ndarray) -> np.ndarray:
    """A word holds nibbles from its top. Each has three bits of a number, lowest first, and one for "more follow"."""
    pairs = words.astype(">u4").view(np.uint8)
    nibbles = np.stack([pairs >> 4, pairs & 15], -1).ravel()
    lasts = np.flatnonzero(nibbles < 8)
    lengths = np.diff(lasts, prepend=-1)
    if lengths.max(initial=0) > _MOST_NIBBLES:
        raise Broken("a number in it is too long")
    numbers = nibbles[lasts].astype(np.int64)
    for back in range(1, lengths.max(initial=0)):
        longer = np.flatnonzero(lengths > back)
        numbers[longer] = numbers[longer] << 3 | nibbles[lasts[longer] - back] & 7
    return numbers
