"""A camera topic of a recording."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from daft_mcap.container import Channel, Reader, Recording
from daft_mcap.container.spill import ChunkSpill
from daft_mcap.errors import McapError, Warner
from daft_mcap.limits import LimitError, enforce
from daft_mcap.messages.cameras.envelopes import is_camera, is_plain_video
from daft_mcap.timeline.units import FOREVER, SECOND
from daft_mcap.video.bitstream import Header, recognise, stills
from daft_mcap.video.bounded_reader import BoundedReader
from daft_mcap.video.integrity.assemble import assemble
from daft_mcap.video.options import Framing
from daft_mcap.video.stills.pictures import CheckedStill, format_of, head_of, is_still
from daft_mcap.video.stream import PacketStream, key_of
from daft_mcap.video.track import Fault, Picture, Track, warn_of_damage
from daft_mcap.video.transports import Role, carried_format, role_of

SAMPLED_RECORDINGS = 8
"""Planning looks into so many of those that have a topic, to learn what no summary says of it."""
_SAMPLED_MESSAGES = 8
_MOST_PARTS = 64


@dataclass(frozen=True)
class CameraKind:
    """What planning must know of a topic, and only its payloads show."""

    dtype: str = "uint8"
    channels: int | None = None
    """Of values that are not colour, where a pixel has several."""
    role: Role = "colour"
    decoder: str = ""
    """Of still pictures."""
    is_guess: bool = False
    """None of the sampled messages could begin a picture."""

    @property
    def stills(self) -> bool:
        return bool(self.decoder)

    @property
    def is_visible(self) -> bool:
        """Whether 8-bit colour can show it."""
        return self.role not in ("depth", "values")


def camera_channels(recording: Recording, topic: str) -> list[Channel]:
    """A topic's channels of a known camera type or, where it has none, all of them, as for `video_topics`."""
    channels = [channel for channel in recording.channels.values() if channel.topic == topic]
    return [channel for channel in channels if is_camera(channel)] or channels


def camera_kind(recordings: Sequence[Recording], topic: str) -> CameraKind:
    """From a few messages of the first recordings that have the topic."""
    having = (recording for recording in recordings if recording.channel_ids([topic]))
    for recording in islice(having, SAMPLED_RECORDINGS):
        channels = camera_channels(recording, topic)
        if all(map(is_plain_video, channels)):
            return CameraKind()
        for channel in channels:
            stream = PacketStream(Reader(recording), channel)
            for packet in islice(stream.forward(), _SAMPLED_MESSAGES):
                if is_still(packet):
                    if header := (picture := assemble([packet], stream)[0]).header:
                        role = role_of(topic, format_of(picture), header.dtype, header.channels)
                        return CameraKind(header.dtype, header.channels, role, picture.decoder)
                elif key_of(packet) or packet.format.count(";") == 3:
                    dtype = "uint16" if carried_format(packet.format) == "mono16" else "uint8"
                    return CameraKind(dtype, role=role_of(topic, packet.format, dtype, None))
    return CameraKind(is_guess=True)


