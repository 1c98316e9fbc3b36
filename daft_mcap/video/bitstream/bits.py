"""Reads the bit fields of codec headers."""

from __future__ import annotations


class Broken(Exception):
    """A packet that is not what its codec allows."""


class Bits:
    __slots__ = ("_left", "_value")

    def __init__(self, data: bytes) -> None:
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def u(self, count: int) -> int:
        left = self._left = self._left - count
        if left < 0:
            raise Broken("a header is cut short")
        return self._value >> left & (1 << count) - 1

    def ue(self, at_most: int = 1 << 32) -> int:
        """An Exp-Golomb number (H.264 section 9.1)."""
        rest = self._value & (1 << self._left) - 1
        left = self._left = 2 * rest.bit_length() - self._left - 1
        if left < 0 or (value := (rest >> left) - 1) > at_most:
            raise Broken("a header holds an impossible number")
        return value

    def se(self) -> int:
        code = self.ue()
        return (code + 1) // 2 if code & 1 else -(code // 2)


def unwrap(value: int, near: int, wrap: int) -> int:
    """The number that is `value` modulo `wrap` and closest to `near`, with ties upward."""
    step = (value - near) % wrap
    return near + (step if 2 * step <= wrap else step - wrap)
