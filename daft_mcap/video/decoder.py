"""Decodes chosen frames of a track, and no more than they need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import av
import numpy as np
from av.video.reformatter import ColorRange

from daft_mcap.runtime.object_pool import ObjectPool
from daft_mcap.video.bitstream import Broken, stills
from daft_mcap.video.options import Framing
from daft_mcap.video.raw import known_layout, picture_of
from daft_mcap.video.still_pictures import DECODERS, Decoded, restored
from daft_mcap.video.track import Picture, Track, warn_of_damage
from daft_mcap.video.transports import carried_format, source_layout
from daft_mcap.work import count

__all__ = ["Decoded", "decode"]

_OPTIONS = {
    # H.264 marks concealed pictures by itself, and must tolerate missing references to begin at a recovery point.
    # Being strict makes it wait for reordered pictures, where it would otherwise drop the first of them.
    "h264": {"strict": "strict"},
    "png": {"err_detect": "crccheck+explode"},
    "libdav1d": {"max_frame_delay": "1"},
}
_spares = ObjectPool[av.VideoCodecContext]()
_UNDECODABLE = "the decoder refuses a packet"


def _open(picture: Picture, **options: str) -> av.VideoCodecContext:
    assert picture.header is not None
    context = av.CodecContext.create(picture.decoder, "r")
    assert isinstance(context, av.VideoCodecContext)
    context.thread_count = 1
    # The size that was checked against the limits also binds the decoder, whatever else the packets say.
    height, width = picture.header.size
    most = min((height + 256) * (width + 256), (1 << 31) - 1)
    context.options = {"max_pixels": str(most), **_OPTIONS.get(picture.decoder, {"err_detect": "explode"}), **options}
    if picture.extradata:
        context.extradata = picture.extradata
    return context


def _packet(picture: Picture, place: int, first: bool) -> av.Packet:
    parts = [picture.setup, *picture.parts] if first and picture.setup else picture.parts
    data = parts[0] if len(parts) == 1 else b"".join(parts)
    # FFmpeg reads a little past a packet's end, so it gets a padded copy.
    packet = av.Packet(len(data))
    packet.update(data)  # type: ignore[arg-type]
    # Unless a PNG is marked as a keyframe, the decoder adds it to the one before.
    packet.pts, packet.is_keyframe = place, picture.entry == place
    count("packets")
    return packet


def decode(track: Track, frames: Sequence[int], framing: Framing) -> Iterator[tuple[int, Decoded]]:
    """Yields each of the exact `frames` once, lazily, in display order for each channel.

    A frame that the decoder fails on is passed over, with those that depend on it. `framing` lets a JPEG be decoded at
    a reduced size that is still enough for it.
    """
    pictures = track.pictures
    wanted = {int(track.places[frame]): frame for frame in frames if frame >= 0 and track.exact[frame]}
    still_decoders: dict[object, av.VideoCodecContext] = {}
    for run in _runs(pictures, sorted(wanted)):
        if pictures[run[0]].decoder in stills.NAMES:
            try:
                yield wanted[run[0]], _decode_still(pictures[run[0]], run[0], framing, still_decoders)
            except (av.FFmpegError, Broken) as error:
                cause = str(error) if isinstance(error, Broken) else _UNDECODABLE
                warn_of_damage(track.source, pictures[run[0]].packet, cause)
            continue
        while run:
            attempt = _ForwardDecode(track, run)
            for place, frame in attempt.frames():
                yield wanted[place], _as_sent(pictures[place], frame)
            run = [] if attempt.failed is None else [place for place in run if pictures[place].entry > attempt.failed]


def _runs(pictures: Sequence[Picture], places: list[int]) -> Iterator[list[int]]:
    """A run ends where the next wanted picture's entry lies ahead, or belongs to another decoder."""
    runs: list[list[int]] = []
    for place in places:
        picture = pictures[place]
        runs.append([place])
        # A picture of an open GOP may reach back into runs that looked finished.
        while len(runs) > 1 and (
            picture.entry <= runs[-2][-1] or (picture.entry == runs[-2][-1] + 1 and _continues(pictures, picture.entry))
        ):
            runs[-2].extend(runs.pop())
    return iter(runs)


def _continues(pictures: Sequence[Picture], place: int) -> bool:
    before, picture = pictures[place - 1 : place + 1]
    if picture.after_loss or before.header is None or picture.header is None:
        return False
    same = (before.decoder, before.header.size, before.extradata) == (
        picture.decoder,
        picture.header.size,
        picture.extradata,
    )
    # H.264's decoder keeps a colour matrix and range through later parameter sets that name none.
    return same and pictures[before.entry].setup == picture.setup and picture.decoder not in stills.NAMES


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
        return frame.to_ndarray(format="gray16le", threads=1)
    rows = np.frombuffer(luma, "u2" if bits > 8 else "u1").reshape(luma.height, -1)  # type: ignore[call-overload]
    values = rows[:, : luma.width] << -bits % 8
    return picture_of(values, layout, frame.height, frame.width)