@dataclass(frozen=True)
class Camera:
    """Each of the topic's channels is a stream of its own, with its own decoder."""

    recording: Recording
    topic: str
    max_lead_in_ns: int

    @property
    def path(self) -> str:
        return self.recording.path

    @property
    def warner(self) -> Warner:
        return self.recording.settings.warner

    def reader(self) -> BoundedReader:
        """One for this camera alone, which holds little of however long a span."""
        ids = [channel.id for channel in camera_channels(self.recording, self.topic)]
        return BoundedReader(self.recording, ids, ids)

    def track(self, start_ns: int, end_ns: int, reader: Reader | None = None) -> Track:
        """Warns, once, of frames in the span that are left out.

        Where the reader is a `BoundedReader`, as by default, a large track lets its packets go until they are decoded.
        """
        reader = reader or self.reader()
        track = self._track(start_ns, end_ns, reader)
        if isinstance(reader, BoundedReader) and _is_too_large(track.pictures, reader):
            for picture in track.pictures:
                picture.parts, picture.packet.data = [], head_of(picture.packet)
            track.reread = partial(self._reread, reader.spill)
        return track

    def _reread(self, spill: ChunkSpill, spans: Sequence[tuple[int, int]]) -> Iterator[Track]:
        ids = [channel.id for channel in camera_channels(self.recording, self.topic)]
        return (self._track(*span, BoundedReader(self.recording, ids, spill=spill)) for span in spans)

    def _track(self, start_ns: int, end_ns: int, reader: Reader) -> Track:
        pictures: list[Picture] = []
        for stream in self._streams(reader):
            own = stream.pictures(start_ns, end_ns, self.max_lead_in_ns)
            self._refuse_large(own)
            faulty = [picture for picture in own if picture.fault and start_ns <= picture.packet.log_time < end_ns]
            self._warn(stream, faulty, own)
            _let_go_of_chunks([picture for picture in own if picture.decoder not in stills.NAMES], reader)
            if pictures:
                for picture in own:
                    picture.entry += len(pictures) if picture.entry >= 0 else 0
            pictures += own
        return Track(self, start_ns, end_ns, pictures)

    def frame_size(self, framing: Framing, reader: Reader | None = None) -> tuple[int, int]:
        """Of every clip from this camera: `resize`, or else the size of its first picture."""
        if framing.resize:
            return framing.resize
        sizes = (header.size for header in map(_first_header, self._streams(reader)) if header)
        most = self.recording.settings.limits.max_picture_pixels
        return next((size for size in sizes if math.prod(size) <= most), (0, 0))

    def _streams(self, reader: Reader | None) -> list[PacketStream]:
        reader = reader or Reader(self.recording)
        return [PacketStream(reader, channel) for channel in camera_channels(self.recording, self.topic)]

    def _refuse_large(self, pictures: Sequence[Picture]) -> None:
        settings = self.recording.settings
        for size in {picture.header.size for picture in pictures if picture.header}:
            what = f"the number of pixels in a {size[0]}×{size[1]} picture of {self.topic}"
            try:
                enforce(settings.limits, "max_picture_pixels", size[0] * size[1], what)
            except LimitError as cause:
                error = LimitError(str(cause), path=self.path)
                settings.skip_or_raise(self.path, f"large {self.topic}", error, "Such pictures are left out")
                for picture in pictures:
                    if picture.header and picture.header.size == size:
                        picture.fault = Fault.UNFINISHED

    def _warn(self, stream: PacketStream, faulty: Sequence[Picture], pictures: Sequence[Picture]) -> None:
        if sheared := next((picture for picture in faulty if picture.fault is Fault.UNKNOWN_STRIDE), None):
            error = McapError(
                f"the picture of {self.topic} at log time {sheared.packet.log_time} cannot be read: {sheared.detail}. "
                "Correct the step that the driver publishes, or read the topic without video=.",
                path=self.path,
            )
            self.recording.settings.skip_or_raise(self.path, f"step {self.topic}", error, "Such pictures are left out")
        if damaged := next((picture for picture in faulty if picture.fault is Fault.DAMAGE), None):
            warn_of_damage(self, damaged.packet, damaged.detail or "a packet is lost or repeated")
        far = next(
            (picture for picture in reversed(faulty) if picture.fault in (Fault.TOO_FAR, Fault.NO_KEYFRAME)), None
        )
        if far is None:
            return
        time = far.packet.log_time
        at_start = far.fault is Fault.NO_KEYFRAME and not stream.has_packets_before(time - self.max_lead_in_ns)
        # A recording that starts between keyframes is nothing to warn of, if one comes.
        if at_start and (any(picture.header for picture in pictures) or _first_header(stream)):
            return
        if not self.warner.first(self.path, f"lead-in {self.topic}"):
            return
        if (needed := stream.lead_in_needed_ns(time)) is None:
            message = (
                f"{self.topic} has no keyframe of a supported codec before log time {time}, so those frames are left "
                f"out. Its messages call their format {far.packet.format!r}; `daft-mcap info --deep` says more."
            )
        else:
            message = (
                f"{self.topic} has frames that are further from their keyframe than max_lead_in_s "
                f"({self.max_lead_in_ns / SECOND:g}), as at log time {time}. They are left out. "
                f"Pass max_lead_in_s={math.ceil(needed / SECOND)} to get them."
            )
        self.warner.emit(self.path, message, f"lead-in {self.topic}")


def _let_go_of_chunks(video: Sequence[Picture], reader: Reader) -> None:
    """A view keeps its whole chunk in memory. Only a task's packets stay views, and only if they are much of it."""
    held = sum(len(part) for picture in video for part in picture.parts)
    keeps_views = isinstance(reader, BoundedReader) and held > 0 and 3 * held > reader.held_bytes
    for picture in video:
        picture.packet.data = None
        if not keeps_views:
            picture.parts = list(map(bytes, picture.parts))


def _is_too_large(pictures: Sequence[Picture], reader: BoundedReader) -> bool:
    if not reader.is_full:
        return False
    held = sum(len(part) for picture in pictures for part in picture.parts)
    return held > reader.most_bytes or any(isinstance(picture.packet, CheckedStill) for picture in pictures)


def _first_header(stream: PacketStream) -> Header | None:
    def find() -> Header | None:
        packets = stream.forward(FOREVER)
        for packet in packets:
            if is_still(packet) or (packet.data is not None and recognise(bytes(packet.data))):
                # Its parameter sets and its first slice may lie in several messages.
                run = [packet, *islice(packets, 0 if key_of(packet) else _MOST_PARTS)]
                if header := next((picture.header for picture in assemble(run, stream) if picture.header), None):
                    return header
        return None

    return stream.remember("first header", find)
