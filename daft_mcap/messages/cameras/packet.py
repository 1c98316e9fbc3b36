"""What every kind of camera message comes down to."""

from __future__ import annotations

from dataclasses import dataclass

THEORA_MARK = b"\xfftheora\xff"
"""A Theora packet has no signature, so its `data` begins with this and its number in the Ogg stream, in 8 bytes."""


@dataclass(slots=True)
class Packet:
    """A camera message out of its envelope. `data` is None where the envelope is broken."""

    log_time: int
    data: memoryview | None = None
    publish_time: int = 0
    stamp: int | None = None
    sequence: int = 0
    position: int = 0
    format: str = ""
    """As the message names it. It matters only for what bytes cannot say: raw layouts, Bayer patterns and depth."""
    raw: tuple[int, int, int, bool] | None = None
    """The height, width, row length and big-endianness of an uncompressed picture."""
    pts: int | None = None
    """Where the message has one. Some writers count their frames in it."""
    unsigned: str | None = None
    """The decoder that the format names, of a still picture whose bytes have no signature."""
