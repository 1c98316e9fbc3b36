"""Codec headers: what a packet is, and whether it follows from the one before. No pixels."""

from __future__ import annotations

from functools import lru_cache

from daft_mcap.video.bitstream import stills
from daft_mcap.video.bitstream.av1 import Av1
from daft_mcap.video.bitstream.bits import Broken
from daft_mcap.video.bitstream.h264 import H264
from daft_mcap.video.bitstream.h265 import H265
from daft_mcap.video.bitstream.nal import is_one_unit
from daft_mcap.video.bitstream.parser import Header, Key, NeedsSetup, Parser
from daft_mcap.video.bitstream.theora import Theora
from daft_mcap.video.bitstream.vp8 import Vp8
from daft_mcap.video.bitstream.vp9 import Vp9

__all__ = ["CODEC_NAMES", "PARSERS", "Broken", "Header", "Key", "NeedsSetup", "Parser", "recognise"]

PARSERS: tuple[type[Parser], ...] = (H264, H265, Vp8, Vp9, Theora, Av1)
CODEC_NAMES = stills.NAMES | {parser.decoder: parser.name for parser in PARSERS}
_UNIT_HEAD = 7
"""A start code, a NAL unit's header, and the byte that tells a picture's first slice."""


def recognise(data: bytes) -> tuple[type[Parser], Key] | None:
    """The codec of a keyframe or of parameter sets. The bytes decide, whatever the message calls its format."""
    return _recognise_head(data[:_UNIT_HEAD]) if is_one_unit(data) else _recognise(data)


def _recognise(data: bytes) -> tuple[type[Parser], Key] | None:
    for parser in PARSERS:
        if (key := parser.recognise(data)) is not None:
            return parser, key
    return None


_recognise_head = lru_cache(maxsize=4096)(_recognise)
