"""Checks the samples of an MP4 with their codec's parser. The index says where decoding begins and what is shown when.

A verdict depends only on the samples that decoding needs, so nothing more is fetched for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from daft_mcap.video.bitstream import PARSERS, Broken, Header, Key, NeedsSetup, Parser
from daft_mcap.video.track import Fault, Picture

_PARSERS = {parser.decoder: parser for parser in PARSERS}
_LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}
"""The byte of `avcC` and `hvcC` whose low bits give the size of a NAL unit's length, less one."""
_AV1C_BYTES = 4


def check_samples(pictures: Sequence[Picture], after_gaps: Sequence[bool]) -> None:
    """Sets the `fault` of each picture that has one, and completes the headers. Those not fetched have none.

    `after_gaps` says which samples come late. In a codec without a counter, only that shows a lost one.
    """
    parser, sound_from, detail = None, 0, ""
    for index, (picture, after_gap) in enumerate(zip(pictures, after_gaps, strict=True)):
        if (stated := picture.header) is None:
            continue
        before = pictures[index - 1] if index else None
        if before is None or before.header is None or before.extradata != picture.extradata:
            parser = _parser_for(picture)
        try:
            header = picture.header = _header(parser, picture, stated) if parser else stated
        except Broken as error:
            picture.header, sound_from, detail = None, index + 1, str(error)
        else:
            lost = not header.follows if parser and parser.has_counter else after_gap
            if lost and header.key != Key.CLOSED:
                picture.after_loss, sound_from, detail = True, index, "a packet is lost or repeated"
        if picture.entry < sound_from:
            picture.entry, picture.fault, picture.detail = -1, picture.fault or Fault.DAMAGE, detail


def has_long_lengths(decoder: str, extradata: bytes) -> bool:
    """False where NAL units have lengths of under four bytes."""
    at = _LENGTH_SIZE_AT.get(decoder)
    return at is None or sum(extradata[at : at + 1]) & 3 == 3


def _parser_for(picture: Picture) -> Parser | None:
    if picture.decoder not in _PARSERS or not has_long_lengths(picture.decoder, picture.extradata):
        return None
    parser = _PARSERS[picture.decoder]()
    # The parameter sets may all be in the samples.
    with suppress(Broken):
        parser.learn(picture.extradata[_AV1C_BYTES:] if picture.decoder == "libdav1d" else picture.extradata)
    return parser


def _header(parser: Parser, picture: Picture, stated: Header) -> Header:
    try:
        headers = [header for header, _ in parser.parse(bytes(picture.parts[0])) if header]
    except NeedsSetup:
        raise Broken("its parameter sets are missing") from None
    if len(headers) != 1:
        raise Broken("a sample does not hold one picture")
    if stated.key and headers[0].key in (Key.NO, Key.GRADUAL):
        raise Broken("the index calls a sample a keyframe that is none")
    # The index's size is the one that was checked against the limits.
    headers[0].size, headers[0].shown = stated.size, True
    return headers[0]
