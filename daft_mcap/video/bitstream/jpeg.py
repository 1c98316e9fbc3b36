"""What a JPEG's header leaves behind in a decoder (ITU-T T.81, annex B)."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache

from daft_mcap.video.bitstream.bits import Broken

_DHT, _SOS, _DQT, _DRI, _EOI = 0xC4, 0xDA, 0xDB, 0xDD, 0xD9
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_USUAL_HEAD_BYTES = 2048
_WITHOUT_LENGTH = {0, 1, 0xFF, *range(0xD0, _EOI)}


def jpeg_state(data: memoryview) -> tuple[Hashable | None, bytes]:
    """Which of a decoder's tables and settings a picture sets, and the bytes of the header that say so.

    A decoder keeps those for the next picture. One that sets the same ones overwrites them all, and so comes out as
    from a new decoder. None where the header does not tell, since the picture has several scans.
    """
    head = bytes(data[:_USUAL_HEAD_BYTES])
    # The first such bytes may lie inside another segment.
    with suppress(Broken):
        return _remembered_state(head[: head.find(b"\xff\xda") + 5])
    return _state(data)


def _state(data: bytes | memoryview) -> tuple[Hashable | None, bytes]:
    at, segments = 2, []
    try:
        while (marker := data[at + 1] if data[at] == 0xFF else 0) != _SOS:
            if marker == _EOI:
                raise IndexError
            if marker in _WITHOUT_LENGTH:
                at += 1
                continue
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            segments.append((marker, bytes(data[at + 4 : end])))
            at = end
        scanned = data[at + 4]
    except IndexError:
        raise Broken("the picture is cut short") from None

    sets: set[tuple[int, int | bytes]] = set()
    kind, components = 0, b""
    for marker, body in segments:
        if marker in (_DQT, _DHT):
            sets.update((marker, table) for table in _tables(marker, body))
        elif marker in (*_SEQUENTIAL, _PROGRESSIVE):
            kind, components = marker, body[6:]
            sets.add((marker, body))
        elif marker != _DRI:
            # Some makers' comments and application segments change how FFmpeg decodes all later pictures.
            sets.add((marker, body[:4]))
    # FFmpeg would take a table of zeros, and give a grey picture.
    if any((_DQT, table) not in sets for table in components[2::3][:scanned]):
        raise Broken("it lacks its quantisation tables")
    has_one_scan = kind in _SEQUENTIAL and 3 * scanned == len(components)
    return frozenset(sets) if has_one_scan else None, bytes(data[: at + 5])


_remembered_state = lru_cache(maxsize=64)(_state)


def _tables(marker: int, body: bytes) -> list[int]:
    tables, at = [], 0
    while at < len(body):
        tables.append(body[at] & 15 if marker == _DQT else body[at])
        at += 1 + (64 << (body[at] > 15) if marker == _DQT else 16 + sum(body[at + 1 : at + 17]))
    return tables
