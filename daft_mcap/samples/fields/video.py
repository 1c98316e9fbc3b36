"""`VideoField`: a camera's frames at the wanted times, which are decoded later."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from typing import Any, ClassVar, cast

import av
import numpy as np
import pyarrow as pa

from daft_mcap.argument_checks import check_choice
from daft_mcap.container import Reader, Recording
from daft_mcap.messages import SchemaError, needs_sample, open_decoder
from daft_mcap.messages.cameras.envelopes import is_camera
from daft_mcap.samples.arguments import set_argument
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.entries import Entries, Found, any_in_row
from daft_mcap.samples.fields import BindContext, BoundField, Field, ValueType, timing_identity
from daft_mcap.samples.frame_times import frames_on_clock, phase_in
from daft_mcap.samples.matching import RowRequest, Wanted
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.search import Reach
from daft_mcap.samples.streams import TopicStream
from daft_mcap.timeline.dejitter import REACH_TICKS
from daft_mcap.timeline.spans import Spans
from daft_mcap.timeline.units import FOREVER, SECOND, duration_ns
from daft_mcap.video.batches import DecodedEntries, read_batch, read_entries, shared_readers
from daft_mcap.video.camera import Camera, CameraKind, camera_channels, camera_kind
from daft_mcap.video.convert import chroma_size, frame_bytes, frame_shape
from daft_mcap.video.decode import decode
from daft_mcap.video.decoders import VideoDecoder
from daft_mcap.video.options import Framing, VideoOptions
from daft_mcap.video.reader import PlacedPicture, Yuv420Pictures, read_pictures, read_rows, type_name
from daft_mcap.video.select import select_dejittered, select_frames
from daft_mcap.video.track import FrameSelection, Track

_FIRST_LOOK_NS = SECOND // 8
_DECODED_BYTES = 64 << 20
_BT601 = 5
_SIZE_UNSEEN = 64, 64
"""Of the default picture of a camera that has no `resize`, and that no recording has."""

TrainingRow = tuple[Any, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class VideoField(Field):
    """Frames of a camera: uint8 `(height, width, 3)`, or for depth uint16 or float32 `(height, width, 1)`.

    It also takes the arguments of every `Field`. For a camera that runs at the ticks' own rate, `match="dejitter"`
    gives each frame a tick of its own. `default=0` is a black picture.

    Args:
        topic: Any camera topic.
        resize: `(height, width)`.
        fit: `"stretch"`, `"crop"` (centre) or `"pad"` (black bars).
        max_lead_in_s: The longest look back for a keyframe.
        output_format: `"rgb24"`, or for the PyTorch datasets `"yuv420p"`.
        decoder: The class of [another decoder](formats.md#another-decoder). None is FFmpeg on the CPU.
    """

    topic: str | Sequence[str]
    resize: tuple[int, int] | None = None
    fit: str = "stretch"
    max_lead_in_s: float = 10
    _: KW_ONLY
    output_format: str = "rgb24"
    decoder: type[VideoDecoder] | None = None

    value_type = ValueType.PICTURES
    _matches: ClassVar[tuple[str, ...]] = (*Field._matches, "dejitter")
    _default_staleness_ns: ClassVar[int | None] = SECOND // 2

    def __post_init__(self) -> None:
        super().__post_init__()
        options = VideoOptions(None, self.resize, self.fit, self.max_lead_in_s, decoder=self.decoder)
        set_argument(self, "resize", options.resize)
        check_choice("output_format", self.output_format, ("rgb24", "yuv420p"))
        if isinstance(self.default, tuple):
            raise TypeError(f"default of a VideoField is one number, such as 0 for black, not {self.default!r:.60}.")

    def bind(self, context: BindContext) -> BoundField:
        return Video(self, context.clock.of(self.clock), context.probe)


def camera_fields(fields: Mapping[str, Field]) -> dict[str, VideoField]:
    """Those whose values are pictures."""
    return {name: cast(VideoField, one) for name, one in fields.items() if one.value_type is ValueType.PICTURES}


@dataclass(frozen=True)
class FrameEntries(Entries):
    """Pictures that are not decoded yet: `values` are frames of `track`. The decoder may still refuse some."""

    track: Track
    size: tuple[int, int]
    video: Video

    @property
    def frames(self) -> np.ndarray:
        """With -1 for the entries that are not real."""
        return np.where(self.mask, self.values, -1)

    @property
    def fill(self) -> float | None:
        """Every pixel of a row that has no picture, where the field has a default."""
        return None if self.video.default is None else self.video.default.item()

    @property
    def decoded_bytes(self) -> int:
        """Of one row."""
        return self.mask[0].size * self.video.frame_bytes(self.size)

    def batches(self, parts: Sequence[slice]) -> list[list[FrameSelection | None]]:
        """For `Video.decode`, part by part, on any threads. Together the parts decode each packet once."""
        frames, shared = self.frames, shared_readers(self.track, [self.values[part][self.mask[part]] for part in parts])
        return [
            [
                FrameSelection(self.track, frames[row, ...], self.size, readers) if self.present[row] else None
                for row in range(len(self))[part]
            ]
            for part, readers in zip(parts, shared, strict=True)
        ]

    def training_rows(self) -> Iterator[TrainingRow]:
        """It takes the track over."""
        video, yuv420 = self.video, self.video.field.output_format == "yuv420p"
        rows = read_rows(self.track, self.frames, self.times, self.size, video.framing, video.dtype, yuv420)
        return self.with_default(rows)

    def with_default(self, rows: Iterable[TrainingRow]) -> Iterator[TrainingRow]:
        """Rows as `read_rows` gives them, with the default picture in place of None."""
        video, size, axes = self.video, self.size, self.mask.shape[1:]
        if video.default is None:
            return iter(rows)
        return (row if row[0] is not None else (video.blank_row(size, axes), row[1], 0 * row[2]) for row in rows)

    def pictures(self) -> Iterator[PlacedPicture | None]:
        """Each entry's, for an encoder."""
        pictures = read_pictures(self.track, self.frames.ravel().tolist(), self.video.framing)
        if self.fill is None:
            return pictures
        blank = self.video.blank_picture(self.size)
        return (picture or blank for picture in pictures)

    def pictures_at(self, rows: np.ndarray, entries: np.ndarray) -> Iterator[np.ndarray | None]:
        """The pixels of one entry of each of these rows, in little memory."""
        frames, video = self.frames.reshape(len(self), -1)[rows, entries], self.video
        step = max(_DECODED_BYTES // max(video.frame_bytes(self.size), 1), 1)
        for part in np.split(frames, range(step, len(frames), step)):
            batch = read_batch([FrameSelection(self.track, part, self.size)], video.framing, video.dtype)
            yield from (one if real else None for one, real in zip(batch.clips[0], batch.decoded[0], strict=True))

    def decodable(self) -> np.ndarray:
        """Whether each row has a picture that decodes. None is converted."""
        if self.fill is not None:
            return self.present
        frames = self.frames.reshape(len(self), -1)
        decoded = [frame for frame, _ in decode(self.track, np.unique(frames).tolist(), self.video.framing)]
        return any_in_row(np.isin(frames, decoded))


@dataclass(frozen=True)
class DeferredEntries(Entries):
    """Pictures for training that are not read yet, and need not come from a track."""

    row_bytes: int
    rows: Callable[[], Iterator[TrainingRow]]

    @property
    def decoded_bytes(self) -> int:
        return self.row_bytes

    def training_rows(self) -> Iterator[TrainingRow]:
        return self.rows()


@dataclass(frozen=True)
class _FilledEntries(DecodedEntries):
    """Every row has pictures. Those of a row with no true mask are the default."""

    @property
    def present(self) -> np.ndarray:
        return np.ones(len(self.mask), bool)

    def times(self, matched: np.ndarray) -> np.ndarray:
        return np.where(any_in_row(self.mask)[:, None], super().times(matched), 0)


def _require_camera(recording: Recording, topic: str) -> None:
    """A type that is not a known camera's will do, unless its schema shows that it has no bytes to hold a picture."""
    for channel in camera_channels(recording, topic):
        if is_camera(channel) or needs_sample(channel):
            return
        try:
            if _has_bytes(pa.struct(open_decoder(channel, recording.settings.limits).schema)):
                return
        except SchemaError:
            return
    cameras = sorted({channel.topic for channel in recording.channels.values() if is_camera(channel)})
    raise ValueError(
        f"{recording.path}: {topic} holds {channel.schema_name} messages, which have no picture. "
        f"The cameras are: {', '.join(cameras) or 'none'}."
    )


def _has_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_large_binary(kind) or (pa.types.is_struct(kind) and any(_has_bytes(one.type) for one in kind))


class Video(BoundField):
    field: VideoField
    entry_bytes = 256

    def __init__(self, field: VideoField, clock: Clock, probe: TopicProbe) -> None:
        self.topic = probe.topic(field.one_topic)
        self.field, self.topics, self._clock = field, frozenset([self.topic]), clock
        self._max_lead_in_ns = duration_ns("max_lead_in_s", field.max_lead_in_s, allow_zero=True)
        for recording in islice(probe.holders(self.topic), 1):
            _require_camera(recording, self.topic)
        logged = TopicStream(self.topic, Clock())
        kind = probe.learned("camera", CameraKind, lambda first: camera_kind(first.recordings, self.topic), logged)
        self.kind = kind
        if field.output_format == "yuv420p" and kind.is_visible:
            kind = replace(kind, dtype="uint8")
        self.framing = Framing(field.resize, field.fit, kind.channels, field.decoder)
        self.dtype = kind.dtype
        if size := field.resize or probe.learned("size", tuple[int, int] | None, self._first_size, logged):
            self.shape = frame_shape(size, self.dtype, self.framing.channels)
        self._stream = probe.check_clock(probe.stream(self.topic, clock, None))
        self.identity = {
            "field": "video",
            "topic": self.topic,
            "resize": field.resize and [*field.resize, field.fit],
            "max_lead_in_ns": self._max_lead_in_ns,
            **timing_identity(field, clock),
        }

    def _first_size(self, probe: TopicProbe) -> tuple[int, int] | None:
        sizes = (self.camera(one).frame_size(self.framing) for one in islice(probe.holders(self.topic), 8))
        return next((size for size in sizes if all(size)), None)

    @property
    def stills(self) -> bool:
        return all(cast(Video, one).kind.stills for one in self.choices.values() or [self])

    def in_recording(self, recording: Recording) -> Video:
        return cast(Video, super().in_recording(recording))

    def camera(self, recording: Recording) -> Camera:
        return Camera(recording, self.in_recording(recording).topic, self._max_lead_in_ns)

    def default_entry(self, default: Any, name: str) -> np.ndarray:
        """One pixel's, since recordings may differ in size."""
        self.shape = self.shape or frame_shape(_SIZE_UNSEEN, self.dtype)
        pixel: np.ndarray = super().default_entry(default, name)[0, 0, 0, ...].copy()
        return pixel

    def blank_picture(self, size: tuple[int, int]) -> PlacedPicture:
        picture = av.VideoFrame.from_ndarray(np.full((*size, 3), self.default, np.uint8), "rgb24")
        return PlacedPicture(picture, size, self.framing.place(size))

    def blank_row(self, size: tuple[int, int], axes: tuple[int, ...]) -> np.ndarray | Yuv420Pictures:
        """The default, in the form of a training sample."""
        if self.field.output_format == "rgb24":
            return np.full((*axes, frame_shape(size, self.dtype, self.framing.channels)[2], *size), self.default)
        # In full range, a grey's luma is its level.
        planes = np.full(math.prod(size) + 2 * math.prod(chroma_size(size)), 128, np.uint8)
        planes[: math.prod(size)] = cast(np.ndarray, self.default)
        return Yuv420Pictures((planes,), ((_BT601, True),), np.zeros(axes, np.int64), size)

    def frame_bytes(self, size: tuple[int, int]) -> int:
        return frame_bytes(size, self.dtype, self.framing.channels)

    def own_size(self, recording: Recording) -> tuple[int, int]:
        """Of the camera's pictures, before `resize`."""
        return self.camera(recording).frame_size(replace(self.framing, resize=None))

    def check_output_format(self, name: str) -> None:
        if self.field.output_format == "yuv420p" and (self.dtype != "uint8" or self.framing.channels):
            kind = type_name(self.dtype, self.framing.channels) + ("" if self.framing.channels else " depth")
            raise ValueError(f'The field {name!r} is {kind}, which has no "yuv420p". Leave it out there.')

    def decode(self, selections: Sequence[FrameSelection | None], entries: int) -> DecodedEntries:
        """One of `FrameEntries.batches`, whose rows have so many `entries` each."""
        decoded = read_entries(selections, entries, self.framing, self.dtype)
        if self.default is None or decoded.present.all():
            return decoded
        clips = [
            np.full((*one.frames.shape, *frame_shape(one.size, self.dtype, self.framing.channels)), self.default)
            if clip is None
            else clip
            for one, clip in zip(cast(Sequence[FrameSelection], selections), decoded.clips, strict=True)
        ]
        return _FilledEntries(np.concatenate(clips, axis=None), [*clips], decoded.mask, decoded.shown)

    def resolve(self, request: RowRequest, axes: tuple[int, ...]) -> FrameEntries:
        recording, delay = request.episode.recording, self.delay_ns(request.episode)
        own, camera = self.in_recording(recording), self.camera(recording)
        wanted = self.wanted(replace(request, delay_ns=delay) if delay else request)
        found, track, size = Found.nothing(len(wanted), (), np.int64), Track(camera, 0, 0, []), (0, 0)
        if reach := wanted.reach():
            track, frames, times, chosen = own._match(camera, wanted, reach)
            if len(frames):
                found = Found(frames[chosen], (chosen >= 0) & wanted.possible, times[chosen] - delay)
                size = camera.frame_size(self.framing, request.reader)
        if self.default is not None and self.shape is not None:
            if not all(size):
                size = camera.frame_size(self.framing, request.reader)
            size = size if all(size) else (self.shape[0], self.shape[1])
            found = found.with_default(np.zeros((), np.int64), axes[0])
        held = Entries.held(found, axes)
        return FrameEntries(held.values, held.mask, held.times, held.present, track, size, own, filled=held.filled)

    def _match(self, camera: Camera, wanted: Wanted, reach: Reach) -> tuple[Track, np.ndarray, np.ndarray, np.ndarray]:
        """What `_frames` gives, and for each entry an index into those frames, or -1."""
        reader, rate, delay = wanted.request.reader, wanted.request.ticks.rate, wanted.request.delay_ns
        phase = phase_in(camera, self._stream, rate, delay, reader) if wanted.match == "dejitter" and rate else None
        if rate is None or phase is None:
            track, frames, times = self._frames(camera, reach, reader)
            match, lost = "nearest" if wanted.match == "dejitter" else wanted.match, self._lost(track, reader)
            exact = track.exact[frames]
            chosen = select_frames(times, exact, match, wanted.times, wanted.staleness_ns, wanted.ends, lost)
        else:
            # A frame's tick depends on its neighbours, also on those outside the episode.
            margin, end = REACH_TICKS * (rate.span // rate.count), camera.recording.end_ns
            wider = Reach(reach.first - margin, reach.last + margin, reach.back, 0, 0, end)
            track, frames, times = self._frames(camera, wider, reader)
            lost, logged = self._lost(track, reader), track.times[frames] < reach.until
            exact = track.exact[frames] & logged
            ticks, gaps = wanted.times - delay, [(start - delay, end - delay) for start, end in lost]
            chosen = select_dejittered(times - delay, exact, logged, rate, phase, ticks, wanted.staleness_ns, gaps)
        if lost:
            near_loss = replace(wanted, ends=None).near_loss(times[exact], lost, self._max_lead_in_ns)
            wanted.note_damage((chosen < 0) & near_loss)
        return track, frames, times, chosen

    def _lost(self, track: Track, reader: Reader) -> Spans:
        """The skipped chunks and missing splits in the track and its lead-in, on the clock."""
        ids = reader.recording.channel_ids(self.topics)
        return self._clock.widened(reader.lost(ids, track.start_ns - self._max_lead_in_ns, track.end_ns))

    def _frames(self, camera: Camera, reach: Reach, reader: Reader) -> tuple[Track, np.ndarray, np.ndarray]:
        """A track that holds every frame that can match; its frames in the order of the clock; and their times."""
        recording, skew = camera.recording, self._clock.skew_ns
        back, ahead = self._first_look_back(reach, reader), min(reach.ahead, _FIRST_LOOK_NS)
        while True:
            start = max(reach.first - back - skew, reach.since, recording.start_ns)
            end = min(reach.last + ahead + skew + 1, reach.until)
            track = camera.track(start, end, reader) if start < end else Track(camera, 0, 0, [])
            frames, times = frames_on_clock(track, reader, self._stream)
            # With a long `max_staleness_s`, the look widens only for as long as it finds nothing.
            behind = (times >= reach.first - back) & (times <= reach.first)
            beyond = (times >= reach.last) & (times <= reach.last + ahead) & track.exact[frames]
            more_back = back < reach.back and start > max(reach.since, recording.start_ns) and not behind.any()
            more_ahead = ahead < reach.ahead and end < reach.until and not beyond.any()
            if not (more_back or more_ahead):
                return track, frames, times
            back = min(reach.back, max(4 * back, _FIRST_LOOK_NS)) if more_back else back
            ahead = min(reach.ahead, 4 * ahead) if more_ahead else ahead

    def _first_look_back(self, reach: Reach, reader: Reader) -> int:
        """On the log clock, only to the latest message, so that a run from a keyframe on reads no GOP before it.

        Beside a loss, earlier frames decide which rows are incomplete.
        """
        usual, ids = min(reach.back, _FIRST_LOOK_NS), reader.recording.channel_ids(self.topics)
        if self._clock.name != "log" or reader.recording.settings.skip_errors or reader.lost(ids, 0, FOREVER):
            return usual
        logged = reader.log_times(ids, reach.first - usual, reach.first + 1)
        return reach.first - int(logged.max(initial=reach.first - usual))