class _ForwardDecode:
    """One seek and one forward decode. It ends at `failed`, the first reference picture that does not decode."""

    def __init__(self, track: Track, places: list[int]) -> None:
        self.track, self.places = track, places
        self.failed: int | None = None
        self._begin = min(track.pictures[place].entry for place in places)
        self._inside: set[int] = set()
        self._ready: list[tuple[int, av.VideoFrame]] = []

    def frames(self) -> Iterator[tuple[int, av.VideoFrame]]:
        pictures, wanted, begin = self.track.pictures, set(self.places), self._begin
        first = pictures[begin]
        kind = first.decoder, first.header and first.header.size, first.setup, first.extradata
        context = _spares.take(kind) or _open(first)
        count("seeks")
        for place in range(begin, self.places[-1] + 1):
            picture, header = pictures[place], pictures[place].header
            if header is None or not (header.reference or place in wanted or place == begin):
                continue
            if header.shown and picture.entry >= begin:
                self._inside.add(place)
            try:
                self._receive(context.decode(_packet(picture, place, place == begin)), wanted)
            except av.FFmpegError:
                self._fail(place)
            # The last frames wait until the decoder is handed on, since a caller may never ask for more.
            if self.failed is not None or place == self.places[-1]:
                break
            # A B-frame comes out before a picture that it refers to, and is held until that one is known to be sound.
            while self._ready and self._ready[0][0] < min(self._inside, default=len(pictures)):
                yield self._ready.pop(0)
        with suppress(av.FFmpegError):
            self._receive(context.decode(None), wanted)
        for place in sorted(self._inside):
            self._fail(place)
        setups = {picture.setup for picture in pictures[begin : self.places[-1] + 1]}
        if self.failed is None and setups <= {b"", first.setup}:
            context.flush_buffers()
            _spares.give_back(kind, context)
        yield from ((place, frame) for place, frame in self._ready if self.failed is None or place < self.failed)

    def _receive(self, frames: list[av.VideoFrame], wanted: set[int]) -> None:
        for frame in frames:
            place = -1 if frame.pts is None else frame.pts
            if place not in self._inside:
                continue
            self._inside.remove(place)
            if frame.is_corrupt:
                self._fail(place)
            elif place in wanted:
                self._ready.append((place, frame))

    def _fail(self, place: int) -> None:
        self._inside.discard(place)
        picture = self.track.pictures[place]
        # Pictures that need what lies before this pass, as in an open GOP, are expected to fail.
        if picture.entry >= self._begin and picture.header:
            warn_of_damage(self.track.source, picture.packet, _UNDECODABLE)
            if picture.header.reference:
                self.failed = min(place, place if self.failed is None else self.failed)


def _is_mosaic(name: str) -> bool:
    return (layout := source_layout(name)) is not None and layout.is_bayer


def _reduction(picture: Picture, framing: Framing) -> int:
    """How many times a JPEG can be halved by the decoder, which then skips most of its work."""
    assert picture.header is not None
    if picture.decoder != "mjpeg" or _is_mosaic(picture.packet.format):
        return 0
    size = picture.header.size
    pairs = list(zip(size, framing.place(size).scaled, strict=True))
    return max(
        n for n in range(4) if not n or all(side % (1 << n) == 0 and side >> n >= needed for side, needed in pairs)
    )


def _decode_still(
    picture: Picture, place: int, framing: Framing, decoders: dict[object, av.VideoCodecContext]
) -> Decoded:
    assert picture.header is not None and picture.packet.data is not None
    if own := DECODERS.get(picture.decoder):
        return own(picture, picture.packet.data)
    kind = picture.decoder, picture.header.size, _is_mosaic(picture.packet.format)
    # A decoder that has failed is not put back.
    context = decoders.pop(kind, None) or _open(picture, lowres=str(_reduction(picture, framing)))
    try:
        frames = context.decode(_packet(picture, place, False))
    except av.error.PatchWelcomeError:
        # FFmpeg cannot reduce every chroma layout.
        frames = _open(picture).decode(_packet(picture, place, False))
    if len(frames) != 1 or frames[0].is_corrupt:
        raise Broken(_UNDECODABLE)
    decoders[kind] = context
    return restored(picture, frames[0])
