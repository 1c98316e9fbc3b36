"""Runs a decoder on the packets that chosen frames need, and gives only the frames that are known to be sound."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import av
import numpy as np
from av.video.reformatter import ColorRange

from daft_mcap.runtime import object_pool
from daft_mcap.video.bitstream import Broken, stills
from daft_mcap.video.bitstream.jpeg import jpeg_state
from daft_mcap.video.decoders import CodecParameters, VideoDecoder
from daft_mcap.video.decoders.ffmpeg import FfmpegDecoder
from daft_mcap.video.options import Framing
from daft_mcap.video.raw import known_layout, picture_of
from daft_mcap.video.scaler import Scaler
from daft_mcap.video.select import select_nearby, select_packets, select_runs
from daft_mcap.video.stills.pictures import DECODERS, Decoded, restored
from daft_mcap.video.track import Picture, Track, warn_of_damage
from daft_mcap.video.transports import carried_format, source_layout
from daft_mcap.work import count

_UNDECODABLE = "the decoder refuses a packet"


def decode(track: Track, frames: Iterable[int], framing: Framing) -> Iterator[tuple[int, Decoded]]:
    """Yields each of the exact `frames` once, lazily, in display order for each channel.

    A frame that the decoder fails on is passed over, with those that depend on it. `framing` names the decoder, and
    lets a still be decoded at a reduced size that is enough for it.
    """
    pictures = track.pictures
    chosen = np.array([frame for frame in frames if frame >= 0], np.intp)
    chosen = chosen[track.exact[chosen]]
    wanted = dict(zip(track.indexes[chosen].tolist(), chosen.tolist(), strict=True))
    if track.reread is not None:
        yield from _decode_reread(track, wanted, framing)
        return
    still_decoder, runs = _StillDecoder(track, framing), select_runs(pictures, wanted)
    for run in runs:
        if pictures[run[0]].decoder in stills.NAMES:
            try:
                yield wanted[run[0]], still_decoder.decode(run[0], is_last=run is runs[-1])
            except (av.FFmpegError, Broken) as error:
                cause = str(error) if isinstance(error, Broken) else _UNDECODABLE
                warn_of_damage(track.source, pictures[run[0]].packet, cause)
            continue
        while run:
            attempt = _ForwardDecode(track, run)
            for index, frame in attempt.frames(framing):
                yield wanted[index], _as_sent(pictures[index], frame)
            run = [] if attempt.failed is None else [index for index in run if pictures[index].entry > attempt.failed]


def _decode_reread(track: Track, wanted: Mapping[int, int], framing: Framing) -> Iterator[tuple[int, Decoded]]:
    assert track.reread is not None
    groups = [[wanted[index] for index in group] for group in select_nearby(track.pictures, wanted)]
    spans = [(int(track.times[group].min()), int(track.times[group].max()) + 1) for group in groups]
    for group, part in zip(groups, track.reread(spans), strict=True):
        by_position = dict(zip(track.positions[group].tolist(), group, strict=True))
        frames = {own: by_position[at] for own, at in enumerate(part.positions.tolist()) if at in by_position}
        yield from ((frames[own], picture) for own, picture in decode(part, frames, framing))


def _open(picture: Picture, framing: Framing, reducible: bool = False) -> VideoDecoder:
    assert picture.header is not None
    codec, size = "av1" if picture.decoder == "libdav1d" else picture.decoder, picture.header.size
    parameters = CodecParameters(codec, size, picture.extradata, framing.place(size).scaled if reducible else size)
    return (framing.decoder or FfmpegDecoder)(parameters)


def _send(decoder: VideoDecoder, picture: Picture, index: int, first: bool) -> Iterable[av.VideoFrame]:
    parts = [picture.setup, *picture.parts] if first and picture.setup else picture.parts
    count("packets")
    return decoder.decode(parts[0] if len(parts) == 1 else b"".join(parts), index, picture.entry == index)


class _ForwardDecode:
    """One seek and one forward decode. It ends at `failed`, the first reference picture that does not decode."""

    def __init__(self, track: Track, run: list[int]) -> None:
        self._track, self._wanted, self._packets = track, set(run), select_packets(track.pictures, run)
        self.failed: int | None = None
        self._inside: set[int] = set()
        self._ready: list[tuple[int, av.VideoFrame]] = []

    def frames(self, framing: Framing) -> Iterator[tuple[int, av.VideoFrame]]:
        pictures, begin, last = self._track.pictures, self._packets[0], self._packets[-1]
        first = pictures[begin]
        kind = framing.decoder, first.decoder, first.header and first.header.size, first.setup, first.extradata
        decoder = object_pool("decoders").take(kind, lambda: _open(first, framing))
        count("seeks")
        for index in self._packets:
            picture = pictures[index]
            if picture.header and picture.header.shown and picture.entry >= begin:
                self._inside.add(index)
            try:
                self._receive(_send(decoder, picture, index, index == begin))
            except av.FFmpegError:
                self._fail(index)
            # The last frames wait until the decoder is handed on, since a caller may never ask for more.
            if self.failed is not None or index == last:
                break
            # A B-frame comes out before a picture that it refers to, and is held until that one is known to be sound.
            while self._ready and (not self._inside or self._ready[0][0] < min(self._inside)):
                yield self._ready.pop(0)
        with suppress(av.FFmpegError):
            self._receive(decoder.flush())
        for index in sorted(self._inside):
            self._fail(index)
        if self.failed is None and {picture.setup for picture in pictures[begin : last + 1]} <= {b"", first.setup}:
            object_pool("decoders").give_back(kind, decoder)
        yield from ((index, frame) for index, frame in self._ready if self.failed is None or index < self.failed)

    def _receive(self, frames: Iterable[av.VideoFrame]) -> None:
        for frame in frames:
            index = -1 if frame.pts is None else frame.pts
            if index not in self._inside:
                continue
            self._inside.remove(index)
            if frame.is_corrupt:
                self._fail(index)
            elif index in self._wanted:
                self._ready.append((index, frame))

    def _fail(self, index: int) -> None:
        self._inside.discard(index)
        picture = self._track.pictures[index]
        # Pictures that need what lies before this pass, as in an open GOP, are expected to fail.
        if picture.entry >= self._packets[0] and picture.header:
            warn_of_damage(self._track.source, picture.packet, _UNDECODABLE)
            if picture.header.reference:
                self.failed = min(index, index if self.failed is None else self.failed)


def _as_sent(picture: Picture, frame: av.VideoFrame) -> Decoded:
    """Undoes what a transport did to the camera's picture, and the video does not state."""
    if picture.decoder == "theora":
        # Theora has no flag for the full range, which OpenCV gives it.
        frame.color_range = ColorRange.JPEG
    if (carried := carried_format(picture.packet.format)) is None:
        return frame
    layout, luma = known_layout(carried), frame.planes[0]
    bits = frame.format.components[0].bits
    if layout.dtype == "uint16" and (bits == 8 or not frame.format.name.startswith("gray")):
        return Scaler().scale(frame, "gray16le").to_ndarray()
    rows = np.frombuffer(luma, "u2" if bits > 8 else "u1").reshape(luma.height, -1)  # type: ignore[call-overload]
    return picture_of(rows[:, : luma.width] << -bits % 8, layout, frame.height, frame.width)


class _StillDecoder:
    """Holds a pooled decoder from one still to the next. One that fails is dropped."""

    def __init__(self, track: Track, framing: Framing) -> None:
        self._track, self._framing = track, framing
        self._decoder: VideoDecoder | None = None
        self._kind: object = None
        """Under which the decoder is pooled. None where no other picture may have it."""
        self._format, self._head = "", b""
        """Of the last picture, where that is a JPEG in plain colour. Most cameras repeat them."""

    def decode(self, index: int, is_last: bool) -> Decoded:
        picture, head = self._track.pictures[index], self._head
        data = picture.packet.data
        assert data is not None
        if not head or picture.packet.format != self._format or head != bytes(data[: len(head)]):
            if own := DECODERS.get(picture.decoder):
                return own(picture, data)
            self._take(picture, data)
        decoder, head = self._decoder, self._head
        assert decoder is not None
        self._decoder, self._head = None, b""
        count("packets")
        frames = list(decoder.decode(picture.parts[0], index, True)) or list(decoder.flush())
        if len(frames) != 1 or frames[0].is_corrupt:
            raise Broken(_UNDECODABLE)
        self._decoder, self._head = decoder, head
        if is_last:
            self._give_back()
        return frames[0] if head else restored(picture, frames[0])

    def _take(self, picture: Picture, data: memoryview) -> None:
        assert picture.header is not None
        state, head = jpeg_state(data) if picture.decoder == "mjpeg" else (picture.decoder, b"")
        is_mosaic = (layout := source_layout(picture.packet.format)) is not None and layout.is_bayer
        kind = None if state is None else (state, picture.header.size, is_mosaic, self._track.source, self._framing)
        if self._decoder is None or kind is None or kind != self._kind:
            self._give_back()
            make = partial(_open, picture, self._framing, reducible=not is_mosaic)
            self._decoder, self._kind = make() if kind is None else object_pool("decoders").take(kind, make), kind
        self._format, self._head = picture.packet.format, b"" if is_mosaic or kind is None else head

    def _give_back(self) -> None:
        if self._decoder is not None and self._kind is not None:
            object_pool("decoders").give_back(self._kind, self._decoder)
        self._decoder, self._head = None, b""
